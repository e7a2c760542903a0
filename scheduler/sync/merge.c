#include "scheduler/sync/merge.h"

#include <glib/gstdio.h>

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"

/* Three versions of a file can matter: the one in output_dir, one in a delta that never arrived, and the last. */
enum {
    VERSIONS_KEPT = 3
};

typedef struct {
    GHashTable *versions; /* For each name, a JSON array has a few of the announced entries, the newest last. */
    bool is_shared;
} Writer;

struct Merge {
    const char *output_dir;
    const json_t *restore;
    int n_writers;
    Writer writers[];
};

Merge *merge_new(const char *output_dir, const json_t *restore, int n_writers)
{
    Merge *merge = g_malloc(sizeof *merge + n_writers * sizeof(Writer));

    *merge = (Merge){output_dir, restore, n_writers};
    for (int i = 0; i < n_writers; i++)
        merge->writers[i] =
            (Writer){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)json_decref)};
    return merge;
}

void merge_free(Merge *merge)
{
    for (int i = 0; i < merge->n_writers; i++)
        g_hash_table_unref(merge->writers[i].versions);
    g_free(merge);
}

void merge_note_shared(Merge *merge, int writer)
{
    merge->writers[writer].is_shared = true;
}

static json_t *newest(const json_t *versions)
{
    return json_array_get(versions, json_array_size(versions) - 1);
}

/*
 * Two ranks can write files of one size in one tick of the clock. A copy that Spin brought was given its time
 * afterwards, which left a later time of change.
 */
static bool was_written_in_place(const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_mtim.tv_nsec && status->st_mtim.tv_sec == status->st_ctim.tv_sec &&
           status->st_mtim.tv_nsec == status->st_ctim.tv_nsec;
}

/* Some file systems, such as Lustre, keep only the whole seconds of the time that a file is given. */
static bool is_at(const json_t *entry, const char *path)
{
    struct stat status;

    if (!entry || lstat(path, &status) != 0 || was_written_in_place(&status))
        return false;
    return file_set_entry_describes(entry, path, &status) ||
           (S_ISREG(status.st_mode) && status.st_mtim.tv_nsec == 0 && file_entry(entry).bytes == status.st_size &&
            file_entry(entry).modified_us / G_USEC_PER_SEC == status.st_mtim.tv_sec);
}

void merge_announce(Merge *merge, int writer, const json_t *files)
{
    FOR_FILES (file, files) {
        json_t *versions = g_hash_table_lookup(merge->writers[writer].versions, file.name);

        if (!versions)
            g_hash_table_insert(merge->writers[writer].versions, g_strdup(file.name), versions = json_array());
        if (!json_equal(newest(versions), file.json))
            json_array_append(versions, file.json);
        if (json_array_size(versions) > VERSIONS_KEPT) {
            g_autofree char *path = g_build_filename(merge->output_dir, file.name, NULL);

            json_array_remove(versions, is_at(json_array_get(versions, 0), path) ? 1 : 0);
        }
    }
}

static bool came_from(const Writer *writer, const char *name, const char *path)
{
    const json_t *versions = g_hash_table_lookup(writer->versions, name);

    for (size_t i = 0; i < json_array_size(versions); i++)
        if (is_at(json_array_get(versions, i), path))
            return true;
    return false;
}

static bool was_put_there_by_spin(const Merge *merge, const char *name, const char *path)
{
    for (int i = 0; i < merge->n_writers; i++)
        if (came_from(&merge->writers[i], name, path))
            return true;
    return file_set_entry_matches(file_set_get(merge->restore, name).json, path);
}

/* Returns the name of the outermost link that stands for one of the folders around `name`, or NULL if there is none. */
static char *link_around(const Merge *merge, const char *name)
{
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
        g_autofree char *folder = g_strndup(name, slash - name);
        g_autofree char *path = g_build_filename(merge->output_dir, folder, NULL);

        if (g_file_test(path, G_FILE_TEST_IS_SYMLINK))
            return g_steal_pointer(&folder);
    }
    return NULL;
}

static bool is_outranked(const Merge *merge, int writer, const char *name, const char *path)
{
    bool may_be_written_in_place = false;
    struct stat status;

    for (int i = 0; i < writer; i++) {
        const json_t *theirs = newest(g_hash_table_lookup(merge->writers[i].versions, name));

        /* A file that a rank made and removed again is no claim. */
        if (theirs && (!file_entry(theirs).deleted || file_set_get(merge->restore, name).json))
            return true;
        may_be_written_in_place |= merge->writers[i].is_shared;
    }
    return may_be_written_in_place && lstat(path, &status) == 0 && !S_ISDIR(status.st_mode) &&
           !was_put_there_by_spin(merge, name, path);
}

static bool is_contested(const Merge *merge, int writer, const char *name)
{
    for (int i = 0; i < merge->n_writers; i++)
        if (i < writer ? g_hash_table_contains(merge->writers[i].versions, name)
                       : i > writer && merge->writers[i].is_shared)
            return true;
    return false;
}

