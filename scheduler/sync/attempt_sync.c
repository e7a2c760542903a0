#include "scheduler/sync/attempt_sync.h"

#include "scheduler/sync/output_sync.h"

typedef enum {
    STATE_NONE,
    STATE_OPENING,          /* Only logs are fetched, until it is known whether output_dir is the attempt's. */
    STATE_OPENING_TO_CLOSE, /* The same, but the ranks are gone already. */
    STATE_SYNCING,
    STATE_DRAINING, /* The ranks are gone, and the rest of their files are coming home. */
    STATE_EXPORTING,
    STATE_CLOSED,
    N_STATES,
} SyncState;

typedef enum {
    ON_OPENED,
    ON_CLOSE,
    ON_EXPORT,
    ON_FINISHED,
    N_TRIGGERS,
} Trigger;

/* A trigger that is not listed for a state leaves it as it is. */
static const SyncState transitions[N_STATES][N_TRIGGERS] = {
    [STATE_OPENING] = {[ON_OPENED] = STATE_SYNCING, [ON_CLOSE] = STATE_OPENING_TO_CLOSE},
    [STATE_OPENING_TO_CLOSE] = {[ON_OPENED] = STATE_DRAINING},
    [STATE_SYNCING] = {[ON_CLOSE] = STATE_DRAINING},
    [STATE_DRAINING] = {[ON_EXPORT] = STATE_EXPORTING, [ON_FINISHED] = STATE_CLOSED},
    [STATE_EXPORTING] = {[ON_FINISHED] = STATE_CLOSED},
};

struct AttemptSync {
    const Job *job;
    SyncState state;
    Outbox outbox;
    GPtrArray *nodes;    /* There is a NodeSync for each of the job's members. */
    OutputSync *outputs; /* Only a command has this. */

    /* Only the engine has a queue, and only while output_dir is the attempt's to write in. */
    CommitQueue *queue;
    CommitTask *fetching; /* This commit waits for its spooled files. */
    GError *last_error;   /* This is the last reason why a result did not come home. */
};

static void fire(AttemptSync *sync, Trigger trigger)
{
    sync->state = transitions[sync->state][trigger] ?: sync->state;
}

static void make_queue(AttemptSync *sync, int64_t latest_step, int64_t resume_step)
{
    if (job_is_engine(sync->job))
        sync->queue = commit_queue_new(&sync->job->now.spec->train->args, latest_step, resume_step);
}

AttemptSync *attempt_sync_new(const Job *job)
{
    AttemptSync *sync = g_new(AttemptSync, 1);

    *sync = (AttemptSync){job, STATE_OPENING, .nodes = g_ptr_array_new_with_free_func((GDestroyNotify)node_sync_free)};
    for (guint i = 0; i < job->members->len; i++)
        g_ptr_array_add(sync->nodes, node_sync_new(&sync->outbox, job, (int)i));
    if (!job_is_engine(job))
        sync->outputs = output_sync_new(&sync->outbox, job, sync->nodes);
    if (job->stage != STAGE_OPENING)
        make_queue(sync, job->checkpoint_step, job->resumed_from_step);
    outbox_run(&sync->outbox, (SyncTask){job->stage == STAGE_OPENING ? SYNC_TASK_OPEN : SYNC_TASK_REOPEN});
    return sync;
}

void attempt_sync_free(AttemptSync *sync)
{
    g_queue_clear_full(&sync->outbox.commands, (GDestroyNotify)sync_command_free);
    g_clear_pointer(&sync->outputs, output_sync_free);
    g_clear_pointer(&sync->queue, commit_queue_free);
    g_clear_pointer(&sync->fetching, commit_task_free);
    g_clear_error(&sync->last_error);
    g_ptr_array_unref(sync->nodes);
    g_free(sync);
}

static void note_error(AttemptSync *sync, const GError *error)
{
    g_clear_error(&sync->last_error);
    sync->last_error = g_error_copy(error);
}

/* Checkpoints. */

