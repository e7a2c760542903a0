/*
 * The manifest: written, read and held against the files. It opens with a checksum of all the bytes that follow, so
 * damage is found even where it leaves valid JSON.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/internal.h"
#include "syncset/checkpoint/safetensors.h"

#define SEAL_OPENING "{\n  \"checksum\": \""

enum {
    SEAL_BYTES = sizeof SEAL_OPENING - 1 + sizeof(Checksum) - 1,
};

/* The first SEAL_BYTES of a manifest whose other bytes are `body`. */
static char *seal_for(const char *body, size_t bytes)
{
    g_autoptr(Hasher) hasher = hasher_new();

    hasher_add(hasher, body, bytes);

    Blob blob = hasher_result(hasher);

    return g_strconcat(SEAL_OPENING, blob.checksum.hex, NULL);
}

static bool check_files(json_t *files, GError **error)
{
    const char *name;
    json_t *entry;

    if (json_object_size(files) == 0)
        return fail(error, SPIN_ERROR_DAMAGED, "it lists no files");
    json_object_foreach (files, name, entry) {
        if (!checkpoint_file_name_is_allowed(name))
            return fail(error, SPIN_ERROR_DAMAGED, "\"%s\" is not a name that a checkpoint's file can have", name);
        if (!checksum_is_well_formed(json_get_string(entry, "checksum")) ||
            !json_is_integer(json_object_get(entry, "bytes")))
            return fail(error, SPIN_ERROR_DAMAGED, "\"%s\" has no checksum and size", name);
    }
    return true;
}

static bool check_tensors(const json_t *tensors, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    size_t index;
    json_t *entry;

    if (!json_is_array(tensors))
        return fail(error, SPIN_ERROR_DAMAGED, "it has no list of tensors");
    g_hash_table_add(seen, "__metadata__"); /* the format keeps this name for itself */
    json_array_foreach (tensors, index, entry) {
        const char *name = json_get_string(entry, "name");
        StoredTensor tensor;

        if (!name || !g_hash_table_add(seen, (char *)name) ||
            !stored_tensor_set_shape(&tensor, json_object_get(entry, "shape")))
            return fail(error, SPIN_ERROR_DAMAGED, "tensor %zu lacks a name of its own or a shape", index);
    }
    return true;
}

static bool check_manifest(const json_t *manifest, GError **error)
{
    if (json_get_int(manifest, "format") < CHECKPOINT_FORMAT_OF_MODELS)
        return fail(error, SPIN_ERROR_DAMAGED, "it names no format");
    if (!json_is_integer(json_object_get(manifest, "step")) || json_get_int(manifest, "step") < 0)
        return fail(error, SPIN_ERROR_DAMAGED, "it names no step");
    return check_files(json_object_get(manifest, "files"), error) &&
           check_tensors(json_object_get(manifest, "tensors"), error);
}

static Checkpoint *checkpoint_new(const char *folder, json_t *manifest, GError **error)
{
    if (!check_manifest(manifest, error)) {
        g_prefix_error(error, "the manifest of %s is invalid: ", folder);
        return NULL;
    }

    Checkpoint *checkpoint = g_new0(Checkpoint, 1);

    checkpoint->path = g_strdup(folder);
    checkpoint->step = json_get_int(manifest, "step");
    checkpoint->manifest = json_incref(manifest);
    checkpoint->files = json_object_get(manifest, "files");
    checkpoint->tensors = json_object_get(manifest, "tensors");
    checkpoint->state = json_object_get(manifest, "state");
    checkpoint->job = json_object_get(manifest, "job");
    return checkpoint;
}

void checkpoint_free(Checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    json_decref(checkpoint->manifest);
    g_free(checkpoint->path);
    g_free(checkpoint);
}

Checkpoint *checkpoint_describe(const char *folder, const json_t *files, const json_t *description, GError **error)
{
    g_autoptr(json_t) manifest = json_pack(
        "{s:i, s:O*, s:O*, s:O*, s:O*, s:O*}", "format",
        json_object_get(files, ADAPTER_CONFIG) ? CHECKPOINT_FORMAT : CHECKPOINT_FORMAT_OF_MODELS, "step",
        json_object_get(description, "step"), "job", json_object_get(description, "job"), "state",
        json_object_get(description, "state"), "files", files, "tensors", json_object_get(description, "tensors"));

    return checkpoint_new(folder, manifest, error);
}

