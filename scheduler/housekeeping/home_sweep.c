#include "scheduler/housekeeping/home_sweep.h"

#include <glib/gstdio.h>

#include "syncset/base/blob_hold.h"
#include "syncset/base/snapshot.h"
#include "syncset/base/units.h"
#include "syncset/protocol/home.h"

#define UNUSED_NS (INT64_C(2) * 86400 * 1000000000)

struct HomeSweep {
    SweepOptions options;
    const char *home;
    char *blobs;
    int64_t held_since_ns;
    int64_t last_job_id;
    GHashTable *jobs;                /* It is the set of their ids. */
    GPtrArray *listed, *other_plans; /* The blobs of the first are listed for the nodes. */
    GHashTable *needed;              /* It is a set of checksums. */
    SweepResult *result;
};

static void home_sweep_free(HomeSweep *sweep)
{
    g_hash_table_unref(sweep->jobs);
    g_hash_table_unref(sweep->needed);
    g_ptr_array_unref(sweep->listed);
    g_ptr_array_unref(sweep->other_plans);
    g_free(sweep->blobs);
    g_free(sweep);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HomeSweep, home_sweep_free)

static bool note_job(const JobSummary *job, void *sweep)
{
    g_hash_table_add(((HomeSweep *)sweep)->jobs, GSIZE_TO_POINTER(job->id));
    return true;
}

static void note_plan(const Plan *plan, Phase phase, void *data)
{
    HomeSweep *sweep = data;

    g_ptr_array_add(phase < sweep->options.lists_before ? sweep->listed : sweep->other_plans,
                    codec_copy(&plan_codec, plan));
}

HomeSweep *home_sweep_new(State *state, SweepOptions options, GError **error)
{
    g_autoptr(HomeSweep) sweep = NEW(HomeSweep, options, state_home(state), home_blobs(state_home(state)),
                                     .last_job_id = state_cluster(state)->last_job_id, g_hash_table_new(NULL, NULL),
                                     g_ptr_array_new_with_free_func((GDestroyNotify)plan_free),
                                     g_ptr_array_new_with_free_func((GDestroyNotify)plan_free),
                                     g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));

    /* An `apply` that has let go by now is in the database after this commit, and any other holds its blobs. */
    sweep->held_since_ns = blobs_held_since(sweep->blobs) ?: g_get_real_time() * 1000 - UNUSED_NS;
    return state_commit(state, error) && store_read_summaries(state_store(state), 0, note_job, sweep, error) &&
                   store_read_plans(state_store(state), note_plan, sweep, error)
               ? g_steal_pointer(&sweep)
               : NULL;
}

static void note_blob(const char *checksum, int64_t bytes, void *needed)
{
    g_hash_table_add(needed, g_strdup(checksum));
}

/* Such a job cannot run, and must not keep all others' files for good. */
static bool has_lost_its_listing(const HomeSweep *sweep, const Plan *plan, const GError *fault)
{
    g_autofree char *path = snapshot_listing_path(sweep->blobs, plan->inputs, SNAPSHOT_PACKS);

    return g_error_matches(fault, SPIN_ERROR, SPIN_ERROR_DAMAGED) || (path && file_size(path) < 0 && errno == ENOENT);
}

