/*
 * Decides that a gang hangs, which rank is to blame, and which survivor of a broken gang saves for all. The controller
 * and `spin-agent train` both ask it. It reads no clock and keeps no state.
 */
#pragma once

#include "syncset/base/common.h"

/* What is known of one rank. The functions take an array that is indexed by rank. */
typedef struct {
    bool is_alive;
    bool is_frozen;       /* Its whole process stands still, as after SIGSTOP. */
    bool is_out_of_touch; /* The news of it is too old to judge by. Its node's own timeout deals with that. */
    int64_t collectives;  /* It has begun this many. */
    bool has_halted;
    int64_t halted_step; /* Having halted, it could rescue this step, or UNSET. */
} RankHealth;

/* `idle_ms` is the time since any rank made progress. A timeout of UNSET never runs out. */
bool hang_is_overdue(int64_t idle_ms, int64_t timeout_ms);

/*
 * Returns the rank to blame for a gang that is overdue, or UNSET if none can be blamed yet. All ranks stall when one
 * does, so it is one that is frozen, or else the one that has begun the fewest collectives.
 */
int hang_find_culprit(const RankHealth *ranks, int count);

/* Whether all survivors have halted. A frozen rank and the `hung` one, which may be UNSET, never will. */
bool rescue_can_begin(const RankHealth *ranks, int count, int hung);
/* Survivors can be a step apart. Returns the furthest, or UNSET if none is beyond `checkpoint_step`. */
int rescue_choose_rank(const RankHealth *ranks, int count, int hung, int64_t checkpoint_step);
