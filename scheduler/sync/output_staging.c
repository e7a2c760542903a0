#include "scheduler/sync/output_staging.h"

#include <fcntl.h>
#include <unistd.h>

#include "syncset/base/file_set.h"
#include "syncset/protocol/output_names.h"

enum {
    MOST_WANTED_AT_ONCE = 10000
};

/* A staged file that is completed only once nothing more is wanted. */
typedef struct {
    char *path;
    char *first;        /* It is to be a hard link to this one. If this is NULL, it is fetched by itself. */
    ListingEntry entry; /* It has no strings. */
} Unfinished;

struct OutputStaging {
    const char *folder;
    bool is_listed;
    char *listing, *last_name;
    Fd contents;
    guint count;
    json_t *wanted;
    GPtrArray *unfinished;
    GHashTable *by_inode; /* These are the paths of the first of each set of hard links. */
};

bool found_file_is(FoundFile *found, const ListingEntry *version)
{
    Blob blob;

    if (!found->path || !version || found->entry.kind != version->kind || found->entry.bytes != version->bytes)
        return false;
    if (version->kind == ENTRY_FILE && !*found->entry.checksum.hex && blob_of_file(found->path, &blob, NULL))
        found->entry.checksum = blob.checksum;
    return listing_same_content(&found->entry, version);
}

bool delta_is_listed(const json_t *files)
{
    return file_set_get(files, OUTPUT_LISTING).checksum;
}

static int in_listing_order(const void *a, const void *b)
{
    return listing_compare(a, b);
}

/* Makes the listing that an agent of the first release does not send. */
static bool list_named_files(const OutputStaging *staging, const json_t *files, GError **error)
{
    g_autoptr(ListingWriter) writer = listing_create(staging->listing);
    g_autoptr(GList) names = NULL;

    FOR_FILES (file, files)
        names = g_list_prepend(names, (char *)file.name);
    names = g_list_sort(names, in_listing_order);
    for (const GList *item = names; item; item = item->next) {
        FileEntry file = file_set_get(files, item->data);
        g_autofree char *name = g_build_filename(OUTPUT_TREE, file.name, NULL),
                        *path = g_build_filename(staging->folder, file.name, NULL);
        EntryKind kind = file.deleted ? ENTRY_DELETED : file.link ? ENTRY_LINK : ENTRY_FILE;
        Blob blob = {0};

        if (kind == ENTRY_FILE && !blob_of_file(path, &blob, error))
            return false;
        listing_add(writer, &(ListingEntry){kind, name, file.link, file.executable ? 0755 : 0644, blob.bytes,
                                            blob.checksum, MAX(file.modified_us, 0) * 1000, .offset = OFFSET_COPIED});
    }
    return listing_finish(writer, NULL, error);
}

static bool check_file(const char *path, const char *checksum, GError **error)
{
    Blob blob;

    return blob_of_file(path, &blob, error) &&
           (g_str_equal(blob.checksum.hex, checksum) ||
            fail(error, SPIN_ERROR_DAMAGED, "a file was changed on its way to %s", path));
}

static void unfinished_free(void *pointer)
{
    g_autofree Unfinished *file = pointer;

    g_free(file->path);
    g_free(file->first);
}

OutputStaging *output_staging_open(const char *folder, const json_t *files, GError **error)
{
    const char *listing = file_set_get(files, OUTPUT_LISTING).checksum;
    g_autofree char *contents = g_build_filename(folder, file_set_get(files, OUTPUT_CONTENTS).checksum, NULL);
    g_autoptr(OutputStaging) staging = NEW(OutputStaging, folder, listing != NULL,
                                           g_build_filename(folder, listing ?: PRIVATE_FOLDER "-listing", NULL),
                                           .contents = open(contents, O_RDONLY | O_CLOEXEC), .wanted = json_object(),
                                           .unfinished = g_ptr_array_new_with_free_func(unfinished_free),
                                           .by_inode = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free));
    bool is_open = listing ? check_file(staging->listing, listing, error) : list_named_files(staging, files, error);

    return is_open ? g_steal_pointer(&staging) : NULL;
}

void output_staging_free(OutputStaging *staging)
{
    fd_close(&staging->contents);
    g_free(staging->listing);
    g_free(staging->last_name);
    json_decref(staging->wanted);
    g_ptr_array_unref(staging->unfinished);
    g_hash_table_unref(staging->by_inode);
    g_free(staging);
}

const char *output_staging_listing(const OutputStaging *staging)
{
    return staging->listing;
}

/*
 * Writes at `path` the start of `source`, unless only the rest `is_appended`, and then the rest from the contents. Sets
 * `is_right` if that gives the entry's checksum. The source may be NULL.
 */
