/*
 * Reads what jobs take from the output_dir of those that they come after. That needs the tokenizer and may hang, so
 * `spinctl apply` does it, as a child process. Nothing is stored until it has ended, so a new controller just begins
 * again.
 */
#pragma once

#include "scheduler/store/state.h"

/* Starts readers for the jobs that wait only for that. Call it a few times a second. */
void late_inputs_tick(State *state);
