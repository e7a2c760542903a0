#include "agent/node/gang_ranks.h"

#include <fcntl.h>

#include "agent/host/claims.h"
#include "agent/host/pinning.h"
#include "agent/node/rank_process.h"
#include "agent/node/rank_setup.h"
#include "agent/process/processes.h"
#include "syncset/protocol/log_file.h"

typedef struct {
    GangRanks *gang;
    const RankBooking *booking;
    LogWriter log;
    RankPlacement placement;
    Fd cpu_claim;
    SupervisorEnds ends;
    RankProcess *process; /* It is NULL unless the rank is running, or about to be. */
    GPid supervisor;
} NodeRank;

struct GangRanks {
    const GangFolder *folder;
    Reservation *reservation;
    GangTasks *tasks;
    Worker *worker;
    GPtrArray *all; /* These are NodeRanks. */
    guint n_live;
    bool is_paused;
};

GangRanks *gang_ranks_new(const GangFolder *folder, Reservation *reservation, GangTasks *tasks, Worker *worker)
{
    GangRanks *ranks = NEW(GangRanks, folder, reservation, tasks, worker, g_ptr_array_new_with_free_func(g_free));

    FOR_EACH (RankBooking, booking, folder->launch->ranks) {
        char *log_path = g_strdup_printf("%s/" RANK_LOG_FILE, folder->path, booking->rank);

        g_ptr_array_add(ranks->all, NEW(NodeRank, ranks, booking, {log_path, -1}, .cpu_claim = -1));
    }
    return ranks;
}

void gang_ranks_free(GangRanks *ranks)
{
    FOR_EACH (NodeRank, rank, ranks->all)
        g_free(rank->log.path);
    g_ptr_array_unref(ranks->all);
    g_free(ranks);
}

static void emit(const GangRanks *ranks, const GangEvent *event)
{
    ranks->tasks->handle(event, ranks->tasks->data);
}

/* Logs. */

static bool write_log(GangTask *task, GError **error)
{
    NodeRank *rank = task->owner;

    log_append(&rank->log, task->text, task->bytes);
    task->answer.bytes = rank->log.bytes;
    return true;
}

static void on_output(const char *text, size_t bytes, void *data)
{
    NodeRank *rank = data;

    gang_tasks_submit(
        rank->gang->tasks, rank->gang->worker,
        (GangTask){
            write_log, rank, {GANG_RANK_LOGGED, rank->booking->rank}, .text = g_memdup2(text, bytes), .bytes = bytes});
}

void gang_ranks_recover_logs(GangRanks *ranks)
{
    FOR_EACH (NodeRank, rank, ranks->all)
        emit(ranks, &(GangEvent){GANG_RANK_LOGGED, rank->booking->rank, .bytes = log_size(rank->log.path)});
}

void gang_ranks_close_logs(GangRanks *ranks)
{
    FOR_EACH (NodeRank, rank, ranks->all)
        fd_close(&rank->log.fd);
}

/* Processes. */

/* A node that claims more CPUs than it has cannot give any rank its own. */
static void pin(NodeRank *rank)
{
    NodeResourcePool *pool = rank->gang->reservation->pool;
    int64_t millicpus = rank->booking->millicpus;
    uint64_t gpus = rank->booking->gpus;
    CpuRequest request = {(int)(millicpus / 1000), gpus ? gpus_numa_node(pool->gpus, __builtin_ctzll(gpus)) : -1};
    cpu_set_t chosen;

    if (millicpus <= 0 || millicpus % 1000 || !pool->topology ||
        rank->gang->folder->launch->node_millicpus > INT64_C(1000) * pool->topology->len ||
        !cpus_claim(pool->topology, &pool->pinned, request, &chosen, &rank->cpu_claim))
        return;
    rank->placement.cpus = chosen;
    CPU_OR(&pool->pinned, &pool->pinned, &chosen);
}