static void release_spools(AttemptSync *sync, const StagedSave *save)
{
    g_autofree char *spool = g_build_filename("spool", save->folder, NULL);

    for (guint i = 0; i < sync->nodes->len; i++) {
        ReleaseRequest release = {sync->job->id, sync->job->attempt, g_strdup(save->folder)};

        node_sync_forget_folder(sync->nodes->pdata[i], spool);
        outbox_add(&sync->outbox,
                   (SyncCommand){SYNC_SEND, .node = (int)i, .message = {TO_AGENT_RELEASE, .release = release}});
    }
}

static FetchState fetch_spooled(AttemptSync *sync, const StagedSave *save, GError **error)
{
    FetchState worst = FETCH_DONE;

    FOR_EACH (SpooledFile, file, save->spooled) {
        g_autofree char *staged = g_build_filename(save->folder, file->name, NULL);
        g_autofree char *name = g_build_filename("spool", staged, NULL);
        FetchState state = node_sync_fetch(sync->nodes->pdata[file->source], name, staged, file->bytes, error);

        worst = MAX(worst, state);
        if (worst == FETCH_FAILED)
            break;
    }
    return worst;
}

static void advance_queue(AttemptSync *sync)
{
    g_autoptr(GError) error = NULL;

    for (CommitTask *task; (task = commit_queue_next(sync->queue));) {
        if (task->kind == TASK_DISCARD_SAVE)
            release_spools(sync, task->save);
        if (task->kind == TASK_COMMIT_SAVE)
            sync->fetching = task;
        else
            outbox_run(&sync->outbox, (SyncTask){SYNC_TASK_COMMIT, task});
    }
    if (!sync->fetching || fetch_spooled(sync, sync->fetching->save, &error) == FETCH_PENDING)
        return;
    /* It runs even without its files, since an earlier controller may have committed it and released them. */
    sync->fetching->why_lost = error ? g_strdup(error->message) : NULL;
    outbox_run(&sync->outbox, (SyncTask){SYNC_TASK_COMMIT, g_steal_pointer(&sync->fetching)});
}

static void take_commit_end(AttemptSync *sync, CommitTask *task, const GError *error)
{
    if (task->is_committed)
        outbox_add(&sync->outbox, (SyncCommand){SYNC_COMMITTED, .step = task->save->step});
    else if (task->kind == TASK_COMMIT_SAVE && error)
        note_error(sync, error);
    if (error)
        outbox_warn(&sync->outbox, "%s", error->message);
    commit_queue_end(sync->queue, task);
}

/* Opening and closing. */

static void take_open_end(AttemptSync *sync, const SyncTask *task, const GError *error)
{
    for (guint i = 0; task->notes && i < task->notes->len; i++)
        outbox_warn(&sync->outbox, "%s", (char *)task->notes->pdata[i]);
    if (error) {
        outbox_add(&sync->outbox, (SyncCommand){SYNC_FAILED, .error = g_error_copy(error)});
    } else {
        make_queue(sync, task->opening.latest_step, task->opening.resume_step);
        outbox_add(&sync->outbox, (SyncCommand){SYNC_OPENED, .opening = task->opening});
    }
    fire(sync, ON_OPENED);
}

static void take_reopen_end(AttemptSync *sync, const GError *error)
{
    bool has_members = false;

    FOR_EACH (Member, member, sync->job->members)
        has_members |= member->state != GANG_MISSING;
    if (error) {
        note_error(sync, error);
        g_clear_pointer(&sync->queue, commit_queue_free);
    }
    /* An attempt that was stopped before it had opened the folder has nothing there to miss. */
    if (error && has_members)
        outbox_add(&sync->outbox, (SyncCommand){SYNC_FAILED, .error = g_error_copy(error)});
    fire(sync, ON_OPENED);
}

/* Takes `shortfall`. */
static void close_attempt(AttemptSync *sync, GError *shortfall)
{
    if (shortfall && sync->last_error)
        g_prefix_error(&shortfall, "%s; ", sync->last_error->message);
    outbox_add(&sync->outbox, (SyncCommand){SYNC_CLOSED, .error = shortfall});
    fire(sync, ON_FINISHED);
}

