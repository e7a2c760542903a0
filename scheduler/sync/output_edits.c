#include "scheduler/sync/output_edits.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    /* For more files than this, one flush of the whole file system is quicker. */
    MOST_SINGLE_SYNCS = 64
};

struct OutputEdits {
    const char *staged, *aside, *replaced;
    GArray *edits;
    GStringChunk *names;
    GHashTable *unsynced; /* These are paths. */
    GHashTable *marks;    /* It maps names to an int64_t. */
    char *parent;         /* This folder is known to be ready. */
};

int64_t output_edit_seen(const ListingEntry *entry)
{
    return (int64_t)(((uint64_t)entry->modified_ns * 1000003 + (uint64_t)entry->bytes) * 257 + entry->kind);
}

/* The ctime of a file with several names changes whenever one of them does. */
int64_t output_mark(const ListingEntry *entry)
{
    return entry->inode ?: entry->changed_ns;
}

OutputEdits *output_edits_new(const char *staged, const char *aside, const char *replaced)
{
    return NEW(OutputEdits, staged, aside, replaced, g_array_new(false, false, sizeof(OutputEdit)),
               g_string_chunk_new(1 << 16), g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
               g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free));
}

void output_edits_free(OutputEdits *edits)
{
    g_array_unref(edits->edits);
    g_string_chunk_free(edits->names);
    g_hash_table_unref(edits->unsynced);
    g_hash_table_unref(edits->marks);
    g_free(edits->parent);
    g_free(edits);
}

void output_edits_add(OutputEdits *edits, OutputEdit edit)
{
    edit.name = g_string_chunk_insert(edits->names, edit.name);
    edit.staged = edit.staged ? g_string_chunk_insert(edits->names, edit.staged) : NULL;
    g_array_append_val(edits->edits, edit);
}

/* Durability. */

/* Takes `path`. */
static void sync_later(OutputEdits *edits, char *path)
{
    if (g_hash_table_size(edits->unsynced) <= MOST_SINGLE_SYNCS)
        g_hash_table_add(edits->unsynced, path);
    else
        g_free(path);
}