static void on_event(const GangEvent *event, void *data)
{
    NodeRank *rank = data;
    Reservation *reservation = rank->gang->reservation;

    if (event->type == GANG_RANK_EXITED) {
        rank->process = NULL;
        rank->supervisor = 0;
        CPU_XOR(&reservation->pool->pinned, &reservation->pool->pinned, &rank->placement.cpus);
        claim_close(&rank->cpu_claim);
        if (--rank->gang->n_live == 0)
            reservation_release(reservation);
    }
    emit(rank->gang, event);
}

static bool spawn(GangTask *task, GError **error)
{
    NodeRank *rank = task->owner;

    task->answer.pid = rank_spawn(&rank->placement, rank->ends, error);
    supervisor_ends_close(&rank->ends);
    return task->answer.pid != 0;
}

static void on_spawned(GangTask *task)
{
    NodeRank *rank = task->owner;

    if (task->answer.error)
        emit(rank->gang, &task->answer);
    reservation_note_rank_started(rank->gang->reservation);
    rank->supervisor = task->answer.pid;
    rank_process_watch(rank->process, task->answer.pid);
}

static void start(NodeRank *rank)
{
    static const RankHandlers handlers = {on_event, on_output};
    GangRanks *ranks = rank->gang;
    int number = rank->booking->rank;
    g_autoptr(GError) error = NULL;

    rank->process =
        rank_process_new(number, rank_token(ranks->folder->launch, number), &handlers, rank, &rank->ends, &error);
    if (!rank->process) {
        emit(ranks, &(GangEvent){GANG_FAILED, .error = error->message});
        on_event(&(GangEvent){GANG_RANK_EXITED, number, .exit_code = UNSET}, rank);
        return;
    }
    rank_process_mask(rank->process, rank->placement.private);
    if (ranks->reservation->gpus.fd >= 0)
        rank->ends.claim = fcntl(ranks->reservation->gpus.fd, F_DUPFD_CLOEXEC, 0);
    pin(rank);
    gang_tasks_submit(ranks->tasks, ranks->worker, (GangTask){spawn, rank, {GANG_FAILED}, on_spawned});
}

void gang_ranks_start(GangRanks *ranks, int master_port, const PrivateValues *private)
{
    int index = 0;

    ranks->n_live = ranks->all->len;
    FOR_EACH (NodeRank, rank, ranks->all) {
        rank->placement =
            (RankPlacement){ranks->folder, index++, master_port, ranks->reservation->pool->gpus, .private = private};
        start(rank);
    }
}

/* The attempt's other ranks may be on this machine too, as another node's. */
void gang_ranks_kill_survivors(GangRanks *ranks)
{
    FOR_EACH (NodeRank, rank, ranks->all) {
        g_autofree char *token = rank_token(ranks->folder->launch, rank->booking->rank);

        kill_by_token(token);
    }
}

void gang_ranks_order(GangRanks *ranks, int number, RankOrder order)
{
    FOR_EACH (NodeRank, rank, ranks->all)
        if (rank->booking->rank == number && rank->process)
            rank_process_order(rank->process, order);
}

void gang_ranks_confirm_save(GangRanks *ranks, int number)
{
    FOR_EACH (NodeRank, rank, ranks->all)
        if (rank->booking->rank == number && rank->process)
            rank_process_confirm_save(rank->process);
}

void gang_ranks_signal(GangRanks *ranks, int signal)
{
    FOR_EACH (NodeRank, rank, ranks->all)
        if (rank->process)
            rank_process_signal(rank->process, signal);
}

void gang_ranks_pause(GangRanks *ranks, bool is_paused)
{
    if (is_paused == ranks->is_paused)
        return;
    ranks->is_paused = is_paused;
    FOR_EACH (NodeRank, rank, ranks->all)
        if (rank->process)
            rank_process_pause(rank->process, is_paused);
}

GArray *gang_ranks_supervisors(const GangRanks *ranks)
{
    GArray *pids = g_array_new(false, false, sizeof(pid_t));

    FOR_EACH (NodeRank, rank, ranks->all)
        if (rank->supervisor)
            g_array_append_val(pids, rank->supervisor);
    return pids;
}
