/* What rank 0 and each other rank say over the wire between them. Both send something at every tick. */
#pragma once

#include "trainer/loop/train.h"

/* Waits are counted in ticks, so that the time for which a whole job was suspended is no hang. */
static inline guint tick_ms(const SyncSet *spec)
{
    return (guint)CLAMP(spec->restart.hang_timeout_ms / 8, 1, 1000);
}

typedef struct {
    RankOrder order;
} OrderMessage;

/* No rank exits before this, since a launcher may then kill rank 0 in the middle of a commit. */
typedef struct {
    int exit_code;
} ExitMessage;

typedef struct {
    enum {
        TO_FOLLOWER_OTHER,
        TO_FOLLOWER_BEAT,
        TO_FOLLOWER_START,
        TO_FOLLOWER_ORDER,
        TO_FOLLOWER_EXIT,
    } type;
    union {
        char body;
        EngineSetup start;
        OrderMessage order;
        ExitMessage exit;
    };
} ToFollower;
DECLARE_UNION(ToFollower, to_follower)

/* The rank's engine has returned. */
typedef struct {
    RankEnd how;
    char *error;       /* Only RANK_FAILED has this. */
    bool is_bad_input; /* Another attempt would fail alike. */
} EndedReport;

/* It is an EngineReport, or one of two more. */
typedef struct {
    enum {
        TO_LEADER_OTHER,
        TO_LEADER_PROGRESS,
        TO_LEADER_METRIC,
        TO_LEADER_SAVED,
        TO_LEADER_HALTED,
        TO_LEADER_ENDED,
        TO_LEADER_BEAT,
    } type;
    union {
        char body;
        ProgressReport progress;
        MetricReport metric;
        SavedReport saved;
        HaltedReport halted;
        EndedReport ended;
    };
} ToLeader;
DECLARE_UNION(ToLeader, to_leader)
