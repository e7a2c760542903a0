/* The main loop only passes messages. All work in output_dir is done by one worker, in order. */
#include "cmd/spin-train/leader.h"

#include "cmd/cli/exit_codes.h"
#include "cmd/spin-train/engine.h"
#include "cmd/spin-train/monitor.h"
#include "cmd/spin-train/notice.h"
#include "cmd/spin-train/opening.h"
#include "syncset/base/background.h"
#include "syncset/base/random_key.h"
#include "syncset/protocol/protocol.h"
#include "syncset/protocol/wire.h"
#include "syncset/run/commit_task.h"
#include "trainer/prepare/batch_search.h"

enum {
    /* A save that could not be committed is tried again this often. */
    RETRY_TICKS = 10,
};

typedef struct Leader Leader;

typedef struct {
    Leader *leader;
    int rank;
    Wire *wire;      /* Rank 0 has none. */
    RankOrder order; /* This is the last that it was given. */
} Peer;

struct Leader {
    const Run *run;
    const SyncSet *spec;
    SyncSet *fitted; /* It is the spec as the ranks run it. */
    int world_size;
    int64_t began_ms;
    enum {
        OPENING,
        TRAINING,
        CLOSING,
    } stage;

    Rendezvous *rendezvous;
    Launchers launchers;
    int master_port;
    Peer *peers;
    Monitor *monitor;

    Worker *worker;
    OutputDir folder;
    CommitQueue *commits;
    char *lost_save; /* It says why the newest save, of `newest_step`, was not committed, or is NULL. */
    int64_t newest_step;
    char *lost_folder; /* It says that another job has taken output_dir, or is NULL. */
    int64_t ticks;

    int exit_code;
    char *error;
};

static void send_to_all(const Leader *leader, const ToFollower *message)
{
    g_autoptr(json_t) json = to_follower_encode(message);

    for (int rank = 1; rank < leader->world_size; rank++)
        if (leader->peers[rank].wire)
            wire_send(leader->peers[rank].wire, json_incref(json));
}

static bool close_folder(void *data, GError **error)
{
    OutputDir *folder = &((Leader *)data)->folder;

    if (folder->token) {
        output_dir_remove_staging(folder);
        output_dir_clear(folder);
    }
    return true;
}

/* The error is printed first, since a launcher may kill this rank once another has exited. */
static void on_folder_closed(void *data, const GError *unused)
{
    Leader *leader = data;

    if (leader->error)
        g_printerr("spin-agent: %s\n", leader->error);
    send_to_all(leader, &(ToFollower){TO_FOLLOWER_EXIT, .exit = {leader->exit_code}});
    run_exit(leader->run, leader->exit_code, NULL);
}

static void finish(Leader *leader, int exit_code, const char *error)
{
    leader->stage = CLOSING;
    leader->exit_code = exit_code;
    leader->error = g_strdup(error);
    worker_run(leader->worker, close_folder, on_folder_closed, leader);
}

static bool export(void *data, GError **error)
{
    return output_dir_export(&((Leader *)data)->folder, error);
}

static void on_exported(void *data, const GError *error)
{
    Leader *leader = data;

    FOR_EACH (char, note, leader->folder.notes)
        g_printerr("warning: %s\n", note);
    if (!error)
        g_print("%s: finished; the results are in %s\n", leader->spec->name, leader->spec->output_dir);
    finish(leader, error ? EXIT_JOB_FAILED : EXIT_DONE, error ? error->message : NULL);
}

static void conclude(Leader *leader, GangOutcome outcome)
{
    const char *error = outcome.cause ?: leader->lost_save;

    if (leader->lost_folder) {
        finish(leader, EXIT_BAD_INPUT, leader->lost_folder);
    } else if (outcome.is_finished && !leader->lost_save) {
        leader->stage = CLOSING;
        leader->folder.saved_step = commit_queue_reported_step(leader->commits);
        worker_run(leader->worker, export, on_exported, leader);
    } else if (outcome.fault == FAULT_BAD_INPUT) {
        finish(leader, EXIT_BAD_INPUT, error);
    } else {
        g_print("%s: stopped; running it again goes on from step %" G_GINT64_FORMAT "\n", leader->spec->name,
                MAX(MAX(commit_queue_latest_step(leader->commits), leader->folder.resume_step), 0));
        finish(leader, error ? EXIT_JOB_FAILED : RANK_EXIT_STOPPED, error);
    }
}

