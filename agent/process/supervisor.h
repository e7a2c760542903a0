/*
 * A supervisor is the small parent of one rank. It measures it, adopts whatever the rank leaves behind, and kills it
 * all when the rank ends or the agent does. On its socket it reads orders, a byte each, and it and its rank write lines
 * of JSON.
 */
#pragma once

#include "trainer/loop/train.h"

enum {
    SUPERVISOR_FD = 3,
    SUPERVISOR_KILL = 'k', /* any other byte is a RankOrder */
};

/* Takes the reference. Safe from any thread. */
void supervisor_report(json_t *message);

/* The rank itself, in the supervisor's child. They return its exit code. */
int run_engine_rank(const json_t *setup, _Atomic RankOrder *order);
int run_command_rank(const json_t *setup);
