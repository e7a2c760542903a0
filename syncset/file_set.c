#include "syncset/file_set.h"

#include <errno.h>
#include <fcntl.h>

enum {
    MAX_DEPTH = 32
};

static bool walk(const char *path, const char *name, const char *skipped, FileVisitor visit, void *data, int depth,
                 GError **error)
{
    struct stat status;

    /* Below the top, a link that leads nowhere is no file. */
    if (stat(path, &status) != 0)
        return (depth > 0 && errno == ENOENT) || fail_errno(error, "cannot read %s", path);
    if (S_ISREG(status.st_mode))
        return visit(path, name, &status, data, error);
    if (!S_ISDIR(status.st_mode) || (depth > 0 && g_strcmp0(path, skipped) == 0))
        return true;
    if (depth == MAX_DEPTH)
        return fail(error, SPIN_ERROR_INPUT, "%s is more than %d folders deep; is there a loop of links?", path,
                    MAX_DEPTH);

    g_autoptr(GDir) folder = g_dir_open(path, 0, error);
    for (const char *entry; folder && (entry = g_dir_read_name(folder));) {
        g_autofree char *inner_path = g_build_filename(path, entry, NULL);
        g_autofree char *inner_name = g_build_filename(name, entry, NULL);

        if (!g_str_equal(entry, PRIVATE_FOLDER) &&
            !walk(inner_path, inner_name, skipped, visit, data, depth + 1, error))
            return false;
    }
    return folder;
}

bool walk_files(const char *path, const char *name, const char *skipped, FileVisitor visit, void *data, GError **error)
{
    return walk(path, name, skipped, visit, data, 0, error);
}

static int64_t modified_us(const struct stat *status)
{
    return status->st_mtim.tv_sec * G_USEC_PER_SEC + status->st_mtim.tv_nsec / 1000;
}

bool file_set_add(json_t *set, const char *name, json_t *entry, const struct stat *status, bool with_time,
                  GError **error)
{
    if (status->st_mode & S_IXUSR)
        json_object_set_new(entry, "executable", json_true());
    if (with_time)
        json_object_set_new(entry, "modified_us", json_integer(modified_us(status)));
    if (json_object_set_new(set, name, entry) != 0)
        return fail(error, SPIN_ERROR_INPUT, "the name of the file %s is not UTF-8", name);
    return json_object_size(set) <= FILE_SET_MAX_FILES ||
           fail(error, SPIN_ERROR_INPUT, "there are more than %d files; put them in an archive", FILE_SET_MAX_FILES);
}

bool file_set_stamp(const json_t *entry, const char *path, GError **error)
{
    int64_t us = json_get_int(entry, "modified_us");
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                               {us / G_USEC_PER_SEC, us ? us % G_USEC_PER_SEC * 1000 : UTIME_OMIT}};
    struct stat status;

    if (stat(path, &status) != 0 || utimensat(AT_FDCWD, path, times, 0) != 0 ||
        (json_get_bool(entry, "executable") && chmod(path, status.st_mode | (status.st_mode & 0444) >> 2) != 0))
        return fail_errno(error, "cannot set the mode and time of %s", path);
    return true;
}

bool file_set_entry_matches(const json_t *entry, const struct stat *status)
{
    return entry && json_get_int(entry, "bytes") == status->st_size &&
           json_get_int(entry, "modified_us") == modified_us(status);
}