static bool sync_now(OutputEdits *edits, GError **error)
{
    g_autoptr(GList) paths = g_hash_table_get_keys(edits->unsynced);
    bool is_many = g_hash_table_size(edits->unsynced) > MOST_SINGLE_SYNCS;

    for (const GList *path = paths; path; path = path->next) {
        g_auto(Fd) fd = open(path->data, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

        /* Some file systems cannot sync a folder, and what has been removed since needs no sync. */
        if (fd >= 0 && (is_many ? syncfs : fsync)(fd) != 0 && errno != EINVAL)
            return fail_errno(error, "cannot sync %s", (char *)path->data);
        if (fd >= 0 && is_many)
            break;
    }
    g_hash_table_remove_all(edits->unsynced);
    return true;
}

/* Making way. */

/* `aside` is private, since the folders that are made in it lack the modes of those that they stand for. */
bool output_move_aside(const char *root, const char *name, const char *aside, const char *to, GError **error)
{
    g_autofree char *path = g_build_filename(root, name, NULL);
    g_auto(GStrv) parts = g_strsplit(name, "/", -1);
    g_autoptr(GString) place = g_string_new(to);
    struct stat status;

    if (!make_private_folder(aside, error) || !make_folder(to, error))
        return false;
    for (char **part = parts; *part; part++) {
        size_t length = place->len;

        g_string_append_printf(place, "/%s", *part);
        for (int number = 1; lstat(place->str, &status) == 0 && !(part[1] && S_ISDIR(status.st_mode)); number++)
            g_string_append_printf(g_string_truncate(place, length), "/%.200s.%d", *part, number);
        if (part[1] && !make_folder(place->str, error))
            return false;
    }
    /* Moving takes the right to write in the parent, and in a folder that is moved. */
    g_autofree char *parent = g_path_get_dirname(path);
    if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
        chmod(path, status.st_mode | S_IRWXU);

    bool is_opened =
        stat(parent, &status) == 0 && !(status.st_mode & S_IWUSR) && chmod(parent, status.st_mode | S_IWUSR) == 0;
    bool is_moved = rename(path, place->str) == 0 || errno == ENOENT || fail_errno(error, "cannot move %s aside", path);
    if (is_opened)
        chmod(parent, status.st_mode);
    return is_moved;
}

static bool make_parents(OutputEdits *edits, const OutputEdit *edit, GError **error)
{
    size_t length = (strrchr(edit->name, '/') ?: edit->name) - edit->name;
    g_autofree char *folder = g_strdup_printf("%s/%.*s", edit->root, (int)length, edit->name);

    if (g_strcmp0(folder, edits->parent) == 0)
        return true;
    if ((path_is_within(edit->root, edits->aside) && !make_private_folder(edits->aside, error)) ||
        !make_folder(edit->root, error))
        return false;
    for (size_t end = 1; end <= length; end++) {
        if (end < length && edit->name[end] != '/')
            continue;

        g_autofree char *name = g_strndup(edit->name, end), *path = g_build_filename(edit->root, name, NULL);
        struct stat status;
        bool exists = lstat(path, &status) == 0;

        if (exists && S_ISDIR(status.st_mode))
            continue;
        if (exists && !output_move_aside(edit->root, name, edits->aside, edits->replaced, error))
            return false;
        if (!make_folder(path, error))
            return false;
        sync_later(edits, g_path_get_dirname(path));
    }
    replace_text(&edits->parent, g_steal_pointer(&folder));
    return true;
}

static bool starts_with(const char *path, const char *start_path, int64_t bytes)
{
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    g_autoptr(Hasher) hasher = hasher_new();
    Blob start;

    return fd >= 0 && tree_copy_range(fd, 0, bytes, hasher, -1, path, NULL) && blob_of_file(start_path, &start, NULL) &&
           g_str_equal(hasher_result(hasher).checksum.hex, start.checksum.hex);
}

/* Afterwards a rename to `path`, or removing it, loses nothing. Nor does replacing a file with one that starts with it.
 */
static bool make_way(const OutputEdits *edits, const OutputEdit *edit, const char *path, const char *staged,
                     GError **error)
{
    char target[PATH_MAX];
    ListingEntry there;

    if (!tree_describe(path, &there, target) ||
        (!edit->rescue && output_edit_seen(&there) == edit->seen && there.kind != ENTRY_FOLDER))
        return true;
    if (there.kind == ENTRY_FOLDER ? rmdir(path) == 0
                                   : staged && there.kind == ENTRY_FILE && edit->rescue == edits->replaced &&
                                         starts_with(staged, path, there.bytes))
        return true;
    return output_move_aside(edit->root, edit->name, edits->aside, edit->rescue ?: edits->replaced, error);
}

/* The edits. */

static bool stamp(const OutputEdit *edit, EntryKind kind, const char *path, GError **error)
{
    return tree_stamp(path, &(ListingEntry){kind, .mode = edit->mode, .modified_ns = edit->modified_ns}, error);
}

/* Makes sure that a folder which is to be made, changed or deleted can be written until it gets its mode. */
static bool open_folder(OutputEdits *edits, const OutputEdit *edit, GError **error)
{
    g_autofree char *path = g_build_filename(edit->root, edit->name, NULL);
    struct stat status;

    if (edit->kind == EDIT_FOLDER && !make_parents(edits, edit, error))
        return false;

    bool exists = lstat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode)) {
        if ((status.st_mode & S_IRWXU) != S_IRWXU)
            chmod(path, status.st_mode | S_IRWXU);
        return true;
    }
    if (edit->kind != EDIT_FOLDER)
        return true;
    sync_later(edits, g_path_get_dirname(path));
    return (!exists || (make_way(edits, edit, path, NULL, error) && remove_tree(path, error))) &&
           (mkdir(path, edit->mode | S_IRWXU) == 0 || fail_errno(error, "cannot create the folder %s", path));
}

static bool append(OutputEdits *edits, const OutputEdit *edit, const char *path, const char *staged, GError **error)
{
    char target[PATH_MAX];
    ListingEntry there;

    if (!tree_describe(path, &there, target) || output_edit_seen(&there) != edit->seen)
        return fail(error, SPIN_ERROR_SYSTEM, "%s was changed just as Spin was adding to it", path);
    if (staged) {
        g_auto(Fd) from = open(staged, O_RDONLY | O_CLOEXEC),
                   to = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
        g_autoptr(Hasher) hasher = hasher_new();

        if (from < 0 || to < 0)
            return fail_errno(error, "cannot add to %s", path);
        if (!tree_copy_range(from, 0, INT64_MAX, hasher, to, path, error))
            return false;
    }
    sync_later(edits, g_strdup(path));
    return stamp(edit, there.kind, path, error);
}

static bool replace(OutputEdits *edits, const OutputEdit *edit, const char *path, const char *staged, GError **error)
{
    sync_later(edits, g_path_get_dirname(path));
    return make_parents(edits, edit, error) && make_way(edits, edit, path, staged, error) &&
           (rename(staged, path) == 0 || fail_errno(error, "cannot write %s", path));
}

