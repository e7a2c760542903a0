/*
 * Rank 0's view of the gang, which it judges as the controller judges an attempt. When a rank fails, hangs or is lost,
 * all are ordered to halt. Then the furthest survivor saves its step, and the others leave. Reports and ticks go in and
 * orders come out; it touches no file and reads no clock.
 */
#pragma once

#include "cmd/spin-train/messages.h"

/* Of two faults, the one further down is taken for the cause. */
typedef enum {
    FAULT_NONE,
    FAULT_HALTED, /* Ranks lost each other, which is usually the consequence of another fault. */
    FAULT_LOST,
    FAULT_FAILED,
    FAULT_BAD_INPUT,
} Fault;

typedef struct {
    bool is_over;     /* No rank is left that is worth waiting for. */
    bool is_finished; /* Every rank has trained to the end, whatever else happened. */
    Fault fault;
    const char *cause;
} GangOutcome;

typedef struct Monitor Monitor;

/* Borrows the spec. */
Monitor *monitor_new(const SyncSet *spec, int world_size);
void monitor_free(Monitor *monitor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Monitor, monitor_free)

void monitor_hear(Monitor *monitor, int rank, const ToLeader *message);
void monitor_lose_rank(Monitor *monitor, int rank, const char *how);
/* Call this every tick_ms while the ranks train. */
void monitor_tick(Monitor *monitor);

/* Decides what follows from all that it has been told. `checkpoint_step` is that of output_dir's latest checkpoint. */
GangOutcome monitor_advance(Monitor *monitor, int64_t checkpoint_step);
RankOrder monitor_order(const Monitor *monitor, int rank);