static void finish(AttemptSync *sync)
{
    GError *shortfall = NULL;

    if (sync->outputs) {
        if (output_sync_finish(sync->outputs, &shortfall))
            close_attempt(sync, shortfall);
    } else if (!job_all_ranks_finished(sync->job)) {
        close_attempt(sync, NULL);
    } else if (!sync->queue) {
        close_attempt(sync, g_error_new(SPIN_ERROR, SPIN_ERROR_SYSTEM, "the results were not taken"));
    } else {
        outbox_run(&sync->outbox, (SyncTask){SYNC_TASK_EXPORT});
        fire(sync, ON_EXPORT);
    }
}

/* Events. */

static void take_task_end(AttemptSync *sync, SyncTask *task, const GError *error)
{
    sync->outbox.open_tasks--;
    if (task->kind == SYNC_TASK_OPEN)
        take_open_end(sync, task, error);
    else if (task->kind == SYNC_TASK_REOPEN)
        take_reopen_end(sync, error);
    else if (task->kind == SYNC_TASK_COMMIT)
        take_commit_end(sync, task->commit, error);
    else if (task->kind == SYNC_TASK_EXPORT)
        close_attempt(sync, error ? g_error_copy(error) : NULL);
    else
        output_sync_take_task_end(sync->outputs, task, error);
}

static void take_entry(AttemptSync *sync, int node, const JournalEntry *entry)
{
    if (entry->type == JOURNAL_METRIC && sync->queue)
        commit_queue_add_metric(sync->queue, &entry->metric);
    else if (entry->type == JOURNAL_SAVED && sync->queue)
        commit_queue_add_part(sync->queue, &entry->saved, node);
    else if (entry->type == JOURNAL_DELTA && sync->outputs)
        output_sync_take_delta(sync->outputs, node, &entry->delta);
    else if (entry->type == JOURNAL_OUTPUTS && sync->outputs)
        output_sync_take_last_changes(sync->outputs, node, &entry->outputs);
}

static void take_report(AttemptSync *sync, int node, const GangReport *report)
{
    if (((Member *)sync->job->members->pdata[node])->state == GANG_MISSING)
        return;
    node_sync_take_report(sync->nodes->pdata[node], report);
    if (sync->outputs)
        output_sync_take_report(sync->outputs, node, report);
}

static void take_event(AttemptSync *sync, const SyncEvent *event)
{
    NodeSync *node = sync->nodes->pdata[event->node];

    switch (event->kind) {
    case SYNC_CLOSE:
        fire(sync, ON_CLOSE);
        break;
    case SYNC_REPORTED:
        take_report(sync, event->node, event->report);
        break;
    case SYNC_DISCONNECTED:
        node_sync_take_disconnection(node);
        break;
    case SYNC_JOURNAL:
        for (guint i = 0; i < event->n_entries; i++)
            take_entry(sync, event->node, &event->entries[i]);
        if (event->error)
            node_sync_take_journal_error(node, event->error);
        break;
    case SYNC_FETCHED:
        node_sync_take_fetch_end(node, event->name, event->error);
        break;
    case SYNC_TASK_ENDED:
        take_task_end(sync, event->task, event->error);
        break;
    }
}

/* Asks for whatever the attempt lacks and can be had, whichever event came last. */
static void advance(AttemptSync *sync)
{
    bool is_all_announced = sync->state == STATE_DRAINING;

    FOR_EACH (NodeSync, node, sync->nodes)
        is_all_announced &= !node_sync_follow_logs(node);
    if (sync->state < STATE_SYNCING)
        return;
    if (sync->queue)
        advance_queue(sync);

    bool waits = sync->outputs ? output_sync_advance(sync->outputs, is_all_announced) : sync->fetching != NULL;
    if (is_all_announced && !waits && sync->outbox.open_tasks == 0)
        finish(sync);
}

void attempt_sync_handle(AttemptSync *sync, const SyncEvent *event)
{
    if (sync->state != STATE_CLOSED)
        take_event(sync, event);
    if (sync->state < STATE_EXPORTING)
        advance(sync);
}

SyncCommand *attempt_sync_take_command(AttemptSync *sync)
{
    return g_queue_pop_head(&sync->outbox.commands);
}
