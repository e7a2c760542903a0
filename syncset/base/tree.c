#include "syncset/base/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define NS_PER_SECOND INT64_C(1000000000)

enum {
    COPY_BYTES = 256 << 10
};

/* A time that does not fit, which is some centuries away, counts as none. */
static int64_t to_ns(struct timespec time)
{
    return llabs(time.tv_sec) < INT64_MAX / NS_PER_SECOND ? time.tv_sec * NS_PER_SECOND + time.tv_nsec : 0;
}

bool tree_describe(const char *path, ListingEntry *entry, char *target)
{
    struct stat status;

    *entry = (ListingEntry){0};
    if (lstat(path, &status) != 0)
        return false;
    entry->modified_ns = to_ns(status.st_mtim);
    /* Moving a folder changes no time in it, and can put a look-alike under a name. This adds a millisecond at most. */
    entry->changed_ns = to_ns(status.st_ctim) + (int64_t)(status.st_ino % 999983);
    entry->mode = (int)(status.st_mode & (S_ISDIR(status.st_mode) ? 07777 : 0777));
    if (S_ISREG(status.st_mode)) {
        entry->kind = ENTRY_FILE;
        entry->bytes = status.st_size;
        entry->inode = status.st_nlink > 1 ? (int64_t)status.st_ino : 0;
    } else if (S_ISDIR(status.st_mode)) {
        entry->kind = ENTRY_FOLDER;
    } else if (S_ISLNK(status.st_mode)) {
        ssize_t length = readlink(path, target, PATH_MAX - 1);

        if (length < 0)
            return false;
        target[length] = '\0';
        entry->kind = ENTRY_LINK;
        entry->target = target;
    }
    return true;
}

/* EINVAL is from a link that became something else as it was read. */
static bool is_gone(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == EINVAL;
}

static bool read_names(const char *folder, GPtrArray *names, GError **error)
{
    DIR *stream = opendir(folder);

    for (const struct dirent *item; stream && (errno = 0, item = readdir(stream));)
        if (!g_str_equal(item->d_name, ".") && !g_str_equal(item->d_name, ".."))
            g_ptr_array_add(names, g_strdup(item->d_name));

    bool is_read = errno == 0 || is_gone() || fail_errno(error, "cannot read %s", folder);
    if (stream)
        closedir(stream);
    sort_paths(names);
    return is_read;
}

bool tree_walk(const char *folder, const char *name, TreeVisitor visit, void *data, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *target = g_malloc(PATH_MAX);

    if (!read_names(folder, names, error))
        return false;
    FOR_EACH (char, last, names) {
        g_autofree char *path = g_strconcat(folder, "/", last, NULL);
        g_autofree char *inner = g_strconcat(name, *name ? "/" : "", last, NULL);
        ListingEntry entry;

        if (!tree_describe(path, &entry, target) && !is_gone())
            return fail_errno(error, "cannot read %s", path);
        entry.name = inner;

        TreeStep step = entry.kind ? visit(path, &entry, data, error) : TREE_SKIP;
        if (step == TREE_FAILED ||
            (step == TREE_ENTER && entry.kind == ENTRY_FOLDER && !tree_walk(path, inner, visit, data, error)))
            return false;
    }
    return true;
}

bool tree_copy_range(int from, int64_t offset, int64_t bytes, Hasher *hasher, int to, const char *name, GError **error)
{
    g_autofree char *buffer = g_malloc(MIN(bytes, COPY_BYTES));

    for (ssize_t got = 1; bytes > 0 && got > 0; bytes -= got, offset += got) {
        if ((got = pread(from, buffer, MIN(bytes, COPY_BYTES), offset)) < 0)
            return fail_errno(error, "cannot read %s", name);
        hasher_add(hasher, buffer, got);
        if (to >= 0 && !write_fully(to, buffer, got, name, error))
            return false;
    }
    return true;
}

/* Some file systems, such as exFAT and SMB shares, have no modes to set. */
bool tree_stamp(const char *path, const ListingEntry *entry, GError **error)
{
    int64_t ns = (entry->modified_ns % NS_PER_SECOND + NS_PER_SECOND) % NS_PER_SECOND;
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                               {entry->modified_ns / NS_PER_SECOND - (entry->modified_ns < 0 && ns), ns}};
    mode_t mode = entry->mode | (entry->kind == ENTRY_FOLDER ? S_IRUSR | S_IXUSR : S_IRUSR);

    return ((entry->kind == ENTRY_LINK || chmod(path, mode) == 0) &&
            (!entry->modified_ns || utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) == 0)) ||
           errno == EPERM || errno == EOPNOTSUPP || fail_errno(error, "cannot set the mode and time of %s", path);
}

/* Unpacking. */

