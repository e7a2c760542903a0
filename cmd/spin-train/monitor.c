#include "cmd/spin-train/monitor.h"

#include "syncset/base/units.h"
#include "syncset/run/hang_policy.h"

enum {
    /* A follower's main loop speaks at every tick, whatever its engine does. */
    FROZEN_AFTER_TICKS = 4,
};

struct Monitor {
    const SyncSet *spec;
    int world_size;
    RankHealth *ranks;
    int64_t *silent_ticks;
    int finished; /* This many ranks have. */

    RankOrder order;   /* It goes from ORDER_TRAIN through ORDER_HALT to ORDER_LEAVE. */
    int64_t waited_ms; /* It is the time since the last order, or while the ranks train, since any made progress. */
    int hung, rescuer;
    Fault fault;
    char *cause;
};

Monitor *monitor_new(const SyncSet *spec, int world_size)
{
    Monitor *monitor = g_new(Monitor, 1);

    *monitor = (Monitor){spec,          world_size,      g_new(RankHealth, world_size), g_new0(int64_t, world_size),
                         .hung = UNSET, .rescuer = UNSET};
    for (int rank = 0; rank < world_size; rank++)
        monitor->ranks[rank] = (RankHealth){.is_alive = true};
    return monitor;
}

void monitor_free(Monitor *monitor)
{
    g_free(monitor->ranks);
    g_free(monitor->silent_ticks);
    g_free(monitor->cause);
    g_free(monitor);
}

static void give_order(Monitor *monitor, RankOrder order)
{
    if (order <= monitor->order)
        return;
    monitor->order = order;
    monitor->waited_ms = 0;
}

/* Takes `cause`. Nothing is rescued after bad input, such as a loss that has diverged. */
static void break_gang(Monitor *monitor, Fault fault, char *cause)
{
    if (fault > monitor->fault) {
        monitor->fault = fault;
        replace_text(&monitor->cause, g_steal_pointer(&cause));
    }
    g_free(cause);
    give_order(monitor, fault == FAULT_BAD_INPUT ? ORDER_LEAVE : ORDER_HALT);
}

void monitor_hear(Monitor *monitor, int rank, const ToLeader *message)
{
    RankHealth *health = &monitor->ranks[rank];

    monitor->silent_ticks[rank] = 0;
    health->is_frozen = false;
    if (message->type != TO_LEADER_BEAT && monitor->order == ORDER_TRAIN)
        monitor->waited_ms = 0;
    if (message->type == TO_LEADER_PROGRESS) {
        health->collectives = message->progress.collectives;
    } else if (message->type == TO_LEADER_HALTED) {
        health->has_halted = true;
        health->halted_step = message->halted.step;
        break_gang(monitor, FAULT_HALTED, g_strdup("the ranks lost each other"));
    } else if (message->type == TO_LEADER_ENDED) {
        health->is_alive = false;
        monitor->finished += message->ended.how == RANK_FINISHED;
        if (message->ended.how == RANK_FAILED)
            break_gang(monitor, message->ended.is_bad_input ? FAULT_BAD_INPUT : FAULT_FAILED,
                       g_strdup_printf("rank %d failed: %s", rank, message->ended.error));
    }
}

void monitor_lose_rank(Monitor *monitor, int rank, const char *how)
{
    if (monitor->ranks[rank].is_alive)
        break_gang(monitor, FAULT_LOST, g_strdup_printf("rank %d %s", rank, how));
    monitor->ranks[rank].is_alive = false;
}

void monitor_tick(Monitor *monitor)
{
    int64_t timeout_ms = monitor->spec->restart.hang_timeout_ms;

    for (int rank = 1; rank < monitor->world_size; rank++)
        monitor->ranks[rank].is_frozen = ++monitor->silent_ticks[rank] > FROZEN_AFTER_TICKS;
    monitor->waited_ms += tick_ms(monitor->spec);
    if (monitor->order != ORDER_TRAIN || !hang_is_overdue(monitor->waited_ms, timeout_ms))
        return;
    monitor->hung = hang_find_culprit(monitor->ranks, monitor->world_size);
    if (monitor->hung == UNSET)
        return;

    g_autofree char *timeout = format_duration(timeout_ms);
    break_gang(monitor, FAULT_FAILED,
               g_strdup_printf("rank %d made no progress for %s%s", monitor->hung, timeout,
                               monitor->ranks[monitor->hung].is_frozen ? "; it does not answer" : ""));
}

static bool is_out_of_time(const Monitor *monitor)
{
    return monitor->waited_ms > monitor->spec->restart.grace_period_ms;
}

/* A rank that hangs cannot obey the order to leave. The controller has it killed, and here the launcher does. */
static bool is_awaited(const Monitor *monitor, int rank)
{
    if (monitor->order != ORDER_LEAVE)
        return monitor->ranks[rank].is_alive;
    return monitor->ranks[rank].is_alive && !is_out_of_time(monitor) &&
           (rank == monitor->rescuer || (rank != monitor->hung && !monitor->ranks[rank].is_frozen));
}

GangOutcome monitor_advance(Monitor *monitor, int64_t checkpoint_step)
{
    bool is_over = true;

    if (monitor->order == ORDER_HALT &&
        (rescue_can_begin(monitor->ranks, monitor->world_size, monitor->hung) || is_out_of_time(monitor))) {
        monitor->rescuer = rescue_choose_rank(monitor->ranks, monitor->world_size, monitor->hung, checkpoint_step);
        give_order(monitor, ORDER_LEAVE);
    }
    for (int rank = 0; is_over && rank < monitor->world_size; rank++)
        is_over = !is_awaited(monitor, rank);
    return (GangOutcome){is_over, monitor->finished == monitor->world_size, monitor->fault, monitor->cause};
}

RankOrder monitor_order(const Monitor *monitor, int rank)
{
    return rank == monitor->rescuer ? ORDER_RESCUE : monitor->order;
}
