/*
 * Which weights a pass uses, and when. The edges of blocks cut a pass into legs: one for each block on the way forward,
 * and one on the way back; the last block's two are one. A dry run of the tape writes this down, so a family declares
 * nothing about shared tables, the order of its stacks, or weights that get no gradient.
 */
#pragma once

#include <glib.h>

#include "trainer/ops/weight.h"

/* A weight's values in one type, over the consecutive legs that read them; or its gradient, until it is complete. */
typedef struct {
    Weight *weight;
    NumberType type;
    bool is_gradient;
    int first_leg, last_leg;
    size_t offset; /* in the room, if it is given one */
} Use;

typedef struct {
    GArray *uses;
    int legs;
} AccessSchedule;

void access_schedule_init(AccessSchedule *access_schedule);
void access_schedule_clear(AccessSchedule *access_schedule);

static inline Use *access_schedule_use(const AccessSchedule *access_schedule, size_t index)
{
    return &g_array_index(access_schedule->uses, Use, index);
}

/* For the last leg so far. */
void access_schedule_note(AccessSchedule *access_schedule, Weight *weight, NumberType type, bool is_gradient);

/*
 * Fits the values, the gradients or both into one room, and returns its bytes. Values have their place from the leg
 * before their first, when they arrive, and gradients until the leg after their last, when they leave.
 */
size_t access_schedule_assign_room(const AccessSchedule *access_schedule, bool values, bool gradients);