void merge_reclaim(const Merge *merge, int writer, json_t *files)
{
    GHashTableIter each;
    void *name, *versions;

    g_hash_table_iter_init(&each, merge->writers[writer].versions);
    while (g_hash_table_iter_next(&each, &name, &versions)) {
        g_autofree char *path = g_build_filename(merge->output_dir, name, NULL);

        if (is_contested(merge, writer, name) && !is_at(newest(versions), path) &&
            !is_outranked(merge, writer, name, path))
            json_object_set(files, name, newest(versions));
    }
}

static void delete_with_empty_folders(const char *path, const char *output_dir)
{
    g_autofree char *left = g_strdup(path);

    while (!g_str_equal(left, output_dir) && g_remove(left) == 0)
        *strrchr(left, '/') = '\0';
}

static bool make_durable(const json_t *entry, const char *staged, GError **error)
{
    return file_entry(entry).bytes == UNSET || (file_set_stamp(entry, staged, error) && sync_path(staged, error));
}

static bool put_in_place(const json_t *entry, const char *staged, const char *path, GHashTable *folders, GError **error)
{
    char *parent = g_path_get_dirname(path);

    if (g_hash_table_add(folders, parent) && !make_folder(parent, error))
        return false;
    if (file_entry(entry).link)
        return file_set_make_link(entry, path, error);
    return g_rename(staged, path) == 0 || fail_errno(error, "cannot write %s", path);
}

/* A user's link is followed. One that Spin has put where the node has a folder would lead the file astray. */
static bool check_way(const Merge *merge, const char *name, GError **error)
{
    g_autofree char *link = link_around(merge, name);
    g_autofree char *path = link ? g_build_filename(merge->output_dir, link, NULL) : NULL;

    return !link || !was_put_there_by_spin(merge, link, path) ||
           fail(error, SPIN_ERROR_INPUT, "cannot write %s, since %s is a link and not a folder", name, path);
}

static int oldest_first(const void *a, const void *b, void *files)
{
    int64_t first = file_set_get(files, *(char *const *)a).modified_us;
    int64_t second = file_set_get(files, *(char *const *)b).modified_us;

    return (first > second) - (first < second);
}

static bool put_all_in_place(const Merge *merge, int writer, const json_t *files, GPtrArray *names, const char *staged,
                             GError **error)
{
    g_autoptr(GHashTable) folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    g_ptr_array_sort_with_data(names, oldest_first, (void *)files);
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = g_build_filename(merge->output_dir, name, NULL),
                        *copy = g_build_filename(staged, name, NULL);

        if (!is_outranked(merge, writer, name, path) &&
            !(check_way(merge, name, error) &&
              put_in_place(file_set_get(files, name).json, copy, path, folders, error)))
            return false;
    }

    g_autoptr(GList) changed = g_hash_table_get_keys(folders);
    for (GList *folder = changed; folder; folder = folder->next)
        if (!sync_path(folder->data, error))
            return false;
    return true;
}

/* A node deletes what it was given or has written, and not another's file of the same name. */
static bool may_delete(const Merge *merge, int writer, const char *name, const char *path)
{
    g_autofree char *link = link_around(merge, name);

    return !link && !is_outranked(merge, writer, name, path) &&
           (file_set_get(merge->restore, name).json ? was_put_there_by_spin(merge, name, path)
                                                    : came_from(&merge->writers[writer], name, path));
}

static void delete_all(const Merge *merge, int writer, const json_t *files)
{
    FOR_FILES (file, files) {
        g_autofree char *path = g_build_filename(merge->output_dir, file.name, NULL);

        if (file.deleted && may_delete(merge, writer, file.name, path))
            delete_with_empty_folders(path, merge->output_dir);
    }
}

/* Whether a folder stands where the file is to go, or a file or link stands where its folder is to go. */
static bool is_obstructed(const Merge *merge, const json_t *files, const char *name)
{
    g_autofree char *path = g_build_filename(merge->output_dir, name, NULL), *folder = g_strdup(name);
    struct stat status;

    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (file_set_get(files, folder).json)
            return true;
    }
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/*
 * All that is slow comes before the first change. Files then appear in the order in which they were written, and what
 * they may replace is deleted last, so that stopping at any point leaves a checkpoint.
 */
bool merge_files(const Merge *merge, int writer, const json_t *files, const char *staged, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    bool obstructed = false;

    FOR_FILES (file, files) {
        g_autofree char *copy = g_build_filename(staged, file.name, NULL);

        if (file.deleted)
            continue;
        if (!make_durable(file.json, copy, error))
            return false;
        g_ptr_array_add(names, (char *)file.name);
        obstructed |= is_obstructed(merge, files, file.name);
    }
    if (obstructed)
        delete_all(merge, writer, files);
    if (!put_all_in_place(merge, writer, files, names, staged, error))
        return false;
    if (!obstructed)
        delete_all(merge, writer, files);
    return true;
}
