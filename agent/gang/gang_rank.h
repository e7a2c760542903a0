/* What a gang's state machine knows of one rank, and what it tells that rank. */
#pragma once

#include "agent/gang/gang.h"

typedef struct {
    RankReport report;
    int64_t log_bytes;
    bool is_live; /* It is running, or about to be. */
    RankOrder order;
} GangRank;

/* Takes note of any event of the rank's but its exit. */
void gang_rank_take(GangRank *rank, const GangEvent *event);
/* Returns its last report, which borrows its texts. */
RankReport gang_rank_exit(GangRank *rank, const GangEvent *event, bool is_engine);
/* Returns whether `want` calls for a new order, which is then the rank's. */
bool gang_rank_update_order(GangRank *rank, const Want *want);
