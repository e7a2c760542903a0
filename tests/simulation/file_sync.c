/* Stands in for scheduler/sync/file_sync.c around the real AttemptSync: it runs tasks and fetches, slowly. */
#include "syncset/base/file_set.h"
#include "tests/simulation/world.h"

struct Attempt {
    Run *run;
    Slot *slot;
    AttemptSync *sync;
    Machine *machines[MOST_MACHINES]; /* These are in the order of the job's members. */
    int n_machines;
    size_t journal_read[MOST_MACHINES];
    json_t **journals; /* These are the run's copies, but a leftover has its own. */
    json_t *own_journals[MOST_MACHINES];
    int64_t metrics_offset, retry_at_ms;
    bool is_open, is_closed;

    GQueue tasks;
    bool has_run_task; /* The first has run, and its answer is on its way. */
    GError *task_error;
    GPtrArray *fetches; /* These are SyncCommands. */
};

static Job *job_of(World *world, const Attempt *attempt)
{
    return cluster_attempt(world->cluster, attempt->run->job, attempt->run->attempt);
}

static void send_to(World *world, Machine *machine, const ToAgent *message)
{
    if (machine->linked)
        network_tell_agent(world, machine, message);
}

static void send_want(World *world, Machine *machine, Want want)
{
    trace(world, "%s is told to %s %" G_GINT64_FORMAT ".%" G_GINT64_FORMAT, machine->name,
          desired_state_names[want.desired], want.job, want.attempt);
    send_to(world, machine, &(ToAgent){TO_AGENT_WANT, .want = want});
}

static void tell(World *world, const Attempt *attempt, const Job *job, Machine *machine)
{
    if (job->desired != DESIRED_PREPARE || attempt->is_open)
        send_want(
            world, machine,
            (Want){job->id, job->attempt, job->desired, (int)job->master_port, (int)job->rescuer, (int)job->hung});
}

static void cancel(Attempt *attempt, int node, const char *prefix, bool spares_lookups)
{
    for (guint i = attempt->fetches->len; i-- > 0;) {
        const SyncCommand *fetch = attempt->fetches->pdata[i];

        if (fetch->node == node && g_str_has_prefix(fetch->name, prefix) && !(spares_lookups && fetch->is_node_lost))
            g_ptr_array_remove_index(attempt->fetches, i);
    }
}

/* Takes the command. */
static void carry_out(World *world, Attempt *attempt, SyncCommand *taken)
{
    g_autoptr(SyncCommand) command = taken;
    Machine *machine = attempt->machines[command->node];

    if (command->kind == SYNC_RUN_TASK) {
        g_queue_push_tail(&attempt->tasks, g_steal_pointer(&command->task));
    } else if (command->kind == SYNC_FETCH) {
        if (machine->linked || command->is_node_lost)
            g_ptr_array_add(attempt->fetches, g_steal_pointer(&command));
    } else if (command->kind == SYNC_CANCEL) {
        cancel(attempt, command->node, command->name, true);
    } else if (command->kind == SYNC_SEND) {
        send_to(world, machine, &command->message);
    } else {
        if (command->kind == SYNC_CLOSED) {
            require(!attempt->tasks.length, "an attempt closes while it uses its folder");
            check_files_are_home(world, job_of(world, attempt));
            attempt->is_closed = true;
            g_ptr_array_set_size(attempt->fetches, 0);
        }
        sync_command_tell_core(command, world->cluster, job_of(world, attempt));
    }
}

static void carry_out_all(World *world, Attempt *attempt)
{
    for (SyncCommand *command; (command = attempt_sync_take_command(attempt->sync));)
        carry_out(world, attempt, command);
}

static void handle(World *world, Attempt *attempt, SyncEvent event)
{
    attempt_sync_handle(attempt->sync, &event);
    carry_out_all(world, attempt);
}

static void read_journal(World *world, Attempt *attempt, int node)
{
    const json_t *journal = attempt->journals[attempt->machines[node]->index];
    guint count = json_array_size(journal) - attempt->journal_read[node];
    g_autofree JournalEntry *entries = g_new(JournalEntry, count);

    for (guint i = 0; i < count; i++)
        journal_entry_decode(json_array_get(journal, attempt->journal_read[node]++), &entries[i], NULL);
    handle(world, attempt, (SyncEvent){SYNC_JOURNAL, node, .entries = entries, .n_entries = count});
    for (guint i = 0; i < count; i++)
        journal_entry_clear(&entries[i]);
}

