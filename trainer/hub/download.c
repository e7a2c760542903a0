/* A file grows in blobs/CHECKSUM.incomplete, under huggingface_hub's lock, and is renamed once it is verified. */
#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "trainer/hub/progress.h"
#include "trainer/hub/repo.h"

enum {
    READ_BYTES = 256 << 10,
};

typedef struct {
    const HubRepo *repo;
    const char *name;
    const char *label; /* the name after its repository's */
    const char *checksum;
    int64_t bytes;
    const char *blob, *partial;
    int fd; /* of `partial` */
} Download;

static bool make_parent(const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);

    return make_folder(parent, error);
}

static void report_delay(const Download *download, const char *delay)
{
    hub_report(&(HubProgress){.name = download->label, .delay = delay});
}

static bool take_lock(const Download *download, Fd *lock, GError **error)
{
    const HubRepo *repo = download->repo;
    g_autofree char *path = g_strdup_printf("%s/.locks%s/%s.lock", repo->hub->settings->cache,
                                            strrchr(repo->folder, '/'), download->checksum);

    if (!make_parent(path, error))
        return false;
    /* Another user's lock file in a shared cache may not be writable, which only NFS asks for. */
    *lock = open(path, (g_access(path, W_OK) == 0 || errno == ENOENT ? O_RDWR : O_RDONLY) | O_CREAT | O_CLOEXEC, 0664);
    if (*lock < 0)
        return fail_errno(error, "cannot open %s", path);
    /* Where the file system has no locks, two downloads write the same bytes to the same places. */
    if (flock(*lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return true;
    report_delay(download, "waiting for another program that is downloading it");
    return TEMP_FAILURE_RETRY(flock(*lock, LOCK_EX)) == 0 || fail_errno(error, "cannot lock %s", path);
}

static bool check_room(const Download *download, int64_t needed_bytes, GError **error)
{
    struct statvfs disk;

    if (fstatvfs(download->fd, &disk) != 0 || disk.f_blocks == 0 ||
        disk.f_bavail * disk.f_frsize >= (uint64_t)needed_bytes)
        return true;

    g_autofree char *needed = g_format_size(needed_bytes), *free = g_format_size(disk.f_bavail * disk.f_frsize);

    return fail(error, SPIN_ERROR_SYSTEM, "%s needs %s, but %s has %s free; HF_HUB_CACHE moves the cache",
                download->label, needed, download->repo->hub->settings->cache, free);
}

static bool write_piece(const char *data, size_t bytes, int64_t offset, void *receiver, GError **error)
{
    const Download *download = receiver;
    int64_t end = offset + (int64_t)bytes;

    if (end > download->bytes)
        return fail(error, SPIN_ERROR_DAMAGED, "the server sends more than its %" PRId64 " bytes", download->bytes);
    hub_report(&(HubProgress){download->label, end, download->bytes});
    return lseek(download->fd, offset, SEEK_SET) < 0 ? fail_errno(error, "cannot write %s", download->partial)
                                                     : write_fully(download->fd, data, bytes, download->partial, error);
}

static bool fetch_rest(Download *download, int64_t held_bytes, GError **error)
{
    const HubRepo *repo = download->repo;
    g_autofree char *name = g_uri_escape_string(download->name, "/", false);
    g_autofree char *url =
        g_strdup_printf("%s/%s/resolve/%s/%s", repo->hub->settings->endpoint, repo->address, repo->commit, name);
    g_auto(HttpReply) reply = {0};
    HttpRequest request = {url,
                           download->label,
                           .bytes = download->bytes,
                           .from_byte = held_bytes,
                           .receive = write_piece,
                           .receiver = download};

    if (!check_room(download, download->bytes - held_bytes, error))
        return false;
    if (!http_get(repo->hub->http, &request, &reply, error)) {
        g_prefix_error(error, "cannot download %s: ", download->label);
        return false;
    }
    return http_succeeded(&reply) || hub_fail_refused(repo, download->name, &reply, error);
}

/* A large file is named by its SHA-256, and any other as Git names it. */
static bool is_intact(const Download *download)
{
    bool is_large = strlen(download->checksum) == SHA256_DIGITS;
    g_autoptr(GChecksum) checksum = g_checksum_new(is_large ? G_CHECKSUM_SHA256 : G_CHECKSUM_SHA1);
    g_autofree char *git_header = g_strdup_printf("blob %" PRId64, download->bytes);
    g_autofree guchar *buffer = g_malloc(READ_BYTES);
    ssize_t got;

    report_delay(download, "verifying");
    if (!is_large)
        g_checksum_update(checksum, (const guchar *)git_header, (gssize)strlen(git_header) + 1);
    for (off_t at = 0; (got = pread(download->fd, buffer, READ_BYTES, at)) > 0; at += got)
        g_checksum_update(checksum, buffer, got);
    return g_str_equal(g_checksum_get_string(checksum), download->checksum);
}

static bool fetch_blob(Download *download, GError **error)
{
    if (!make_parent(download->partial, error))
        return false;

    g_auto(Fd) fd = download->fd = open(download->partial, O_RDWR | O_CREAT | O_CLOEXEC, 0666);

    if (fd < 0)
        return fail_errno(error, "cannot write %s", download->partial);
    /* The fault may lie in what an earlier run left, so a bad checksum earns one more try, from the start. */
    for (int round = 0; round < 2; round++) {
        int64_t held_bytes = lseek(fd, 0, SEEK_END);

        if (held_bytes < download->bytes && !fetch_rest(download, held_bytes, error))
            return false;
        if (is_intact(download))
            return (fsync(fd) == 0 && g_rename(download->partial, download->blob) == 0) ||
                   fail_errno(error, "cannot store %s", download->blob);
        if (ftruncate(fd, 0) != 0)
            return fail_errno(error, "cannot write %s", download->partial);
    }
    g_unlink(download->partial);
    return fail(error, SPIN_ERROR_DAMAGED,
                "%s arrived twice without the checksum that the Hub lists; a proxy or mirror may be altering it",
                download->label);
}

/* The link is relative, so that the cache can be moved. */
static bool link_blob(const Download *download, const char *path, GError **error)
{
    g_autoptr(GString) target = g_string_new("../../");

    for (const char *slash = strchr(download->name, '/'); slash; slash = strchr(slash + 1, '/'))
        g_string_append(target, "../");
    g_string_append_printf(target, "blobs/%s", download->checksum);
    if (file_size(path) == download->bytes)
        return true;
    g_unlink(path);
    return make_parent(path, error) && (symlink(target->str, path) == 0 || fail_errno(error, "cannot create %s", path));
}

bool hub_download(const HubRepo *repo, const char *name, const char *path, GError **error)
{
    const json_t *file = json_object_get(repo->files, name);
    const char *checksum = hub_file_checksum(file);

    if (!checksum)
        return hub_fail_refused(repo, name, &(HttpReply){.error_code = "GatedRepo"}, error);

    g_autofree char *label = g_strconcat(repo->id, "/", name, NULL);
    g_autofree char *blob = g_build_filename(repo->folder, "blobs", checksum, NULL);
    g_autofree char *partial = g_strconcat(blob, ".incomplete", NULL);
    g_auto(Fd) lock = -1;
    Download download = {repo, name, label, checksum, json_get_int(file, "size"), blob, partial};

    if (repo->why_cut_off && file_size(blob) != download.bytes)
        return fail(error, repo->hub->settings->offline ? SPIN_ERROR_INPUT : SPIN_ERROR_UNREACHABLE,
                    "%s is not in the cache, and %s", label, repo->why_cut_off);

    bool done = take_lock(&download, &lock, error) &&
                (file_size(blob) == download.bytes || fetch_blob(&download, error)) &&
                link_blob(&download, path, error);

    hub_report(NULL);
    return done;
}