bool checkpoint_write_manifest(const Checkpoint *checkpoint, GError **error)
{
    g_autofree char *path = g_build_filename(checkpoint->path, CHECKPOINT_MANIFEST, NULL);
    g_autofree char *object = json_dumps(checkpoint->manifest, JSON_INDENT(2));
    g_autofree char *body = g_strconcat("\",", object + strlen("{"), "\n", NULL);
    g_autofree char *seal = seal_for(body, strlen(body));
    g_autofree char *text = g_strconcat(seal, body, NULL);

    if (strlen(text) > CHECKPOINT_MAX_MANIFEST_BYTES)
        return fail(error, SPIN_ERROR_INPUT, "cannot write %s: it would be over the limit of %d MiB", path,
                    CHECKPOINT_MAX_MANIFEST_BYTES >> 20);

    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

    return fd < 0 ? fail_errno(error, "cannot create %s", path) : write_fully(fd, text, strlen(text), path, error);
}

/* Only what is known to be gone is damage: a file behind a permission or a failing disk may be whole. */
static bool measure(const char *path, int64_t *bytes, GError **error)
{
    struct stat status;

    if (stat(path, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR ? fail(error, SPIN_ERROR_DAMAGED, "%s is missing", path)
                                                   : fail_errno(error, "cannot read %s", path);
    *bytes = status.st_size;
    return S_ISREG(status.st_mode) || fail(error, SPIN_ERROR_DAMAGED, "%s is not a file", path);
}

static bool read_manifest(const char *path, json_t **manifest, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *text = NULL;
    int64_t stated_bytes = 0;
    size_t bytes;

    if (!measure(path, &stated_bytes, error))
        return false;
    if (stated_bytes > CHECKPOINT_MAX_MANIFEST_BYTES)
        return fail(error, SPIN_ERROR_DAMAGED, "%s is over the limit of %d MiB", path,
                    CHECKPOINT_MAX_MANIFEST_BYTES >> 20);
    if (!g_file_get_contents(path, &text, &bytes, &cause))
        return fail(error, SPIN_ERROR_SYSTEM, "%s", cause->message);
    *manifest = json_loadb(text, bytes, JSON_ALLOW_NUL, NULL);

    /* Before the seal, which a newer format may compute in another way. */
    int64_t format = json_get_int(*manifest, "format");

    if (format > CHECKPOINT_FORMAT)
        return fail(error, SPIN_ERROR_INPUT,
                    "%s has checkpoint format %" PRId64 " and this version of Spin reads up to %d; use a newer Spin",
                    path, format, CHECKPOINT_FORMAT);
    if (!*manifest || bytes < SEAL_BYTES)
        return fail(error, SPIN_ERROR_DAMAGED, "%s is cut short or is not a manifest", path);

    g_autofree char *seal = seal_for(text + SEAL_BYTES, bytes - SEAL_BYTES);

    return g_str_has_prefix(text, seal) || fail(error, SPIN_ERROR_DAMAGED, "%s does not match its checksum", path);
}

Checkpoint *checkpoint_open(const char *path, GError **error)
{
    g_autofree char *manifest_path = g_build_filename(path, CHECKPOINT_MANIFEST, NULL);
    g_autoptr(json_t) manifest = NULL;

    return read_manifest(manifest_path, &manifest, error) ? checkpoint_new(path, manifest, error) : NULL;
}

static bool verify_size(const char *path, const json_t *entry, GError **error)
{
    int64_t bytes = 0, expected = json_get_int(entry, "bytes");

    return measure(path, &bytes, error) &&
           (bytes == expected ||
            fail(error, SPIN_ERROR_DAMAGED, "%s has %" PRId64 " bytes instead of %" PRId64, path, bytes, expected));
}

static bool verify_content(const char *path, const json_t *entry, GError **error)
{
    Blob blob;

    return blob_of_file(path, &blob, error) &&
           (g_str_equal(blob.checksum.hex, json_get_string(entry, "checksum")) ||
            fail(error, SPIN_ERROR_DAMAGED, "%s does not match its checksum", path));
}

static bool verify_each(const Checkpoint *checkpoint, bool (*verify)(const char *, const json_t *, GError **),
                        GError **error)
{
    const char *name;
    json_t *entry;

    json_object_foreach (checkpoint->files, name, entry) {
        g_autofree char *path = g_build_filename(checkpoint->path, name, NULL);

        if (!verify(path, entry, error))
            return false;
    }
    return true;
}

bool checkpoint_verify(const Checkpoint *checkpoint, GError **error)
{
    /* Sizes first: they show most damage without reading gigabytes. */
    return verify_each(checkpoint, verify_size, error) && verify_each(checkpoint, verify_content, error);
}
