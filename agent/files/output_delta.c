#include "agent/files/output_delta.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include "agent/process/processes.h"
#include "syncset/base/file_set.h"
#include "syncset/base/files.h"

enum {
    /* A delta waits this long for a moment at which nothing is being saved. */
    QUIET_TIMEOUT_US = 5 * G_USEC_PER_SEC,
    /* A file that stays open or keeps changing for longer is no part of a save, and stops holding back others. */
    LONGEST_SAVE_US = 300 * G_USEC_PER_SEC,
    /* A log is sent whole, so a long one less often. */
    LOG_BYTES_PER_SECOND = 64 << 10,
    COPY_BYTES = 32 << 20,
};

typedef struct {
    json_t *unseen, *changed;
} Listing;

/*
 * Size and time do not show a chmod +x, or that a file written in the same tick of the clock has taken this name. The
 * ctime would show too much: a new hard link would let an old copy win over what another node has written.
 */
static json_t *identity_of(const struct stat *status)
{
    return json_sprintf("%ju%s", (uintmax_t)status->st_ino, status->st_mode & S_IXUSR ? "x" : "");
}

void folder_identify(const char *folder, json_t *delivered)
{
    FOR_FILES (file, delivered) {
        g_autofree char *path = g_build_filename(folder, file.name, NULL);
        struct stat status;

        if (lstat(path, &status) == 0)
            json_object_set_new(file.json, "identity", identity_of(&status));
    }
}

static bool list_file(const char *path, const char *name, const struct stat *status, void *data, GError **error)
{
    Listing *listing = data;
    FileEntry delivered = file_set_get(listing->unseen, name);
    g_autoptr(json_t) identity = identity_of(status);
    bool unchanged = file_set_entry_describes(delivered.json, path, status) &&
                     (!delivered.identity || g_str_equal(delivered.identity, json_string_value(identity)));

    json_object_del(listing->unseen, name);
    if (unchanged)
        return true;

    json_t *entry = file_set_describe(path, status);
    json_object_set(entry, "identity", identity);
    return file_set_add(listing->changed, name, entry, status, true, error);
}

json_t *folder_changes(const char *folder, const json_t *delivered, GError **error)
{
    g_autoptr(json_t) unseen = json_copy((json_t *)delivered), changed = json_object();

    if (!walk_files(folder, "", &(Walk){list_file, &(Listing){unseen, changed}, .keeps_links = true}, error))
        return NULL;
    FOR_FILES (file, unseen)
        json_object_set_new(changed, file.name, json_pack("{s:b}", "deleted", true));
    return g_steal_pointer(&changed);
}

/* Maps each file under `folder` that is open for writing to its WriteMode. */
static void list_writes(const char *folder, const GArray *supervisors, GHashTable *files)
{
    g_autofree char *real = realpath(folder, NULL), *prefix = g_strconcat(real ?: folder, "/", NULL);

    for (guint k = 0; k < supervisors->len; k++) {
        g_autoptr(GArray) pids = process_descendants(g_array_index(supervisors, pid_t, k));

        for (guint i = 0; i < pids->len; i++)
            process_list_writes(g_array_index(pids, pid_t, i), prefix, files);
    }
}

/* Any beginning of a log is worth having. */
static bool is_log(const char *name, GHashTable *being_written)
{
    for (const char *const *end = (const char *[]){".log", ".out", ".err", ".jsonl", ".csv", NULL}; *end; end++)
        if (g_str_has_suffix(name, *end))
            return true;
    return strstr(name, ".tfevents.") || GPOINTER_TO_UINT(g_hash_table_lookup(being_written, name)) == WRITE_APPEND;
}

static bool log_is_due(FileEntry file, FileEntry delivered)
{
    int64_t age_us = g_get_real_time() - MAX(delivered.modified_us, 0);

    return llabs(age_us) / G_USEC_PER_SEC >= file.bytes / LOG_BYTES_PER_SECOND;
}

/* Takes the reference to `seen`. */
static bool has_settled(DeltaHistory *history, json_t *seen, int64_t now_us)
{
    bool is_quiet = json_object_size(seen) == 0 || json_equal(seen, history->seen);

    json_decref(history->seen);
    history->seen = seen;
    history->waiting_since_us = history->waiting_since_us ?: now_us;
    if (!is_quiet && now_us - history->waiting_since_us < QUIET_TIMEOUT_US)
        return false;
    history->waiting_since_us = 0;
    return true;
}

static bool has_name_under(const json_t *files, const char *prefix)
{
    FOR_FILES (file, files)
        if (g_str_has_prefix(file.name, prefix))
            return true;
    return false;
}

/*
 * Returns the save that a file is part of, which is the outermost new folder around it, or else its own folder. The
 * result ends in "/", or is "" at the top.
 */
static char *save_around(const char *name, const json_t *delivered)
{
    char *folder = g_strdup("");

    for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
        g_free(folder);
        folder = g_strndup(name, slash + 1 - name);
        if (!has_name_under(delivered, folder))
            break;
    }
    return folder;
}

/* Takes out of `changes` the rest of the save that `unfinished` belongs to, and all deletions: it may replace those. */
static void hold_back(json_t *changes, const char *unfinished, const DeltaRequest *request, GHashTable *being_written)
{
    g_autofree char *save = save_around(unfinished, request->delivered);
    const char *name;
    json_t *entry;
    void *next;

    json_object_foreach_safe (changes, next, name, entry)
        if (file_entry(entry).deleted || (*save && g_str_has_prefix(name, save) && !is_log(name, being_written)))
            json_object_del(changes, name);
}

