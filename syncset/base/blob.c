#include "syncset/base/blob.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>
#include <unistd.h>
#include <utime.h>
#include <xxhash.h>

#include "syncset/base/files.h"

enum {
    READ_BYTES = 256 * 1024
};

struct Hasher {
    XXH3_state_t *state;
    int64_t bytes;
};

bool checksum_is_well_formed(const char *hex)
{
    return hex && strlen(hex) == sizeof(Checksum) - 1 && !hex[strspn(hex, "0123456789abcdef")];
}

Hasher *hasher_new(void)
{
    Hasher *hasher = g_new0(Hasher, 1);

    hasher->state = XXH3_createState();
    XXH3_128bits_reset(hasher->state);
    return hasher;
}

void hasher_add(Hasher *hasher, const void *data, size_t bytes)
{
    XXH3_128bits_update(hasher->state, data, bytes);
    hasher->bytes += bytes;
}

static Blob blob_of_hash(XXH128_hash_t hash, int64_t bytes)
{
    Blob blob = {.bytes = bytes};

    g_snprintf(blob.checksum.hex, sizeof blob.checksum.hex, "%016llx%016llx", (unsigned long long)hash.high64,
               (unsigned long long)hash.low64);
    return blob;
}

Blob hasher_result(const Hasher *hasher)
{
    return blob_of_hash(XXH3_128bits_digest(hasher->state), hasher->bytes);
}

Blob blob_of_bytes(const void *data, size_t bytes)
{
    return blob_of_hash(XXH3_128bits(data, bytes), (int64_t)bytes);
}

void hasher_free(Hasher *hasher)
{
    XXH3_freeState(hasher->state);
    g_free(hasher);
}

/* Also copies to `copy_fd` unless it is negative, so that the checksum is that of the bytes copied. */
static bool hash_file(const char *path, int copy_fd, const char *copy_path, Blob *blob, GError **error)
{
    g_autoptr(Hasher) hasher = hasher_new();
    g_autofree char *buffer = g_malloc(READ_BYTES);
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = -1;

    while (fd >= 0 && (got = read(fd, buffer, READ_BYTES)) > 0) {
        hasher_add(hasher, buffer, got);
        if (copy_fd >= 0 && !write_fully(copy_fd, buffer, got, copy_path, error))
            return false;
    }
    *blob = hasher_result(hasher);
    return got == 0 || fail_errno(error, "cannot read %s", path);
}

bool blob_of_file(const char *path, Blob *blob, GError **error)
{
    return hash_file(path, -1, NULL, blob, error);
}

static bool renew(const char *folder, const Blob *blob)
{
    g_autofree char *stored = g_build_filename(folder, blob->checksum.hex, NULL);

    return file_size(stored) == blob->bytes && g_utime(stored, NULL) == 0;
}

static bool admit(const char *folder, const char *path, const Blob *blob, GError **error)
{
    g_autofree char *stored = g_build_filename(folder, blob->checksum.hex, NULL);

    if (renew(folder, blob))
        return remove_tree(path, error);
    if (!sync_path(path, error))
        return false;
    if (g_chmod(path, 0400) != 0 || g_rename(path, stored) != 0)
        return fail_errno(error, "cannot store %s", stored);
    return sync_path(folder, error);
}

bool blob_store_move(const char *folder, const char *path, Blob *blob, GError **error)
{
    return blob_of_file(path, blob, error) && admit(folder, path, blob, error);
}

/* The source is the file `path` or, without one, `data`, whose checksum is in `blob` already. */
static bool store_copy(const char *folder, const char *path, const void *data, Blob *blob, GError **error)
{
    if (renew(folder, blob))
        return true;

    g_autofree char *copy = g_build_filename(folder, "incoming-XXXXXX", NULL);
    g_auto(Fd) fd = g_mkstemp_full(copy, O_WRONLY | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_errno(error, "cannot write in %s", folder);
    if ((path ? hash_file(path, fd, copy, blob, error) : write_fully(fd, data, blob->bytes, copy, error)) &&
        admit(folder, copy, blob, error))
        return true;
    g_unlink(copy);
    return false;
}

bool blob_store_file(const char *folder, const char *path, Blob *blob, GError **error)
{
    return blob_of_file(path, blob, error) && store_copy(folder, path, NULL, blob, error);
}

bool blob_store_bytes(const char *folder, const void *data, size_t bytes, Blob *blob, GError **error)
{
    *blob = blob_of_bytes(data, bytes);
    return store_copy(folder, NULL, data, blob, error);
}

json_t *blob_to_json(const Blob *blob)
{
    return json_pack("{s:s, s:I}", "checksum", blob->checksum.hex, "bytes", (json_int_t)blob->bytes);
}
