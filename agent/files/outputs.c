#include "agent/files/outputs.h"

#include <unistd.h>

#include "agent/files/job_link.h"
#include "agent/files/output_delta.h"
#include "syncset/base/background.h"
#include "syncset/base/file_set.h"
#include "syncset/protocol/output_names.h"

#define LAST_DELTA OUTPUT_DELTA_FOLDER "0"

/* What has become of the delta whose listing is in `sent`. An agent that has restarted does not know. */
typedef enum {
    SENT_UNSURE,
    SENT_DELIVERED,
    SENT_NOTED, /* `known` has been told. */
} SentState;

struct Outputs {
    GangFolder *gang;
    char *known, *sent, *earlier;
    char *aliases[4];
    SentState sent_state;
    bool is_synced, has_warned_of_link;
    DeltaHistory history;
    atomic_bool is_stopped;
};

Outputs *outputs_new(GangFolder *folder)
{
    return NEW(Outputs, folder, gang_folder_path(folder, "known"), gang_folder_path(folder, "sent"),
               gang_folder_path(folder, EARLIER_OUTPUT), {folder->link, folder->job_folder});
}

/* The last delta is in this folder, which is in memory, if the node's disk had no room for it. */
static char *spare_folder(const Outputs *outputs)
{
    return g_strconcat("/dev/shm/spin-", outputs->gang->launch->token, NULL);
}