static bool place(OutputEdits *edits, const OutputEdit *edit, GError **error)
{
    g_autofree char *path = g_build_filename(edit->root, edit->name, NULL);
    g_autofree char *staged = edit->staged ? g_build_filename(edits->staged, edit->staged, NULL) : NULL;
    char target[PATH_MAX];
    ListingEntry there;

    if (!(edit->kind == EDIT_APPEND ? append : replace)(edits, edit, path, staged, error))
        return false;
    if (edit->is_marked && tree_describe(path, &there, target))
        g_hash_table_insert(edits->marks, (char *)edit->name, NEW(int64_t, output_mark(&there)));
    return true;
}

int64_t output_edits_mark(const OutputEdits *edits, const char *name)
{
    const int64_t *mark = g_hash_table_lookup(edits->marks, name);

    return mark ? *mark : 0;
}

/* What has changed since the plan saw it stays. */
static bool delete_one(OutputEdits *edits, const OutputEdit *edit, GError **error)
{
    g_autofree char *path = g_build_filename(edit->root, edit->name, NULL);
    char target[PATH_MAX];
    ListingEntry there;

    sync_later(edits, g_path_get_dirname(path));
    if (!tree_describe(path, &there, target))
        return true;
    if (there.kind == ENTRY_FOLDER)
        rmdir(path);
    else if (output_edit_seen(&there) == edit->seen &&
             !(make_way(edits, edit, path, NULL, error) && remove_tree(path, error)))
        return false;
    /* The folders of superseded/ are only there for what they hold. */
    for (bool is_aside = path_is_within(path, edits->aside); is_aside;) {
        is_aside = path_is_within(path, edits->aside);
        *strrchr(path, '/') = '\0';
        is_aside = is_aside && rmdir(path) == 0;
    }
    return true;
}

static int oldest_first(const void *a, const void *b)
{
    int64_t first = (*(OutputEdit *const *)a)->modified_ns, second = (*(OutputEdit *const *)b)->modified_ns;

    return (first > second) - (first < second);
}

static bool delete_all(OutputEdits *edits, const GPtrArray *deletions, GError **error)
{
    for (guint i = deletions->len; i-- > 0;)
        if (!delete_one(edits, deletions->pdata[i], error))
            return false;
    replace_text(&edits->parent, NULL);
    return true;
}

bool output_edits_make(OutputEdits *edits, GError **error)
{
    g_autoptr(GPtrArray) folders = g_ptr_array_new(), files = g_ptr_array_new();
    g_autoptr(GPtrArray) deletions = g_ptr_array_new(), in_the_way = g_ptr_array_new();
    const char *last_file = NULL;

    for (guint i = 0; i < edits->edits->len; i++) {
        OutputEdit *edit = &g_array_index(edits->edits, OutputEdit, i);
        bool is_in_the_way = last_file && path_is_within(edit->name, last_file);

        g_ptr_array_add(edit->kind == EDIT_FOLDER   ? folders
                        : edit->kind != EDIT_DELETE ? files
                        : is_in_the_way             ? in_the_way
                                                    : deletions,
                        edit);
        if (edit->kind == EDIT_REPLACE) {
            last_file = edit->name;
            sync_later(edits, g_build_filename(edits->staged, edit->staged, NULL));
        }
    }
    if (!sync_now(edits, error))
        return false;
    for (guint i = 0; i < edits->edits->len; i++)
        if (!open_folder(edits, &g_array_index(edits->edits, OutputEdit, i), error))
            return false;
    if (!delete_all(edits, in_the_way, error))
        return false;
    g_ptr_array_sort(files, oldest_first);
    FOR_EACH (OutputEdit, edit, files)
        if (!place(edits, edit, error))
            return false;
    if ((deletions->len && !sync_now(edits, error)) || !delete_all(edits, deletions, error))
        return false;
    for (guint i = folders->len; i-- > 0;) {
        OutputEdit *edit = folders->pdata[i];
        g_autofree char *path = g_build_filename(edit->root, edit->name, NULL);
        struct stat status;

        /* In a shared folder, the bit that hands down the group comes from the parent. */
        if (lstat(path, &status) != 0 || !S_ISDIR(status.st_mode))
            continue;
        edit->mode |= (int)(status.st_mode & S_ISGID);
        if (!stamp(edit, ENTRY_FOLDER, path, error))
            return false;
    }
    return sync_now(edits, error);
}