static void leave_unfinished(DeltaHistory *history, json_t *changes, const char *name, const DeltaRequest *request,
                             GHashTable *being_written)
{
    int64_t *since_us = g_hash_table_lookup(history->unfinished_since, name);

    if (!since_us) {
        since_us = g_memdup2(&request->now_us, sizeof *since_us);
        g_hash_table_insert(history->unfinished_since, g_strdup(name), since_us);
    }
    json_object_del(changes, name);
    if (request->now_us - *since_us < LONGEST_SAVE_US)
        hold_back(changes, name, request, being_written);
}

static void hold_back_open_files(DeltaHistory *history, json_t *changes, const DeltaRequest *request,
                                 GHashTable *being_written)
{
    g_autoptr(json_t) listed = json_copy(changes);

    FOR_FILES (file, listed)
        if (g_hash_table_contains(being_written, file.name) && !is_log(file.name, being_written))
            leave_unfinished(history, changes, file.name, request, being_written);
}

static gboolean is_not_among(void *name, void *since_us, void *files)
{
    return !file_set_get(files, name).json;
}

/* The command's own saves come first. */
static bool check_room(const char *folder, json_t *changes, GError **error)
{
    struct statvfs disk;
    int64_t bytes = 0;

    FOR_FILES (file, changes)
        bytes += MAX(file.bytes, 0);
    return statvfs(folder, &disk) != 0 || bytes <= (int64_t)(disk.f_bavail * disk.f_frsize) / 2 ||
           fail(error, SPIN_ERROR_SYSTEM, "a copy would take over half of the node's free disk");
}

/* Sets `intact` if the copy is the file as its entry describes it. */
static bool copy_file(const DeltaRequest *request, const char *name, const json_t *entry, bool may_grow, bool *intact,
                      GError **error)
{
    g_autofree char *path = g_build_filename(request->folder, name, NULL);
    g_autofree char *copy = g_build_filename(request->delta, name, NULL), *parent = g_path_get_dirname(copy);
    g_auto(Fd) from = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int64_t left = file_entry(entry).bytes;
    struct stat status;

    *intact = false;
    if (from < 0)
        return errno == ENOENT || errno == ENOTDIR || fail_errno(error, "cannot read %s", path);
    if (!make_folder(parent, error))
        return false;

    g_auto(Fd) to = open(copy, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    for (ssize_t copied = 1; left > 0 && copied > 0 && !*request->cancelled; left -= copied)
        if ((copied = sendfile(to, from, NULL, MIN(left, COPY_BYTES))) < 0)
            return fail_errno(error, "cannot copy %s", path);
    *intact = left == 0 && fstat(from, &status) == 0 && (may_grow || file_set_entry_describes(entry, path, &status));
    return true;
}

static int newest_first(const void *a, const void *b, void *files)
{
    int64_t first = file_set_get(files, *(char *const *)a).modified_us;
    int64_t second = file_set_get(files, *(char *const *)b).modified_us;

    return (first < second) - (first > second);
}

/* A file that is rewritten at every step would not last through the copying of a checkpoint, so it goes first. */
static bool copy_files(DeltaHistory *history, const DeltaRequest *request, json_t *changes, GHashTable *being_written,
                       GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

    FOR_FILES (file, changes)
        if (file.bytes != UNSET)
            g_ptr_array_add(names, g_strdup(file.name));
    g_ptr_array_sort_with_data(names, newest_first, changes);
    for (guint i = 0; i < names->len && !*request->cancelled; i++) {
        const char *name = names->pdata[i];
        const json_t *entry = file_set_get(changes, name).json;
        bool intact = true;

        if (entry && !copy_file(request, name, entry, is_log(name, being_written), &intact, error))
            return false;
        if (!intact)
            leave_unfinished(history, changes, name, request, being_written);
    }
    return true;
}

/*
 * The order matters: the listing, then the writers, then each copy and a second look at its original. A file that was
 * open when it was listed is either still open, or has changed by the second look.
 */
json_t *output_delta_pack(DeltaHistory *history, const DeltaRequest *request, GError **error)
{
    g_autoptr(json_t) changes = folder_changes(request->folder, request->delivered, error);
    const char *name;
    json_t *entry;
    void *next;

    if (!changes)
        return NULL;
    history->unfinished_since =
        history->unfinished_since ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_hash_table_foreach_remove(history->unfinished_since, is_not_among, changes);

    g_autoptr(GHashTable) being_written = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    json_t *seen = json_object();
    if (json_object_size(changes))
        list_writes(request->folder, request->supervisors, being_written);
    json_object_foreach_safe (changes, next, name, entry) {
        if (!is_log(name, being_written))
            json_object_set_new(seen, name, json_copy(entry));
        else if (!log_is_due(file_entry(entry), file_set_get(request->delivered, name)))
            json_object_del(changes, name);
    }
    hold_back_open_files(history, changes, request, being_written);
    if (!has_settled(history, seen, request->now_us))
        return json_object();
    if (!check_room(request->folder, changes, error) || !copy_files(history, request, changes, being_written, error))
        return NULL;
    FOR_FILES (file, changes)
        g_hash_table_remove(history->unfinished_since, file.name);
    return g_steal_pointer(&changes);
}

void delta_history_clear(DeltaHistory *history)
{
    json_decref(history->seen);
    g_clear_pointer(&history->unfinished_since, g_hash_table_unref);
}