static Attempt *find_or_start(World *world, const Job *job)
{
    Run *run = run_of(world, job);

    FOR_EACH (Attempt, attempt, world->attempts)
        if (attempt->run == run)
            return attempt;

    Attempt *attempt =
        NEW(Attempt, run, slot_of(world, job), attempt_sync_new(job), .metrics_offset = run->first_metric,
            .fetches = g_ptr_array_new_with_free_func((GDestroyNotify)sync_command_free));
    attempt->journals = job->aside ? attempt->own_journals : run->journals;
    g_ptr_array_add(world->attempts, attempt);
    FOR_EACH (Member, member, job->members)
        attempt->machines[attempt->n_machines++] = machine_named(world, member->node);
    carry_out_all(world, attempt);
    for (int node = 0; job->stage != STAGE_OPENING && node < attempt->n_machines; node++)
        read_journal(world, attempt, node);
    return attempt;
}

void attempt_free(void *pointer)
{
    g_autofree Attempt *attempt = pointer;

    attempt_sync_free(attempt->sync);
    g_queue_clear_full(&attempt->tasks, (GDestroyNotify)sync_task_free);
    g_clear_error(&attempt->task_error);
    g_ptr_array_unref(attempt->fetches);
    for (int i = 0; i < MOST_MACHINES; i++)
        json_decref(attempt->own_journals[i]);
}

static void retire_closed_attempts(World *world)
{
    for (guint i = world->attempts->len; i-- > 0;) {
        const Attempt *attempt = world->attempts->pdata[i];
        Run *run = attempt->run;

        if (!attempt->is_closed)
            continue;
        if (!run->engine || !(cluster_leftover(world->cluster, run->job, run->attempt) ||
                              cluster_live_job(world->cluster, run->job, run->attempt))) {
            json_object_clear(run->staging);
            run->has_staging = false;
            check_no_last_copy_is_gone(world, run);
        }
        g_ptr_array_remove_index(world->attempts, i);
    }
}

void files_act(World *world, const Changes *changes)
{
    retire_closed_attempts(world);
    FOR_EACH (Command, command, changes->commands) {
        Job *job = cluster_attempt(world->cluster, command->job, command->attempt);

        world->digest = mix(mix(world->digest, command->kind), command->job);
        if (command->kind == COMMAND_FORGET || command->kind == COMMAND_KILL) {
            send_want(world, machine_named(world, command->node),
                      (Want){command->job, command->attempt,
                             command->kind == COMMAND_KILL ? DESIRED_KILL : DESIRED_FORGET, 0, UNSET, UNSET});
        } else if (job) {
            Attempt *attempt = find_or_start(world, job);

            if (command->kind == COMMAND_TELL)
                tell(world, attempt, job, machine_named(world, command->node));
            else if (command->kind == COMMAND_CLOSE && job->stage == STAGE_CLOSING && !job->awaits_older_saves)
                handle(world, attempt, (SyncEvent){SYNC_CLOSE});
        }
    }
}

void files_take_event(World *world, const Machine *machine, SyncEvent event)
{
    FOR_EACH (Attempt, attempt, world->attempts) {
        if (event.report && (event.report->job != attempt->run->job || event.report->attempt != attempt->run->attempt))
            continue;
        for (event.node = 0; event.node < attempt->n_machines; event.node++) {
            if (attempt->machines[event.node] != machine)
                continue;
            if (event.kind == SYNC_DISCONNECTED)
                cancel(attempt, event.node, "", true);
            handle(world, attempt, event);
        }
    }
}

static bool task_tick(World *world, Attempt *attempt)
{
    Job *job = job_of(world, attempt);

    if (!attempt->tasks.length || world->now_ms < attempt->slot->frozen_until_ms || chance(world, 0.15))
        return false;
    if (!attempt->has_run_task) {
        output_dir_run_task(world, attempt->slot, job, g_queue_peek_head(&attempt->tasks), &attempt->metrics_offset,
                            &attempt->task_error);
        check_no_last_copy_is_gone(world, attempt->run);
        return attempt->has_run_task = true;
    }

    g_autoptr(SyncTask) task = g_queue_pop_head(&attempt->tasks);
    g_autoptr(GError) error = g_steal_pointer(&attempt->task_error);
    attempt->has_run_task = false;
    attempt->is_open |= task->kind <= SYNC_TASK_REOPEN && !error;
    for (int node = 0; task->kind == SYNC_TASK_REOPEN && job->stage == STAGE_PREPARING && node < attempt->n_machines;
         node++)
        tell(world, attempt, job, attempt->machines[node]);
    handle(world, attempt, (SyncEvent){SYNC_TASK_ENDED, .task = task, .error = error});
    return true;
}

