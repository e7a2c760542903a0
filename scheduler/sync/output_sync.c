#include "scheduler/sync/output_sync.h"

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"

enum {
    FILES_AT_ONCE = 16
};

/* A node goes round the first three states for each delta, and then down the rest. */
typedef enum {
    OUTPUT_IDLE,
    OUTPUT_FETCHING_DELTA,
    OUTPUT_MERGING_DELTA,

    OUTPUT_ANNOUNCED,  /* Its last changes wait until every node has announced its own. */
    OUTPUT_RECLAIMING, /* A task finds out which of its earlier files must come again. */
    OUTPUT_FETCHING,
    OUTPUT_FETCHED,
    OUTPUT_MERGED, /* The merge has been asked for. */
    OUTPUT_LOST,
} OutputState;

typedef struct {
    int index;
    const Member *member;
    NodeSync *sync;
    OutputState state;
    bool is_shared;

    int64_t delta;   /* This is the number of the delta in hand, or 0. */
    json_t *files;   /* These are the delta's changes, or the last changes. */
    json_t *missing; /* Those of them that have yet to come. */
    char *refusal;   /* This says why the node could not list its last changes. */
    GError *last_error;
    GError *gang_error; /* The gang ended with this after its ranks had started, so its journal may be incomplete. */

    int64_t awaited_delta; /* The node last said that it awaits the release of this one. */
    int64_t released_delta;
    bool was_delivered;
} NodeOutput;

struct OutputSync {
    Outbox *outbox;
    const Job *job;
    GPtrArray *nodes;
    GError *merge_error;
};

static void node_output_free(void *pointer)
{
    g_autofree NodeOutput *node = pointer;

    json_decref(node->files);
    json_decref(node->missing);
    g_free(node->refusal);
    g_clear_error(&node->last_error);
    g_clear_error(&node->gang_error);
}

OutputSync *output_sync_new(Outbox *outbox, const Job *job, const GPtrArray *nodes)
{
    OutputSync outputs = {outbox, job, g_ptr_array_new_with_free_func(node_output_free)};

    for (guint i = 0; i < nodes->len; i++)
        g_ptr_array_add(outputs.nodes,
                        g_memdup2(&(NodeOutput){(int)i, job->members->pdata[i], nodes->pdata[i]}, sizeof(NodeOutput)));
    return g_memdup2(&outputs, sizeof outputs);
}

void output_sync_free(OutputSync *outputs)
{
    g_ptr_array_unref(outputs->nodes);
    g_clear_error(&outputs->merge_error);
    g_free(outputs);
}

static bool is_lost(const NodeOutput *node)
{
    return node->member->state == GANG_MISSING;
}

/* This folder on the node holds the files in hand. */
static char *source_name(const NodeOutput *node)
{
    return node->delta ? g_strdup_printf(OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT, node->delta) : g_strdup("output");
}

static char *staged_name(const NodeOutput *node)
{
    g_autofree char *source = source_name(node);

    return g_strconcat(source, "-from-", node->member->node, NULL);
}

static void hold_files(NodeOutput *node, json_t *files, OutputState state)
{
    json_decref(node->files);
    json_decref(node->missing);
    node->files = json_incref(files);
    node->missing = json_copy(files);
    node->state = state;
}

static FetchState fetch_missing(NodeOutput *node, GError **error)
{
    g_autofree char *source = source_name(node), *staged = staged_name(node);
    const char *name;
    json_t *entry;
    void *next;
    int pending = 0;

    json_object_foreach_safe (node->missing, next, name, entry) {
        g_autofree char *there = g_build_filename(source, name, NULL), *here = g_build_filename(staged, name, NULL);
        int64_t bytes = file_entry(entry).bytes;

        if (!path_stays_inside(name)) {
            fail(error, SPIN_ERROR_DAMAGED, "%s is not inside the output folder", name);
            return FETCH_FAILED;
        }

        FetchState state = bytes == UNSET ? FETCH_DONE : node_sync_fetch(node->sync, there, here, bytes, error);
        if (state == FETCH_DONE)
            json_object_del(node->missing, name);
        else if (state == FETCH_FAILED || ++pending == FILES_AT_ONCE)
            return state;
    }
    return pending ? FETCH_PENDING : FETCH_DONE;
}

static void merge(OutputSync *outputs, NodeOutput *node, OutputState state)
{
    node->state = state;
    outbox_run(outputs->outbox, (SyncTask){SYNC_TASK_MERGE, .node = node->index, .files = json_incref(node->files),
                                           .staged = staged_name(node), .delta = node->delta});
}

