#include "syncset/base/file_set.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "syncset/base/files.h"

enum {
    MAX_DEPTH = 32
};

static int64_t integer_or_unset(const json_t *value)
{
    return json_is_integer(value) ? json_integer_value(value) : UNSET;
}

FileEntry file_entry(const json_t *entry)
{
    return (FileEntry){.checksum = json_get_string(entry, "checksum"),
                       .bytes = integer_or_unset(json_object_get(entry, "bytes")),
                       .modified_us = integer_or_unset(json_object_get(entry, "modified_us")),
                       .executable = json_get_bool(entry, "executable"),
                       .link = json_get_string(entry, "link"),
                       .identity = json_get_string(entry, "identity"),
                       .deleted = json_get_bool(entry, "deleted"),
                       .json = (json_t *)entry};
}

FileEntry file_set_get(const json_t *set, const char *name)
{
    FileEntry file = file_entry(json_object_get(set, name));

    file.name = name;
    return file;
}

FileEntry file_set_next(const json_t *set, const char *name)
{
    void *at =
        name ? json_object_iter_next((json_t *)set, json_object_key_to_iter(name)) : json_object_iter((json_t *)set);
    FileEntry file = file_entry(json_object_iter_value(at));

    file.name = json_object_iter_key(at);
    return file;
}

bool file_set_check(const json_t *set, GError **error)
{
    if (!json_is_object(set))
        return fail(error, SPIN_ERROR_INPUT, "the list of files is not an object");
    FOR_FILES (file, set) {
        if (!path_stays_inside(file.name))
            return fail(error, SPIN_ERROR_INPUT, "the file \"%s\" is outside its folder", file.name);
        if (!file.link && (!file.checksum || !checksum_is_well_formed(file.checksum) || file.bytes < 0))
            return fail(error, SPIN_ERROR_INPUT, "the file \"%s\" lacks its checksum or its size", file.name);
    }
    return true;
}

static bool descend(const char *path, const char *name, const Walk *walk, int depth, GError **error)
{
    struct stat status;

    /* Below the top, a link that leads nowhere is no file. */
    if ((walk->keeps_links && depth > 0 ? lstat : stat)(path, &status) != 0)
        return (depth > 0 && errno == ENOENT) || fail_errno(error, "cannot read %s", path);
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
        return walk->visit(path, name, &status, walk->data, error);
    if (!S_ISDIR(status.st_mode) || (depth > 0 && walk->skipped && g_strv_contains(walk->skipped, path)))
        return true;
    if (depth == MAX_DEPTH)
        return fail(error, SPIN_ERROR_INPUT, "%s is more than %d folders deep; is there a loop of links?", path,
                    MAX_DEPTH);

    g_autoptr(GDir) folder = g_dir_open(path, 0, error);
    for (const char *entry; folder && (entry = g_dir_read_name(folder));) {
        g_autofree char *inner_path = g_build_filename(path, entry, NULL);
        g_autofree char *inner_name = g_build_filename(name, entry, NULL);

        if (!g_str_equal(entry, PRIVATE_FOLDER) && !descend(inner_path, inner_name, walk, depth + 1, error))
            return false;
    }
    return folder;
}

bool walk_files(const char *path, const char *name, const Walk *walk, GError **error)
{
    return descend(path, name, walk, 0, error);
}

json_t *file_set_describe(const char *path, const struct stat *status)
{
    g_autofree char *target = S_ISLNK(status->st_mode) ? g_file_read_link(path, NULL) : NULL;

    return target ? json_pack("{s:o}", "link", json_text(target))
                  : json_pack("{s:I}", "bytes", (json_int_t)status->st_size);
}

bool file_set_make_link(const json_t *entry, const char *path, GError **error)
{
    unlink(path);
    return symlink(json_get_string(entry, "link"), path) == 0 || fail_errno(error, "cannot link %s", path);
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

bool file_set_entry_describes(const json_t *entry, const char *path, const struct stat *status)
{
    if (S_ISLNK(status->st_mode)) {
        g_autoptr(json_t) now = file_set_describe(path, status);

        return json_equal(json_object_get(now, "link"), json_object_get(entry, "link"));
    }
    return json_object_get(entry, "bytes") && json_get_int(entry, "bytes") == status->st_size &&
           json_get_int(entry, "modified_us") == modified_us(status);
}

bool file_set_entry_matches(const json_t *entry, const char *path)
{
    struct stat status;

    return entry && lstat(path, &status) == 0 && file_set_entry_describes(entry, path, &status);
}
