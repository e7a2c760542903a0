#include "agent/files/outputs.h"

#include <sys/time.h>
#include <unistd.h>

#include "agent/files/output_delta.h"
#include "syncset/base/background.h"
#include "syncset/base/file_set.h"
#include "syncset/protocol/output_names.h"

/* What has become of the delta whose listing is in `sent`. An agent that has restarted does not know. */
typedef enum {
    SENT_UNSURE,
    SENT_DELIVERED,
    SENT_NOTED, /* `known` has been told. */
} SentState;

struct Outputs {
    GangFolder *gang;
    char *known, *sent;
    char *aliases[4];
    SentState sent_state;
    bool is_synced;
    DeltaHistory history;
    atomic_bool is_stopped;
};

Outputs *outputs_new(GangFolder *folder)
{
    return NEW(Outputs, folder, gang_folder_path(folder, "known"), gang_folder_path(folder, "sent"),
               {folder->link, folder->job_folder});
}

void outputs_free(Outputs *outputs)
{
    delta_history_clear(&outputs->history);
    g_free(outputs->aliases[2]);
    g_free(outputs->known);
    g_free(outputs->sent);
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
                        gang->launch->spec->output_dir};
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

static char *find_earlier(const ListingEntry *entry, int64_t *offset, void *gang)
{
    *offset = MAX(entry->offset, 0);
    return entry->offset >= 0 ? earlier_part(gang, OUTPUT_CONTENTS) : earlier_path(gang, output_home_name(entry->name));
}

/* A link into output_dir must lead to the command's own copy. */
static char *target_here(const GangFolder *gang, const char *target)
{
    const char *output_dir = gang->launch->spec->output_dir;

    if (!target || !path_is_within(target, output_dir))
        return g_strdup(target);

    const char *name = target + strlen(output_dir);
    bool is_work = gang->work && path_is_within(name, "/" WORK_TREE);
    g_autofree char *folder = is_work ? gang_folder_work_path(gang) : gang_folder_output_path(gang);
    return g_strconcat(folder, name + (is_work ? strlen("/" WORK_TREE) : 0), NULL);
}

static bool unpack_earlier(const Outputs *outputs, GError **error)
{
    GangFolder *gang = outputs->gang;
    g_autofree char *listing_path = earlier_part(gang, OUTPUT_LISTING),
                    *copies = gang_folder_path(gang, RESTORE_FOLDER);
    g_autoptr(Listing) listing = listing_open(listing_path);
    g_autoptr(ListingWriter) writer = listing_create(outputs->known);

    FOR_ENTRIES (earlier, listing) {
        g_autofree char *target = target_here(gang, earlier->target);
        ListingEntry entry = *earlier;

        entry.target = target;
        if (path_is_within(entry.name, WORK_TREE) ? gang->work != NULL : !gang->shared)
            listing_add(writer, &entry);
    }
    return listing_check(listing, error) && listing_finish(writer, NULL, error) &&
           tree_unpack(outputs->known, gang->job_folder, find_earlier, gang, error) && remove_tree(copies, error);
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

    /* Cleaners of /tmp spare what has been used lately. */
    if (outputs->gang->has_link)
        lutimes(outputs->gang->link, NULL);
    request.scan.cancelled = &outputs->is_stopped;

    g_autoptr(json_t) files = pack(outputs, &request, error);
    if (json_object_size(files)) {
        if (!remove_tree(outputs->sent, error) || !listing_update(outputs->sent, listing, true, error))
            return NULL;
        outputs->sent_state = SENT_UNSURE;
    }
    return g_steal_pointer(&files);
}

json_t *outputs_list(Outputs *outputs, GError **error)
{
    if (has_no_files(outputs->gang))
        return NULL;
    gang_folder_vacate(outputs->gang);

    g_autofree char *delta = delta_path(outputs, 0);
    /* Even with no change left, the controller has a last look at what has been delivered. */
    DeltaRequest request = {scan_of(outputs), delta, .may_be_empty = access(outputs->sent, F_OK) == 0};
    request.scan.has_ended = true;

    g_autoptr(json_t) files = pack(outputs, &request, error);
    return json_object_size(files) || !outputs->gang->shared ? g_steal_pointer(&files) : NULL;
}

char *outputs_find_file(const Outputs *outputs, const char *name)
{
    g_auto(GStrv) parts = g_strsplit(name, "/", 3);

    if (g_strv_length(parts) < 3 || !g_str_has_prefix(name, OUTPUT_DELTA_FOLDER) || !checksum_is_well_formed(parts[1]))
        return gang_folder_path(outputs->gang, name);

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