typedef struct {
    TreeSource source;
    void *data;
    GHashTable *by_inode; /* These are the paths of the first of each set of hard links. */
    GArray *folders;      /* These ListingEntries own their names, which are paths. They are stamped last. */
    char *parent;         /* This folder is known to exist. */
} Unpacking;

static bool copy_file(const char *source, off_t offset, int64_t bytes, const char *path, GError **error)
{
    g_auto(Fd) from = open(source, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    g_auto(Fd) to = from < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t copied = to < 0 ? -1 : 1;

    /* The first call shares the blocks where the file system can, but does not cross to another. */
    for (; bytes > 0 && copied > 0; bytes -= copied)
        if ((copied = copy_file_range(from, &offset, to, NULL, bytes, 0)) < 0)
            copied = sendfile(to, from, &offset, bytes);
    if (copied == 0)
        return fail(error, SPIN_ERROR_SYSTEM, "cannot copy %s, since it has shrunk", source);
    return copied > 0 || fail_errno(error, "cannot copy %s to %s", source, path);
}

static bool make_file(Unpacking *unpacking, const ListingEntry *entry, const char *path, GError **error)
{
    g_autofree char *key =
        entry->inode ? g_strdup_printf("%s %" G_GINT64_FORMAT, entry->checksum.hex, entry->inode) : NULL;
    const char *first = key ? g_hash_table_lookup(unpacking->by_inode, key) : NULL;

    if (first && link(first, path) == 0)
        return true;
    if (key)
        g_hash_table_insert(unpacking->by_inode, g_steal_pointer(&key), g_strdup(path));

    int64_t offset = 0;
    g_autofree char *source = unpacking->source(entry, &offset, unpacking->data);
    return copy_file(source, offset, entry->bytes, path, error);
}

static void note_folder(Unpacking *unpacking, ListingEntry entry, const char *path)
{
    entry.name = g_strdup(path);
    g_array_append_val(unpacking->folders, entry);
}

static bool make_entry(Unpacking *unpacking, const ListingEntry *entry, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    struct stat status;

    if (g_strcmp0(parent, unpacking->parent) != 0 && !make_folder(parent, error))
        return false;
    replace_text(&unpacking->parent, g_steal_pointer(&parent));

    bool exists = lstat(path, &status) == 0, is_folder = exists && S_ISDIR(status.st_mode);
    if (exists && !(is_folder && entry->kind == ENTRY_FOLDER) && remove(path) != 0)
        return errno == ENOTEMPTY || fail_errno(error, "cannot replace %s", path);
    if (entry->kind == ENTRY_FOLDER) {
        note_folder(unpacking, *entry, path);
        return (is_folder ? chmod : mkdir)(path, S_IRWXU) == 0 ||
               fail_errno(error, "cannot create the folder %s", path);
    }
    if (entry->kind == ENTRY_LINK && symlink(entry->target, path) != 0)
        return fail_errno(error, "cannot link %s", path);
    return (entry->kind == ENTRY_LINK || make_file(unpacking, entry, path, error)) && tree_stamp(path, entry, error);
}

/* Deletions go first, since a file may take the place of a folder that they empty. */
static void delete_entries(const char *listing_path, const char *folder)
{
    g_autoptr(Listing) listing = listing_open(listing_path);
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);

    FOR_ENTRIES (entry, listing) {
        g_autofree char *path = g_build_filename(folder, entry->name, NULL);
        struct stat status;

        if (entry->kind == ENTRY_DELETED && unlink(path) != 0 && errno == EISDIR)
            g_ptr_array_add(folders, g_strdup(path));
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            chmod(path, status.st_mode | S_IRWXU);
    }
    for (guint i = folders->len; i-- > 0;)
        rmdir(folders->pdata[i]);
}

static void clear_folder(void *entry)
{
    g_free((char *)((ListingEntry *)entry)->name);
}

bool tree_unpack(const char *listing_path, const char *folder, TreeSource source, void *data, GError **error)
{
    g_autoptr(Listing) listing = listing_open(listing_path);
    g_autoptr(GHashTable) by_inode = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GArray) folders = g_array_new(false, false, sizeof(ListingEntry));
    Unpacking unpacking = {source, data, by_inode, folders};
    bool is_made = true;

    g_array_set_clear_func(folders, clear_folder);
    delete_entries(listing_path, folder);
    for (const ListingEntry *entry = listing_current(listing); entry && is_made; entry = listing_next(listing)) {
        g_autofree char *path = g_build_filename(folder, entry->name, NULL);

        if (entry->kind != ENTRY_DELETED)
            is_made = make_entry(&unpacking, entry, path, error);
    }
    for (guint i = folders->len; is_made && i-- > 0;) {
        const ListingEntry *entry = &g_array_index(folders, ListingEntry, i);

        is_made = tree_stamp(entry->name, entry, error);
    }
    g_free(unpacking.parent);
    return is_made && listing_check(listing, error);
}
