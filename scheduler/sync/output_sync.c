#include "scheduler/sync/output_sync.h"

#include "scheduler/sync/output_staging.h"
#include "syncset/base/file_set.h"
#include "syncset/base/files.h"

enum {
    FILES_AT_ONCE = 64
};

/* A node goes round the first three states for each delta. Its last changes end in one of the other two. */
typedef enum {
    OUTPUT_IDLE,
    OUTPUT_FETCHING,
    OUTPUT_MERGING, /* If the merge wants more files, they are fetched and it runs again. */
    OUTPUT_HOME,
    OUTPUT_LOST,
} OutputState;

typedef struct {
    int index;
    const Member *member;
    NodeSync *sync;
    OutputState state;
    bool is_shared;
    bool is_silent; /* It sees output_dir, and has announced nothing. */

    int64_t delta;   /* This is the number of the delta in hand. That of the last changes is 0. */
    bool has_last;   /* It has announced its last changes. */
    bool is_retried; /* They get a second try, since the user may have removed the staging folder under them. */
    bool is_staged;  /* Its folder in the staging folder has been asked for. */
    json_t *files;   /* This is the delta's file set. */
    json_t *missing; /* These files have yet to come. */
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
};

static void node_output_free(void *pointer)
{
    g_autofree NodeOutput *node = pointer;

    json_decref(node->files);
    json_decref(node->missing);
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
    g_free(outputs);
}

static bool is_lost(const NodeOutput *node)
{
    return node->member->state == GANG_MISSING;
}

/* Deltas. */

/* This folder on the node holds the delta in hand. */
static char *source_name(const NodeOutput *node)
{
    return node->delta || delta_is_listed(node->files)
               ? g_strdup_printf(OUTPUT_DELTA_FOLDER "%" G_GINT64_FORMAT, node->delta)
               : g_strdup("output");
}

/* Files that are named by their checksums share a folder, so that the last changes go on where a delta was cut off. */
static char *staged_name(const NodeOutput *node)
{
    g_autofree char *source = delta_is_listed(node->files) ? g_strdup("files") : source_name(node);

    return g_strconcat(source, "-from-", node->member->node, NULL);
}

static void start_fetching(NodeOutput *node, json_t *files)
{
    g_autofree char *source = source_name(node);

    node_sync_forget_folder(node->sync, source);
    json_decref(node->missing);
    node->missing = json_copy(files);
    node->state = files ? OUTPUT_FETCHING : OUTPUT_IDLE;
}

static FetchState fetch_missing(NodeOutput *node, GError **error)
{
    g_autofree char *source = source_name(node), *staged = staged_name(node);
    const char *name;
    json_t *entry;
    void *next;
    int pending = 0;

    json_object_foreach_safe (node->missing, next, name, entry) {
        FileEntry file = file_entry(entry);
        g_autofree char *there = g_build_filename(source, name, NULL),
                        *here = g_build_filename(staged, file.checksum ?: name, NULL);

        if (!path_stays_inside(file.checksum ?: name)) {
            fail(error, SPIN_ERROR_DAMAGED, "%s is not inside the output folder", name);
            return FETCH_FAILED;
        }

        FetchState state =
            file.bytes == UNSET ? FETCH_DONE : node_sync_fetch(node->sync, there, here, file.bytes, error);
        if (state == FETCH_DONE)
            json_object_del(node->missing, name);
        else if (state == FETCH_FAILED || ++pending == FILES_AT_ONCE)
            return state;
    }
    return pending ? FETCH_PENDING : FETCH_DONE;
}

static void merge(OutputSync *outputs, NodeOutput *node)
{
    MergeRequest request = {node->index, .is_last = node->has_last, .refills = !node->is_retried,
                            .shares = node->is_shared};

    FOR_EACH (NodeOutput, other, outputs->nodes) {
        request.lower_shares |= other->is_shared && other->index < node->index;
        request.higher_shares |= other->is_shared && other->index > node->index;
    }
    node->state = OUTPUT_MERGING;
    outbox_run(outputs->outbox,
               (SyncTask){SYNC_TASK_MERGE, .node = node->index, .merge = request, .files = json_incref(node->files),
                          .staged = staged_name(node), .delta = node->delta});
}

static void warn_of_delta(OutputSync *outputs, const NodeOutput *node, const char *cause)
{
    outbox_warn(outputs->outbox, "what it writes on node %s is not coming home as it runs: %s", node->member->node,
                cause);
}

static void send_release(OutputSync *outputs, const NodeOutput *node)
{
    ReleaseRequest release = {outputs->job->id, outputs->job->attempt, NULL, node->released_delta, node->was_delivered};

    outbox_add(outputs->outbox,
               (SyncCommand){SYNC_SEND, .node = node->index, .message = {TO_AGENT_RELEASE, .release = release}});
}