/* Deltas. */

static void warn_of_delta(OutputSync *outputs, const NodeOutput *node, const char *cause)
{
    outbox_warn(outputs->outbox, "what it writes on node %s is not coming home as it runs: %s", node->member->node,
                cause);
}

static void drop_delta(OutputSync *outputs, NodeOutput *node)
{
    if (!node->delta)
        return;

    g_autofree char *source = source_name(node);
    node_sync_forget_folder(node->sync, source);
    outbox_run(outputs->outbox, (SyncTask){SYNC_TASK_REMOVE, .staged = staged_name(node)});
    hold_files(node, NULL, OUTPUT_IDLE);
    node->delta = 0;
}

static void send_release(OutputSync *outputs, const NodeOutput *node)
{
    ReleaseRequest release = {outputs->job->id, outputs->job->attempt, NULL, node->released_delta, node->was_delivered};

    outbox_add(outputs->outbox,
               (SyncCommand){SYNC_SEND, .node = node->index, .message = {TO_AGENT_RELEASE, .release = release}});
}

static void end_delta(OutputSync *outputs, NodeOutput *node, const GError *error)
{
    if (error && !is_lost(node))
        warn_of_delta(outputs, node, error->message);
    node->released_delta = node->delta;
    node->was_delivered = !error;
    send_release(outputs, node);
    drop_delta(outputs, node);
}

static bool advance_delta(OutputSync *outputs, NodeOutput *node)
{
    g_autoptr(GError) error = NULL;

    /* After a restart, the journal's last delta may be long delivered. */
    if (node->state != OUTPUT_FETCHING_DELTA || node->awaited_delta != node->delta)
        return false;

    FetchState state = fetch_missing(node, &error);
    if (state == FETCH_DONE)
        merge(outputs, node, OUTPUT_MERGING_DELTA);
    else if (state == FETCH_FAILED)
        end_delta(outputs, node, error);
    return state == FETCH_PENDING;
}

/* Events. */

static bool has_run(const Job *job, const NodeOutput *node)
{
    FOR_EACH (Rank, rank, job->ranks)
        if (rank->member == node->member && (rank->pid != UNSET || rank->finished))
            return true;
    return false;
}

void output_sync_take_report(OutputSync *outputs, int index, const GangReport *report)
{
    NodeOutput *node = outputs->nodes->pdata[index];

    if (report->shared && !node->is_shared && outputs->nodes->len > 1)
        outbox_run(outputs->outbox, (SyncTask){SYNC_TASK_ANNOUNCE, .node = index});
    node->is_shared |= report->shared;
    node->awaited_delta = report->delta;
    if (report->state == GANG_ENDED && report->error && !node->gang_error && has_run(outputs->job, node))
        fail(&node->gang_error, SPIN_ERROR_SYSTEM, "%s", report->error);
    /* The release may have been lost with a connection. */
    if (report->delta && report->delta == node->released_delta)
        send_release(outputs, node);
}

static void announce(OutputSync *outputs, NodeOutput *node, json_t *files, OutputState state)
{
    hold_files(node, files, state);
    if (files)
        outbox_run(outputs->outbox, (SyncTask){SYNC_TASK_ANNOUNCE, .node = node->index, .files = json_incref(files)});
}

void output_sync_take_delta(OutputSync *outputs, int index, const OutputChanges *delta)
{
    NodeOutput *node = outputs->nodes->pdata[index];

    if (node->state >= OUTPUT_ANNOUNCED)
        return;
    drop_delta(outputs, node);
    if (delta->error || delta->number <= 0) {
        warn_of_delta(outputs, node, delta->error ?: "its journal has a delta without a number");
        return;
    }
    node->delta = delta->number;
    announce(outputs, node, delta->files, OUTPUT_FETCHING_DELTA);
}

void output_sync_take_last_changes(OutputSync *outputs, int index, const OutputChanges *changes)
{
    NodeOutput *node = outputs->nodes->pdata[index];

    if (node->state >= OUTPUT_ANNOUNCED)
        return;
    drop_delta(outputs, node);
    node->refusal = g_strdup(changes->error);
    announce(outputs, node, changes->files, changes->error ? OUTPUT_LOST : OUTPUT_ANNOUNCED);
}

void output_sync_take_task_end(OutputSync *outputs, const SyncTask *task, const GError *error)
{
    NodeOutput *node = outputs->nodes->pdata[task->node];

    if (task->kind == SYNC_TASK_RECLAIM)
        hold_files(node, task->files, OUTPUT_FETCHING);
    else if (task->kind == SYNC_TASK_MERGE && task->delta && task->delta == node->delta)
        end_delta(outputs, node, error);
    else if (task->kind == SYNC_TASK_MERGE && !task->delta && error && !outputs->merge_error)
        outputs->merge_error = g_error_copy(error);
}