static bool assemble(const OutputStaging *staging, const ListingEntry *entry, FoundFile *source, bool is_appended,
                     const char *path, bool *is_right, GError **error)
{
    int64_t kept = !source ? 0 : found_file_is(source, entry) ? entry->bytes : entry->kept_bytes;

    if ((source && (source->entry.kind != ENTRY_FILE || !kept || source->entry.bytes < kept)) ||
        (kept < entry->bytes && (entry->offset < 0 || kept != entry->kept_bytes)))
        return true;
    unlink(path);

    g_auto(Fd) from = source ? open(source->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    g_auto(Fd) to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    g_autoptr(Hasher) hasher = hasher_new();
    if (to < 0)
        return fail_errno(error, "cannot write %s", path);
    if ((from >= 0 && !tree_copy_range(from, 0, kept, hasher, is_appended ? -1 : to, entry->name, error)) ||
        !tree_copy_range(staging->contents, entry->offset, entry->bytes - kept, hasher, to, entry->name, error))
        return false;
    *is_right = g_str_equal(hasher_result(hasher).checksum.hex, entry->checksum.hex);
    return close(g_steal_fd(&to)) == 0 || fail_errno(error, "cannot write %s", path);
}

static void finish_later(OutputStaging *staging, ListingEntry entry, const char *path, const char *first)
{
    entry.name = NULL;
    g_ptr_array_add(staging->unfinished, NEW(Unfinished, g_strdup(path), g_strdup(first), entry));
}

/* Returns the file's path. */
static char *use_fetched(OutputStaging *staging, const ListingEntry *entry)
{
    Checksum key = output_key(entry);

    replace_text(&staging->last_name, staging->is_listed ? g_strdup(key.hex) : output_home_name(entry->name, NULL));

    char *path = g_build_filename(staging->folder, staging->last_name, NULL);
    if (file_size(path) < entry->bytes && json_object_size(staging->wanted) < MOST_WANTED_AT_ONCE) {
        g_autofree char *encoded = g_uri_escape_string(entry->name, "/", false);
        g_autofree char *name = g_build_filename(key.hex, entry->offset == OFFSET_COPIED ? NULL : encoded, NULL);

        json_object_set_new(staging->wanted, name, blob_to_json(&(Blob){key, entry->bytes}));
    }
    if (!json_object_size(staging->wanted))
        finish_later(staging, *entry, path, NULL);
    return path;
}

bool output_staging_add(OutputStaging *staging, const ListingEntry *entry, FoundFile *found, FoundFile *other,
                        bool may_edit, StagedFile *staged, GError **error)
{
    if (may_edit && found_file_is(found, entry)) {
        *staged = (StagedFile){0};
        return true;
    }
    replace_text(&staging->last_name, g_strdup_printf(PRIVATE_FOLDER "-%u", staging->count++));
    *staged = (StagedFile){staging->last_name, true};

    g_autofree char *path = g_build_filename(staging->folder, staging->last_name, NULL);
    if (entry->kind == ENTRY_LINK) {
        unlink(path);
        return (symlink(entry->target, path) == 0 || fail_errno(error, "cannot link %s", path)) &&
               tree_stamp(path, entry, error);
    }

    g_autofree char *key =
        entry->inode ? g_strdup_printf("%s %" G_GINT64_FORMAT, entry->checksum.hex, entry->inode) : NULL;
    const char *first = key ? g_hash_table_lookup(staging->by_inode, key) : NULL;
    if (first) {
        finish_later(staging, *entry, path, first);
        return true;
    }

    bool is_appended = may_edit && found->entry.bytes == entry->kept_bytes && found->entry.mode & S_IWUSR,
         is_right = false;
    if (!assemble(staging, entry, found, is_appended, path, &is_right, error))
        return false;
    if (is_right && is_appended) {
        staged->is_whole = false;
        return true;
    }
    if ((!is_right && !assemble(staging, entry, NULL, false, path, &is_right, error)) ||
        (!is_right && !assemble(staging, entry, other, false, path, &is_right, error)) ||
        (is_right && !tree_stamp(path, entry, error)))
        return false;
    if (!is_right) {
        unlink(path);
        replace_text(&path, use_fetched(staging, entry));
        staged->name = staging->last_name;
    }
    if (key)
        g_hash_table_insert(staging->by_inode, g_steal_pointer(&key), g_steal_pointer(&path));
    return true;
}

/* Where there are no hard links, each name gets a copy. */
static bool link_or_copy(const OutputStaging *staging, const Unfinished *file, GError **error)
{
    FoundFile first = {file->first, file->entry};
    bool is_right;

    first.entry.name = file->path;
    unlink(file->path);
    return link(file->first, file->path) == 0 ||
           assemble(staging, &first.entry, &first, false, file->path, &is_right, error);
}

bool output_staging_finish(OutputStaging *staging, json_t **wanted, GError **error)
{
    *wanted = json_object_size(staging->wanted) ? json_incref(staging->wanted) : NULL;
    FOR_EACH (Unfinished, file, staging->unfinished)
        if (!*wanted && !((file->first ? link_or_copy(staging, file, error)
                                       : check_file(file->path, file->entry.checksum.hex, error)) &&
                          tree_stamp(file->path, &file->entry, error)))
            return false;
    return true;
}
