#include "agent/files/output_delta.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>

#include "agent/process/processes.h"
#include "syncset/base/file_set.h"
#include "syncset/base/files.h"

enum {
    /* For a moment at which nothing is being saved. */
    PATIENCE_US = 5 * G_USEC_PER_SEC,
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

void folder_identify(const char *folder, json_t *at_home)
{
    const char *name;
    json_t *entry;

    json_object_foreach (at_home, name, entry) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        struct stat status;

        if (lstat(path, &status) == 0)
            json_object_set_new(entry, "identity", identity_of(&status));
    }
}

static bool list_file(const char *path, const char *name, const struct stat *status, void *data, GError **error)
{
    Listing *listing = data;
    const json_t *at_home = json_object_get(listing->unseen, name);
    g_autoptr(json_t) identity = identity_of(status);
    bool unchanged = file_set_entry_describes(at_home, path, status) &&
                     json_equal(json_object_get(at_home, "identity") ?: identity, identity);

    json_object_del(listing->unseen, name);
    if (unchanged)
        return true;

    json_t *entry = file_set_describe(path, status);
    json_object_set(entry, "identity", identity);
    return file_set_add(listing->changed, name, entry, status, true, error);
}

json_t *folder_changes(const char *folder, const json_t *at_home, GError **error)
{
    g_autoptr(json_t) unseen = json_copy((json_t *)at_home), changed = json_object();
    const char *name;
    json_t *entry;

    if (!walk_files(folder, "", &(Walk){list_file, &(Listing){unseen, changed}, .keeps_links = true}, error))
        return NULL;
    json_object_foreach (unseen, name, entry)
        json_object_set_new(changed, name, json_pack("{s:b}", "deleted", true));
    return g_steal_pointer(&changed);
}

/* The files under `folder` that are open for writing, by name: true for one that is only appended to. */
static json_t *files_being_written(const char *folder, const GArray *supervisors)
{
    g_autofree char *real = realpath(folder, NULL), *prefix = g_strconcat(real ?: folder, "/", NULL);
    json_t *files = json_object();

    for (guint k = 0; k < supervisors->len; k++) {
        g_autoptr(GArray) pids = process_descendants(g_array_index(supervisors, pid_t, k));

        for (guint i = 0; i < pids->len; i++)
            process_list_writes(g_array_index(pids, pid_t, i), prefix, files);
    }
    return files;
}

/* Any beginning of a log is worth having. */
static bool is_log(const char *name, const json_t *being_written)
{
    for (const char *const *end = (const char *[]){".log", ".out", ".err", ".jsonl", ".csv", NULL}; *end; end++)
        if (g_str_has_suffix(name, *end))
            return true;
    return strstr(name, ".tfevents.") || json_get_bool(being_written, name);
}

static bool log_is_due(const json_t *entry, const json_t *at_home)
{
    int64_t age_us = g_get_real_time() - json_get_int(at_home, "modified_us");

    return llabs(age_us) / G_USEC_PER_SEC >= json_get_int(entry, "bytes") / LOG_BYTES_PER_SECOND;
}

/* Takes the reference. */
static bool has_settled(Packer *packer, json_t *seen, int64_t now_us)
{
    bool is_quiet = json_object_size(seen) == 0 || json_equal(seen, packer->seen);

    json_decref(packer->seen);
    packer->seen = seen;
    packer->waiting_since_us = packer->waiting_since_us ?: now_us;
    if (!is_quiet && now_us - packer->waiting_since_us < PATIENCE_US)
        return false;
    packer->waiting_since_us = 0;
    return true;
}

static bool has_name_under(const json_t *files, const char *prefix)
{
    const char *name;
    json_t *entry;

    json_object_foreach ((json_t *)files, name, entry)
        if (g_str_has_prefix(name, prefix))
            return true;
    return false;
}

/* The save that a file is part of: the outermost new folder around it, or else its own; "" at the top. Ends in "/". */
static char *save_around(const char *name, const json_t *at_home)
{
    char *folder = g_strdup("");

    for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
        g_free(folder);
        folder = g_strndup(name, slash + 1 - name);
        if (!has_name_under(at_home, folder))
            break;
    }
    return folder;
}

/* Takes out of `changes` the rest of the save that `unfinished` belongs to, and all deletions: it may replace those. */
static void hold_back(json_t *changes, const char *unfinished, const Packing *packing, const json_t *being_written)
{
    g_autofree char *save = save_around(unfinished, packing->at_home);
    const char *name;
    json_t *entry;
    void *next;

    json_object_foreach_safe (changes, next, name, entry)
        if (json_get_bool(entry, "deleted") || (*save && g_str_has_prefix(name, save) && !is_log(name, being_written)))
            json_object_del(changes, name);
}

static void leave_unfinished(Packer *packer, json_t *changes, const char *name, const Packing *packing,
                             const json_t *being_written)
{
    int64_t since_us = json_get_int(packer->unfinished_since, name) ?: packing->now_us;

    json_object_del(changes, name);
    json_object_set_new(packer->unfinished_since, name, json_integer(since_us));
    if (packing->now_us - since_us < LONGEST_SAVE_US)
        hold_back(changes, name, packing, being_written);
}

