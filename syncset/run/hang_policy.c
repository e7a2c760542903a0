#include "syncset/run/hang_policy.h"

bool hang_is_overdue(int64_t idle_ms, int64_t timeout_ms)
{
    return timeout_ms != UNSET && idle_ms >= timeout_ms;
}

static bool is_more_suspect(const RankHealth *rank, const RankHealth *other)
{
    return rank->is_frozen != other->is_frozen ? rank->is_frozen : rank->collectives < other->collectives;
}

int hang_find_culprit(const RankHealth *ranks, int count)
{
    int culprit = UNSET;

    for (int i = 0; i < count; i++) {
        if (!ranks[i].is_alive)
            continue;
        if (ranks[i].is_out_of_touch)
            return UNSET;
        if (culprit == UNSET || is_more_suspect(&ranks[i], &ranks[culprit]))
            culprit = i;
    }
    return culprit;
}

static bool is_survivor(const RankHealth *ranks, int rank, int hung)
{
    return ranks[rank].is_alive && !ranks[rank].is_frozen && rank != hung;
}

bool rescue_can_begin(const RankHealth *ranks, int count, int hung)
{
    for (int i = 0; i < count; i++)
        if (is_survivor(ranks, i, hung) && !ranks[i].has_halted)
            return false;
    return true;
}

int rescue_choose_rank(const RankHealth *ranks, int count, int hung, int64_t checkpoint_step)
{
    int64_t furthest = MAX(checkpoint_step, 0);
    int rescuer = UNSET;

    for (int i = 0; i < count; i++)
        if (is_survivor(ranks, i, hung) && ranks[i].has_halted && ranks[i].halted_step > furthest) {
            furthest = ranks[i].halted_step;
            rescuer = i;
        }
    return rescuer;
}