static bool note_blobs(HomeSweep *sweep, const GPtrArray *plans, GError **error)
{
    FOR_EACH (Plan, plan, plans) {
        g_autoptr(GError) fault = NULL;

        if (!plan_visit_blobs(plan, sweep->blobs, note_blob, sweep->needed, &fault) &&
            !has_lost_its_listing(sweep, plan, fault)) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
    return true;
}

/* Lists what is known to be needed so far. The order is fixed, so that a node knows a list that it has. */
static bool store_list(HomeSweep *sweep, GError **error)
{
    g_autoptr(GList) checksums = g_list_sort(g_hash_table_get_keys(sweep->needed), (GCompareFunc)strcmp);
    g_autoptr(GString) text = g_string_new(NULL);
    Blob *list = &sweep->result->list;

    for (const GList *item = checksums; item; item = item->next)
        g_string_append_c(g_string_append(text, item->data), '\n');
    if (checksums && !blob_store_bytes(sweep->blobs, text->str, text->len, list, error))
        return false;
    note_blob(list->checksum.hex, list->bytes, sweep->needed);
    return true;
}

/* An entry of the index of tokenized data, which is a subfolder, is needed as long as its rows are. */
static bool names_needed_rows(const HomeSweep *sweep, const char *path)
{
    g_autoptr(json_t) entry = json_read_file(path, NULL);
    const char *rows = json_get_string(json_object_get(entry, "file"), "checksum");

    return rows && g_hash_table_contains(sweep->needed, rows);
}

/* An `apply` that renews the blob before it is moved shows in its time. One that comes later stores it again. */
static bool remove_unless_renewed(const char *path, int64_t held_since_ns)
{
    g_autofree char *aside = g_strconcat(path, "~", NULL);

    if (g_rename(path, aside) != 0)
        return false;
    if (blob_time_ns(aside) < held_since_ns)
        return g_unlink(aside) == 0;
    g_rename(aside, path);
    return false;
}

static void sweep_blobs(HomeSweep *sweep, const char *folder)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    int64_t kept_since_ns = sweep->held_since_ns - (sweep->options.is_thorough ? 0 : UNUSED_NS);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);

        if (g_hash_table_contains(sweep->needed, name) || (folder != sweep->blobs && names_needed_rows(sweep, path)))
            continue;

        int64_t bytes = file_size(path);
        if (g_file_test(path, G_FILE_TEST_IS_DIR))
            sweep_blobs(sweep, path);
        else if (blob_time_ns(path) >= kept_since_ns)
            sweep->result->is_put_off = sweep->options.is_thorough;
        else if (bytes >= 0 && (sweep->options.dry_run || remove_unless_renewed(path, kept_since_ns)))
            sweep->result->bytes += bytes;
    }
}

/* A folder with a later id is that of a job which has been applied since the sweep began. */
static GPtrArray *find_folders_of_gone_jobs(const HomeSweep *sweep)
{
    g_autofree char *top = g_build_filename(sweep->home, "jobs", NULL);
    g_autoptr(GDir) listing = g_dir_open(top, 0, NULL);
    GPtrArray *folders = g_ptr_array_new_with_free_func(g_free);
    int64_t id;

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        if (parse_count(name, sweep->last_job_id, &id) && !g_hash_table_contains(sweep->jobs, GSIZE_TO_POINTER(id)))
            g_ptr_array_add(folders, g_build_filename(top, name, NULL));
    return folders;
}

static int64_t tree_bytes(const char *path)
{
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    int64_t bytes = listing ? 0 : MAX(file_size(path), 0);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *inner = g_build_filename(path, name, NULL);

        bytes += tree_bytes(inner);
    }
    return bytes;
}

bool home_sweep_run(HomeSweep *taken, SweepResult *result, GError **error)
{
    g_autoptr(HomeSweep) sweep = taken;
    g_autoptr(GPtrArray) gone = find_folders_of_gone_jobs(sweep);
    g_autoptr(GError) no_room = NULL;

    *result = (SweepResult){0};
    sweep->result = result;
    /* The folders go last, so they tell the next controller of a `delete` that this one did not finish. */
    sweep->options.is_thorough |= gone->len > 0;

    bool knows_needs = note_blobs(sweep, sweep->listed, error);
    if (knows_needs)
        store_list(sweep, &no_room);
    knows_needs = knows_needs && note_blobs(sweep, sweep->other_plans, error);
    if (knows_needs)
        sweep_blobs(sweep, sweep->blobs);

    bool is_done = knows_needs;
    FOR_EACH (char, folder, gone) {
        result->bytes += tree_bytes(folder);
        is_done &= sweep->options.dry_run || remove_tree(folder, is_done ? error : NULL);
    }
    /* On a full disk the list cannot be stored, and the rest matters all the more. */
    if (is_done && no_room)
        g_propagate_error(error, g_error_copy(no_room));
    return is_done && !no_room;
}