static void give_order(Peer *peer, RankOrder order)
{
    if (order == peer->order)
        return;
    peer->order = order;
    if (peer->wire)
        wire_send(peer->wire, to_follower_encode(&(ToFollower){TO_FOLLOWER_ORDER, .order = {order}}));
    else
        engine_order(order);
}

typedef struct {
    Leader *leader;
    CommitTask *task;
} RunningTask;

static bool run_task(void *data, GError **error)
{
    RunningTask *running = data;

    return commit_task_run(running->task, &running->leader->folder, error);
}

static void advance(Leader *leader);

static void on_task_done(void *data, const GError *error)
{
    g_autofree RunningTask *running = data;
    g_autoptr(CommitTask) task = running->task;
    Leader *leader = running->leader;

    if (error)
        g_printerr("warning: %s\n", error->message);
    if (task->kind == TASK_COMMIT_SAVE && task->save->step >= leader->newest_step) {
        leader->newest_step = task->save->step;
        replace_text(&leader->lost_save, error && !task->is_committed ? g_strdup(error->message) : NULL);
    }
    if (task->has_lost_folder && error) {
        leader->lost_folder = g_strdup(error->message);
        engine_order(ORDER_STOP);
    }
    commit_queue_end(leader->commits, task);
    advance(leader);
}

static void advance(Leader *leader)
{
    if (leader->stage != TRAINING)
        return;
    for (RunningTask next = {leader}; (next.task = commit_queue_next(leader->commits));)
        worker_run(leader->worker, run_task, on_task_done, g_memdup2(&next, sizeof next));

    GangOutcome outcome = monitor_advance(leader->monitor, commit_queue_latest_step(leader->commits));
    for (int rank = 0; rank < leader->world_size; rank++)
        give_order(&leader->peers[rank], monitor_order(leader->monitor, rank));
    if (outcome.is_over && commit_queue_is_idle(leader->commits))
        conclude(leader, outcome);
}

static void on_report(json_t *report, void *data)
{
    Peer *peer = data;
    Leader *leader = peer->leader;
    g_auto(ToLeader) message = {0};
    g_autoptr(GError) error = NULL;

    if (!to_leader_decode(report, &message, &error)) {
        g_prefix_error(&error, "sent a bad message: ");
        monitor_lose_rank(leader->monitor, peer->rank, error->message);
    } else if (leader->stage == TRAINING) {
        monitor_hear(leader->monitor, peer->rank, &message);
        if (message.type == TO_LEADER_METRIC)
            commit_queue_add_metric(leader->commits, &message.metric);
        if (message.type == TO_LEADER_SAVED)
            commit_queue_add_part(leader->commits, &message.saved, peer->rank);
    }
    /* Every rank sends one of these two at every tick, and nothing follows from them at once. */
    if (message.type != TO_LEADER_PROGRESS && message.type != TO_LEADER_BEAT)
        advance(leader);
}

static void on_received(const Frame *frame, void *peer)
{
    on_report(frame->message, peer);
}

static void on_closed(const GError *cause, void *data)
{
    Peer *peer = data;

    monitor_lose_rank(peer->leader->monitor, peer->rank, "is gone");
    advance(peer->leader);
}

static gboolean on_tick(void *data)
{
    Leader *leader = data;
    int64_t limit_ms = leader->spec->time_limit_ms;

    send_to_all(leader, &(ToFollower){TO_FOLLOWER_BEAT});
    if (limit_ms != UNSET && g_get_monotonic_time() / 1000 - leader->began_ms >= limit_ms)
        engine_order(ORDER_STOP);
    if (leader->stage == TRAINING)
        monitor_tick(leader->monitor);
    if (leader->stage == TRAINING && ++leader->ticks % RETRY_TICKS == 0)
        commit_queue_retry(leader->commits);
    advance(leader);
    return G_SOURCE_CONTINUE;
}