/* Returns how much of the file has come home. */
static int64_t bytes_home(const Attempt *attempt, const SyncCommand *fetch)
{
    const Run *run = attempt->run;

    if (fetch->staged)
        return file_set_get(run->staging, fetch->staged).bytes;
    if (g_str_equal(fetch->name, JOURNAL_FILE))
        return (int64_t)json_array_size(attempt->journals[attempt->machines[fetch->node]->index]);
    return run->ranks[fetch->name[strlen("rank-")] - '0'].log_bytes_home;
}

static void copy_home(World *world, Attempt *attempt, const SyncCommand *fetch, int64_t bytes)
{
    Run *run = attempt->run;
    NodeGang *gang = agent_find_gang(attempt->machines[fetch->node], run);

    if (!gang || !gang->gang)
        return;
    if (g_str_equal(fetch->name, JOURNAL_FILE)) {
        json_t **copy = &attempt->journals[gang->machine->index];

        *copy = *copy ?: json_array();
        while (json_array_size(*copy) < MIN((size_t)bytes, json_array_size(gang->journal)))
            json_array_append(*copy, json_array_get(gang->journal, json_array_size(*copy)));
    } else if (!fetch->staged) {
        run->ranks[fetch->name[strlen("rank-")] - '0'].log_bytes_home = bytes;
    } else if (file_set_get(gang->files, fetch->name).bytes >= bytes) {
        g_auto(GStrv) parts = g_strsplit(fetch->name, "/", 3);

        folder_write(run->staging, fetch->staged, bytes);
        if (g_str_equal(parts[0], "spool"))
            agent_give_event(world, gang, (GangEvent){GANG_SAVE_READ, .folder = parts[1]});
    }
}

static bool can_end(World *world, const Attempt *attempt, const SyncCommand *fetch)
{
    const Machine *machine = attempt->machines[fetch->node];

    /* A staged file is written by the worker that runs the tasks. */
    if (fetch->staged && (world->now_ms < attempt->slot->frozen_until_ms || attempt->tasks.length))
        return false;
    if (fetch->staged && !fetch->is_node_lost && machine->is_slow && chance(world, 0.8))
        return false;
    return fetch->is_node_lost ||
           (network_is_flowing(world, machine) && world->now_ms >= machine->disk_frozen_until_ms);
}

static bool fetch_tick(World *world, Attempt *attempt)
{
    guint index = attempt->fetches->len ? between(world, 0, (int)attempt->fetches->len - 1) : 0;

    if (!attempt->fetches->len || !can_end(world, attempt, attempt->fetches->pdata[index]) || chance(world, 0.1))
        return false;

    const SyncCommand *next = attempt->fetches->pdata[index];
    int64_t bytes = next->staged || chance(world, 0.9) ? next->bytes : next->bytes - 1;
    if (!next->is_node_lost && bytes_home(attempt, next) < bytes)
        copy_home(world, attempt, next, bytes);
    if (bytes < next->bytes)
        return false;

    g_autoptr(SyncCommand) fetch = g_ptr_array_steal_index(attempt->fetches, index);
    g_autoptr(GError) error = NULL;
    if (bytes_home(attempt, fetch) < bytes)
        fail(&error, fetch->is_node_lost ? SPIN_ERROR_UNREACHABLE : SPIN_ERROR_DAMAGED, "%s is gone", fetch->name);
    if (g_str_equal(fetch->name, JOURNAL_FILE))
        read_journal(world, attempt, fetch->node);
    handle(world, attempt, (SyncEvent){SYNC_FETCHED, fetch->node, .name = fetch->name, .error = error});
    return true;
}

bool files_tick(World *world)
{
    bool any = false;

    FOR_EACH (Attempt, attempt, world->attempts) {
        if (world->now_ms >= attempt->retry_at_ms) {
            attempt->retry_at_ms = world->now_ms + 10000;
            handle(world, attempt, (SyncEvent){SYNC_RETRY});
        }
        while (task_tick(world, attempt) || fetch_tick(world, attempt))
            any = true;
    }
    return any;
}