static void end_delta(OutputSync *outputs, NodeOutput *node, const GError *error)
{
    bool is_retried = node->has_last && error && !node->is_retried && !is_lost(node);

    start_fetching(node, is_retried ? node->files : NULL);
    outbox_run(outputs->outbox, (SyncTask){SYNC_TASK_REMOVE, .staged = staged_name(node)});
    node->is_staged = false;
    if (is_retried) {
        node->is_retried = true;
    } else if (node->has_last) {
        node->state = error ? OUTPUT_LOST : OUTPUT_HOME;
        node->last_error = error ? g_error_copy(error) : NULL;
    } else {
        /* A file that is read in place may have changed meanwhile, which the next delta mends. */
        if (error && !is_lost(node) && !(error->code == SPIN_ERROR_DAMAGED && node->was_delivered))
            warn_of_delta(outputs, node, error->message);
        node->released_delta = node->delta;
        node->was_delivered = !error;
        send_release(outputs, node);
    }
}

/* Returns whether it waits for a fetch or a merge. */
static bool advance(OutputSync *outputs, NodeOutput *node)
{
    /* After a restart, the journal's last delta may be long delivered. */
    bool is_due = node->has_last || node->awaited_delta == node->delta;

    while (is_due && node->state == OUTPUT_FETCHING) {
        g_autoptr(GError) error = NULL;

        if (!node->is_staged)
            outbox_run(outputs->outbox, (SyncTask){SYNC_TASK_STAGE, .staged = staged_name(node)});
        node->is_staged = true;

        FetchState state = fetch_missing(node, &error);
        if (state == FETCH_PENDING)
            return true;
        if (state == FETCH_DONE)
            merge(outputs, node);
        else
            end_delta(outputs, node, error);
    }
    return node->state == OUTPUT_MERGING;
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

    node->is_shared |= report->shared;
    node->is_silent = report->shared && !report->has_output;
    node->awaited_delta = report->delta;
    if (report->state == GANG_ENDED && report->error && !node->gang_error && has_run(outputs->job, node))
        fail(&node->gang_error, SPIN_ERROR_SYSTEM, "%s", report->error);
    /* The release may have been lost with a connection. */
    if (report->delta && report->delta == node->released_delta)
        send_release(outputs, node);
}

static void hold_delta(NodeOutput *node, int64_t number, json_t *files)
{
    start_fetching(node, NULL);
    json_decref(node->files);
    node->files = json_incref(files);
    node->delta = number;
    node->is_staged = false;
    start_fetching(node, files);
}

void output_sync_take_delta(OutputSync *outputs, int index, const OutputChanges *delta)
{
    NodeOutput *node = outputs->nodes->pdata[index];

    if (node->has_last)
        return;
    if (delta->error || delta->number <= 0)
        warn_of_delta(outputs, node, delta->error ?: "its journal has a delta without a number");
    else
        hold_delta(node, delta->number, delta->files);
}

void output_sync_take_last_changes(OutputSync *outputs, int index, const OutputChanges *changes)
{
    NodeOutput *node = outputs->nodes->pdata[index];

    if (node->has_last)
        return;
    node->has_last = true;
    hold_delta(node, 0, changes->files);
    if (changes->error)
        fail(&node->last_error, SPIN_ERROR_INPUT, "%s", changes->error);
    if (changes->error || !json_object_size(changes->files))
        node->state = changes->error ? OUTPUT_LOST : OUTPUT_HOME;
}

void output_sync_take_task_end(OutputSync *outputs, const SyncTask *task, const GError *error)
{
    NodeOutput *node = outputs->nodes->pdata[task->node];

    if (task->kind != SYNC_TASK_MERGE || task->delta != node->delta || node->state != OUTPUT_MERGING)
        return;
    if (task->wanted && !error)
        start_fetching(node, task->wanted);
    else
        end_delta(outputs, node, error);
}

bool output_sync_advance(OutputSync *outputs, bool is_all_announced)
{
    bool waits = !is_all_announced;

    FOR_EACH (NodeOutput, node, outputs->nodes) {
        /* Who wins a clash is known only once every lower rank's node has said whether it sees output_dir. */
        if (!node_sync_has_reported(node->sync) && !is_lost(node))
            return true;
        if (!node->has_last || !waits)
            waits |= advance(outputs, node);
    }
    return waits;
}

/* The end. */

/* Without its whole journal, nobody knows what a node has written. */
static const GError *why_not_home(const NodeOutput *node)
{
    return node->has_last || node->is_silent ? node->last_error : node_sync_journal_error(node->sync) ?: node->gang_error;
}

void output_sync_finish(OutputSync *outputs, GError **shortfall)
{
    bool finished = job_all_ranks_finished(outputs->job);

    FOR_EACH (NodeOutput, node, outputs->nodes) {
        const GError *cause = why_not_home(node);
        bool keeps = cause && !is_lost(node);

        if (keeps)
            outbox_add(outputs->outbox, (SyncCommand){SYNC_KEEP, .node = node->index});
        /* A lost node's output is expected only if the ranks have finished, since otherwise they run again. */
        if (*shortfall || !(keeps || (finished && (cause || !node_sync_has_ended(node->sync)))))
            continue;
        /* With a copy left it is not tried again: another attempt would start as if this one had written nothing. */
        fail(shortfall, keeps ? SPIN_ERROR_INPUT : SPIN_ERROR_SYSTEM,
             "%s%swhat it wrote on node %s did not come home%s", cause ? cause->message : "", cause ? "; " : "",
             node->member->node, keeps ? ", and stays there until it can be put in superseded/" : "");
    }
}