static void announce(const Leader *leader, int threads)
{
    const OutputDir *folder = &leader->folder;
    int ranks = leader->world_size;

    if (ranks < leader->spec->ranks.min || ranks > leader->spec->ranks.max)
        g_printerr("note: the launcher started %d rank%s; here spec.ranks only sets the global batch\n", ranks,
                   ranks == 1 ? "" : "s");
    g_print("%s: %d rank%s of %d thread%s, %" G_GINT64_FORMAT " steps of %" G_GINT64_FORMAT " rows%s%s\n",
            leader->spec->name, ranks, ranks == 1 ? "" : "s", threads, threads == 1 ? "" : "s", folder->plan->max_steps,
            folder->plan->global_batch_size, folder->resume_path ? "; it goes on from " : "",
            folder->resume_path ?: "");
    if (folder->plan->fit) {
        g_autofree char *choice = describe_batch_fit(folder->plan->fit);

        g_print("%s: %s\n", leader->spec->name, choice);
    }
}

static void start_ranks(Leader *leader)
{
    const OutputDir *folder = &leader->folder;
    int64_t millicpus = leader->spec->resources.millicpus;
    g_autofree char *inputs = inputs_folder(folder), *key = random_key();
    EngineSetup setup = {
        .spec = leader->fitted = fitted_spec(leader->spec, folder->plan->fit),
        .key = key,
        .world_size = leader->world_size,
        .threads = millicpus == ALL_CPUS || millicpus == UNSET ? leader->launchers.fewest_cores
                                                               : (int)MAX(millicpus / 1000, 1),
        .master_address = leader->world_size > 1 ? (char *)rendezvous_own_address(leader->rendezvous) : NULL,
        .master_port = leader->master_port,
        .global_batch_size = folder->plan->global_batch_size,
        .inputs = inputs,
        .resume = folder->resume_path,
        .staging = folder->staging,
    };

    announce(leader, setup.threads);
    leader->stage = TRAINING;
    leader->commits = commit_queue_new(&leader->spec->train->args, folder->latest_step, folder->resume_step);
    send_to_all(leader, &(ToFollower){TO_FOLLOWER_START, .start = setup});
    engine_start(&setup, 0, on_report, leader->peers);
}

static bool open_folder(void *data, GError **error)
{
    Leader *leader = data;

    return open_run(&leader->folder, leader->run, leader->launchers.supervisors, error);
}

static void on_opened(void *data, const GError *error)
{
    Leader *leader = data;
    GangOutcome outcome = monitor_advance(leader->monitor, UNSET);

    FOR_EACH (char, note, leader->run->file.all->notes)
        g_printerr("note: %s\n", note);
    if (error)
        finish(leader, exit_code_for(error), error->message);
    else if (outcome.fault)
        finish(leader, EXIT_JOB_FAILED, outcome.cause);
    else
        start_ranks(leader);
}

static bool meet_followers(Leader *leader, GError **error)
{
    static const WireHandlers handlers = {on_received, on_closed};
    bool met = notice_host(leader->run, &leader->rendezvous, error);

    for (int rank = 0; rank < leader->world_size; rank++)
        leader->peers[rank] =
            (Peer){leader, rank, rendezvous_take_wire(leader->rendezvous, rank, &handlers, &leader->peers[rank])};
    if (met)
        leader->launchers = notice_launchers(leader->run, leader->rendezvous);
    return met && (leader->world_size == 1 || rendezvous_reserve_port(leader->rendezvous, &leader->master_port, error));
}

void lead(const Run *run)
{
    g_autoptr(GError) error = NULL;
    Leader leader = {
        .run = run,
        .spec = run->file.spec,
        .world_size = run->launcher.world_size,
        .began_ms = g_get_monotonic_time() / 1000,
        .peers = g_new(Peer, run->launcher.world_size),
        .monitor = monitor_new(run->file.spec, run->launcher.world_size),
        .worker = worker_new(),
    };

    if (meet_followers(&leader, &error))
        worker_run(leader.worker, open_folder, on_opened, &leader);
    else
        finish(&leader, exit_code_for(error), error->message);
    g_timeout_add(tick_ms(leader.spec), on_tick, &leader);
    while (true)
        g_main_context_iteration(NULL, true);
}