static void hold_back_open_files(Packer *packer, json_t *changes, const Packing *packing, json_t *being_written)
{
    g_autoptr(json_t) listed = json_copy(changes);
    const char *name;
    json_t *appended;

    json_object_foreach (being_written, name, appended)
        if (json_object_get(listed, name) && !is_log(name, being_written))
            leave_unfinished(packer, changes, name, packing, being_written);
}

/* Those that are among `changes`, or else all others. */
static void forget_unfinished(Packer *packer, const json_t *changes, bool among)
{
    const char *name;
    json_t *since;
    void *next;

    json_object_foreach_safe (packer->unfinished_since, next, name, since)
        if ((json_object_get(changes, name) != NULL) == among)
            json_object_del(packer->unfinished_since, name);
}

/* The command's own saves come first. */
static bool check_room(const char *folder, json_t *changes, GError **error)
{
    struct statvfs disk;
    const char *name;
    json_t *entry;
    int64_t bytes = 0;

    json_object_foreach (changes, name, entry)
        bytes += json_get_int(entry, "bytes");
    return statvfs(folder, &disk) != 0 || bytes <= (int64_t)(disk.f_bavail * disk.f_frsize) / 2 ||
           fail(error, SPIN_ERROR_SYSTEM, "a copy would take over half of the node's free disk");
}

/* Sets `intact` if the copy is the file as its entry describes it. */
static bool copy_file(const Packing *packing, const char *name, const json_t *entry, bool may_grow, bool *intact,
                      GError **error)
{
    g_autofree char *path = g_build_filename(packing->folder, name, NULL);
    g_autofree char *copy = g_build_filename(packing->parcel, name, NULL), *parent = g_path_get_dirname(copy);
    g_auto(Fd) from = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int64_t left = json_get_int(entry, "bytes");
    struct stat status;

    *intact = false;
    if (from < 0)
        return errno == ENOENT || errno == ENOTDIR || fail_errno(error, "cannot read %s", path);
    if (!make_folder(parent, error))
        return false;

    g_auto(Fd) to = open(copy, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    for (ssize_t copied = 1; left > 0 && copied > 0 && !*packing->cancelled; left -= copied)
        if ((copied = sendfile(to, from, NULL, MIN(left, COPY_BYTES))) < 0)
            return fail_errno(error, "cannot copy %s", path);
    *intact = left == 0 && fstat(from, &status) == 0 && (may_grow || file_set_entry_describes(entry, path, &status));
    return true;
}

static int newest_first(const void *a, const void *b, void *files)
{
    int64_t first = json_get_int(json_object_get(files, *(char *const *)a), "modified_us");
    int64_t second = json_get_int(json_object_get(files, *(char *const *)b), "modified_us");

    return (first < second) - (first > second);
}

/* A file that is rewritten at every step would not last through the copying of a checkpoint, so it goes first. */
static bool copy_files(Packer *packer, const Packing *packing, json_t *changes, const json_t *being_written,
                       GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    const char *listed;
    json_t *entry;

    json_object_foreach (changes, listed, entry)
        if (json_object_get(entry, "bytes"))
            g_ptr_array_add(names, g_strdup(listed));
    g_ptr_array_sort_with_data(names, newest_first, changes);
    for (guint i = 0; i < names->len && !*packing->cancelled; i++) {
        const char *name = names->pdata[i];
        bool intact = true;

        entry = json_object_get(changes, name);
        if (entry && !copy_file(packing, name, entry, is_log(name, being_written), &intact, error))
            return false;
        if (!intact)
            leave_unfinished(packer, changes, name, packing, being_written);
    }
    return true;
}

/*
 * The order matters: the listing, then the writers, then each copy and a second look at its original. A file that was
 * open when it was listed is either still open, or has changed by the second look.
 */
json_t *parcel_pack(Packer *packer, const Packing *packing, GError **error)
{
    g_autoptr(json_t) changes = folder_changes(packing->folder, packing->at_home, error);
    const char *name;
    json_t *entry;
    void *next;

    if (!changes)
        return NULL;
    packer->unfinished_since = packer->unfinished_since ?: json_object();
    forget_unfinished(packer, changes, false);

    g_autoptr(json_t) being_written =
        json_object_size(changes) ? files_being_written(packing->folder, packing->supervisors) : json_object();
    json_t *seen = json_object();
    json_object_foreach_safe (changes, next, name, entry) {
        if (!is_log(name, being_written))
            json_object_set_new(seen, name, json_copy(entry));
        else if (!log_is_due(entry, json_object_get(packing->at_home, name)))
            json_object_del(changes, name);
    }
    hold_back_open_files(packer, changes, packing, being_written);
    if (!has_settled(packer, seen, packing->now_us))
        return json_object();
    if (!check_room(packing->folder, changes, error) || !copy_files(packer, packing, changes, being_written, error))
        return NULL;
    forget_unfinished(packer, changes, true);
    return g_steal_pointer(&changes);
}

void packer_clear(Packer *packer)
{
    json_decref(packer->seen);
    json_decref(packer->unfinished_since);
}