/* The last changes. */

static bool advance_last_changes(OutputSync *outputs, NodeOutput *node)
{
    if (node->state == OUTPUT_ANNOUNCED) {
        node->state = OUTPUT_RECLAIMING;
        outbox_run(outputs->outbox,
                   (SyncTask){SYNC_TASK_RECLAIM, .node = node->index, .files = json_copy(node->files)});
    } else if (node->state == OUTPUT_FETCHING) {
        static const OutputState after[] = {
            [FETCH_DONE] = OUTPUT_FETCHED, [FETCH_PENDING] = OUTPUT_FETCHING, [FETCH_FAILED] = OUTPUT_LOST};

        node->state = after[fetch_missing(node, &node->last_error)];
    }
    return node->state == OUTPUT_RECLAIMING || node->state == OUTPUT_FETCHING;
}

bool output_sync_advance(OutputSync *outputs, bool is_all_announced)
{
    bool waits = false;

    /* Who wins a clash is known only once every lower rank's node has said whether it sees output_dir. */
    FOR_EACH (NodeOutput, node, outputs->nodes) {
        if (!node_sync_has_reported(node->sync) && !is_lost(node))
            break;
        waits |= advance_delta(outputs, node);
    }
    if (waits || !is_all_announced)
        return true;
    FOR_EACH (NodeOutput, node, outputs->nodes)
        waits |= advance_last_changes(outputs, node);
    FOR_EACH (NodeOutput, node, outputs->nodes)
        if (!waits && node->state == OUTPUT_FETCHED)
            merge(outputs, node, OUTPUT_MERGED);
    return waits;
}

/* Without its whole journal, nobody knows what a node has written. */
static const GError *unknown_output(const NodeOutput *node)
{
    return node->is_shared || node->state >= OUTPUT_ANNOUNCED ? NULL : node_sync_journal_error(node->sync) ?: node->gang_error;
}

/* A lost node's output is expected only if the ranks have finished, since otherwise they run again. */
static bool check_is_home(const NodeOutput *node, bool finished, GError **error)
{
    const GError *cause = node->last_error ?: unknown_output(node);

    if (node->refusal)
        return fail(error, SPIN_ERROR_INPUT, "what it wrote on node %s cannot come home: %s", node->member->node,
                    node->refusal);
    if ((finished && !node_sync_has_ended(node->sync)) || (cause && (finished || !is_lost(node))))
        return fail(error, SPIN_ERROR_SYSTEM, "%s%swhat it wrote on node %s did not come home",
                    cause ? cause->message : "", cause ? "; " : "", node->member->node);
    return true;
}

static bool has_copy_to_keep(const OutputSync *outputs, const NodeOutput *node)
{
    if (is_lost(node) || (node->state == OUTPUT_MERGED && !outputs->merge_error))
        return false;
    return unknown_output(node) || (node->state >= OUTPUT_ANNOUNCED && json_object_size(node->files));
}

bool output_sync_finish(OutputSync *outputs, GError **shortfall)
{
    const Job *job = outputs->job;
    g_autoptr(GError) error = outputs->merge_error ? g_error_copy(outputs->merge_error) : NULL;
    g_autofree char *key = gang_key(job->id, job->attempt);

    FOR_EACH (NodeOutput, node, outputs->nodes)
        if (!error)
            check_is_home(node, job_all_ranks_finished(job), &error);
    if (!error)
        return true;
    FOR_EACH (NodeOutput, node, outputs->nodes)
        if (has_copy_to_keep(outputs, node) && !node_sync_is_reachable(node->sync))
            return false;
    FOR_EACH (NodeOutput, node, outputs->nodes) {
        if (!has_copy_to_keep(outputs, node))
            continue;
        outbox_add(outputs->outbox, (SyncCommand){SYNC_SEND, .node = node->index,
                                                  .message = {TO_AGENT_KEEP, .keep = {job->id, job->attempt}}});

        /* It is not tried again: another attempt would start from older output, as if this one had written nothing. */
        g_autoptr(GError) cause = g_steal_pointer(&error);
        fail(&error, SPIN_ERROR_INPUT, "%s; node %s keeps its copy as output-of-%s under its work_dir", cause->message,
             node->member->node, key);
    }
    g_propagate_error(shortfall, g_steal_pointer(&error));
    return true;
}