static bool is_own_folder(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

void outputs_free(Outputs *outputs)
{
    g_autofree char *spare = spare_folder(outputs);

    /* A gang that outlasts its agent needs it still. */
    if (is_own_folder(spare) && access(outputs->gang->path, F_OK) != 0)
        remove_tree(spare, NULL);
    delta_history_clear(&outputs->history);
    g_free(outputs->aliases[2]);
    g_free(outputs->known);
    g_free(outputs->sent);
    g_free(outputs->earlier);
    g_free(outputs);
}

static OutputScan scan_of(Outputs *outputs)
{
    const GangFolder *gang = outputs->gang;
    g_autofree char *real = outputs->aliases[2] ? NULL : realpath(gang->agent_folder, NULL);

    /* This is the path that getcwd gives. */
    if (real)
        outputs->aliases[2] = g_strconcat(real, gang->job_folder + strlen(gang->agent_folder), NULL);
    return (OutputScan){gang_folder_files(gang), outputs->known, (const char *const *)outputs->aliases,
                        gang->launch->spec->output_dir, .work_name = gang->launch->work_name};
}

static bool has_no_files(const GangFolder *gang)
{
    return gang->shared && gang->workdir;
}

/* The earlier output. */

/* Returns the path of a file of output_dir's, or of the node's copy of it. */
static char *earlier_path(const GangFolder *gang, const char *name)
{
    return gang->shared ? g_build_filename(gang->launch->spec->output_dir, name, NULL)
                        : g_build_filename(gang->path, RESTORE_FOLDER, name, NULL);
}

static char *earlier_part(const GangFolder *gang, const char *part)
{
    g_autofree char *name = g_build_filename(PRIVATE_FOLDER, gang->launch->token, EARLIER_OUTPUT, part, NULL);

    return earlier_path(gang, name);
}

static char *find_earlier(const ListingEntry *entry, int64_t *offset, void *data)
{
    const GangFolder *gang = data;
    g_autofree char *name = output_home_name(entry->name, gang->launch->work_name);

    *offset = MAX(entry->offset, 0);
    return entry->offset >= 0 ? earlier_part(gang, OUTPUT_CONTENTS) : earlier_path(gang, name);
}

/* A link into output_dir must lead to the command's own copy. */
static char *target_here(const GangFolder *gang, const char *target)
{
    const char *output_dir = gang->launch->spec->output_dir;

    if (!target || !path_is_within(target, output_dir))
        return g_strdup(target);

    const char *name = target + strlen(output_dir);
    g_autofree char *work = g_strconcat("/", gang->launch->work_name ?: WORK_TREE, NULL);
    bool is_work = gang->work && path_is_within(name, work);
    g_autofree char *folder = is_work ? gang_folder_work_path(gang) : gang_folder_output_path(gang);
    return g_strconcat(folder, name + (is_work ? strlen(work) : 0), NULL);
}

static bool unpack_earlier(const Outputs *outputs, GError **error)
{
    GangFolder *gang = outputs->gang;
    g_autofree char *listing_path = earlier_part(gang, OUTPUT_LISTING),
                    *copies = gang_folder_path(gang, RESTORE_FOLDER);
    g_autoptr(Listing) listing = listing_open(listing_path);
    g_autoptr(ListingWriter) writer = listing_create(outputs->earlier);

    FOR_ENTRIES (earlier, listing) {
        g_autofree char *target = target_here(gang, earlier->target);
        ListingEntry entry = *earlier;

        entry.target = target;
        if (path_is_within(entry.name, WORK_TREE) ? gang->work != NULL : !gang->shared)
            listing_add(writer, &entry);
    }
    return listing_check(listing, error) && listing_finish(writer, NULL, error) &&
           tree_unpack(outputs->earlier, gang->job_folder, find_earlier, gang, error) && remove_tree(copies, error);
}

bool outputs_restore(Outputs *outputs, GError **error)
{
    const Launch *launch = outputs->gang->launch;
    bool has_earlier = json_object_size(launch->restore);

    if (launch->spec->train || has_no_files(outputs->gang) || !(has_earlier || json_object_size(launch->inputs)))
        return true;

    OutputScan scan = scan_of(outputs);
    return (!has_earlier || unpack_earlier(outputs, error)) && output_scan_start(&scan, error);
}

/* Deltas. */

static char *delta_path(const Outputs *outputs, int64_t number)
{
    return g_strdup_printf("%s/" OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT, outputs->gang->path, number);
}

/* Without `known` all is sent and nothing is deleted, which is the way out if a power cut has damaged either. */
static bool note_sent(Outputs *outputs, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (outputs->sent_state != SENT_NOTED && access(outputs->sent, F_OK) == 0 &&
        !output_scan_note_delta(outputs->known, outputs->sent, outputs->sent_state == SENT_DELIVERED, &cause) &&
        (cause->code != SPIN_ERROR_DAMAGED || !remove_tree(outputs->known, NULL))) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    outputs->sent_state = SENT_NOTED;
    return true;
}

static json_t *pack(Outputs *outputs, const DeltaRequest *request, GError **error)
{
    g_autoptr(json_t) files = note_sent(outputs, error) ? output_delta_pack(&outputs->history, request, error) : NULL;

    if (json_object_size(files) && !outputs->is_synced &&
        !(outputs->is_synced = gang_folder_sync(outputs->gang, error)))
        return NULL;
    return g_steal_pointer(&files);
}

json_t *outputs_pack(Outputs *outputs, int64_t number, const GArray *supervisors, GError **error)
{
    if (has_no_files(outputs->gang))
        return json_object();

    g_autofree char *delta = delta_path(outputs, number), *listing = g_build_filename(delta, OUTPUT_LISTING, NULL);
    DeltaRequest request = {scan_of(outputs), delta, .supervisors = supervisors, .now_us = g_get_monotonic_time()};

    if (outputs->gang->has_link && !outputs->has_warned_of_link && !job_link_renew(outputs->gang, error)) {
        outputs->has_warned_of_link = true;
        return NULL;
    }
    request.scan.cancelled = &outputs->is_stopped;

    g_autoptr(json_t) files = pack(outputs, &request, error);
    if (json_object_size(files)) {
        if (!remove_tree(outputs->sent, error) || !listing_update(outputs->sent, listing, true, error))
            return NULL;
        outputs->sent_state = SENT_UNSURE;
    }
    return g_steal_pointer(&files);
}

/* Takes a copy of `known` along, since that is about to be rewritten. */
static bool move_to_spare_folder(Outputs *outputs, const char *spare)
{
    g_autofree char *known = g_build_filename(spare, "known", NULL);

    if (mkdir(spare, 0700) != 0 ||
        (access(outputs->known, F_OK) == 0 && !listing_update(known, outputs->known, false, NULL)))
        return false;
    replace_text(&outputs->known, g_steal_pointer(&known));
    return true;
}

static json_t *pack_last(Outputs *outputs, const char *delta, GError **error)
{
    /* Even with no change left, the controller has a last look at what has been delivered. */
    DeltaRequest request = {scan_of(outputs), delta, .may_be_empty = access(outputs->sent, F_OK) == 0};

    request.scan.has_ended = true;
    request.scan.earlier = outputs->gang->shared ? outputs->earlier : NULL;
    return pack(outputs, &request, error);
}

json_t *outputs_list(Outputs *outputs, GError **error)
{
    if (has_no_files(outputs->gang))
        return NULL;
    gang_folder_vacate(outputs->gang);

    if (!job_link_recover(outputs->gang, error))
        return NULL;

    g_autofree char *delta = delta_path(outputs, 0), *spare = spare_folder(outputs);
    if (is_own_folder(spare))
        remove_tree(spare, NULL);

    g_autoptr(json_t) files = pack_last(outputs, delta, error);
    if (!files && move_to_spare_folder(outputs, spare)) {
        replace_text(&delta, g_build_filename(spare, LAST_DELTA, NULL));
        if ((files = pack_last(outputs, delta, NULL)))
            g_clear_error(error);
        else
            remove_tree(spare, NULL);
    }
    return json_object_size(files) || !outputs->gang->shared ? g_steal_pointer(&files) : NULL;
}

char *outputs_find_file(const Outputs *outputs, const char *name)
{
    g_auto(GStrv) parts = g_strsplit(name, "/", 3);
    g_autofree char *spare = path_is_within(name, LAST_DELTA) ? spare_folder(outputs) : NULL;

    if (g_strv_length(parts) < 3 || !g_str_has_prefix(name, OUTPUT_DELTA_FOLDER) || !checksum_is_well_formed(parts[1]))
        return g_build_filename(spare && is_own_folder(spare) ? spare : outputs->gang->path, name, NULL);

    g_autofree char *listed = g_uri_unescape_string(parts[2], NULL);
    return path_stays_inside(listed) ? g_build_filename(gang_folder_files(outputs->gang), listed, NULL) : NULL;
}

void outputs_settle_delta(Outputs *outputs, int64_t number, bool delivered)
{
    g_autofree char *delta = delta_path(outputs, number);

    outputs->sent_state = delivered ? SENT_DELIVERED : SENT_UNSURE;
    remove_in_background(delta);
}

void outputs_stop(Outputs *outputs)
{
    outputs->is_stopped = true;
}
