/*
 * Which weights a pass uses, and when. The boundaries of blocks cut a pass into segments: one for each block on the way
 * forward, and one on the way back; the last block has one for both. A dry run of the tape writes this down, so a
 * family declares nothing about shared tables, the order of its stacks, or weights that get no gradient.
 */
#pragma once

#include <glib.h>

#include "trainer/ops/weight.h"

/* A weight's values in one type, over the consecutive segments that read them; or its gradient, until it is complete.
 */
typedef struct {
    Weight *weight;
    NumberType type;
    bool is_gradient;
    int first_segment, last_segment;
    size_t offset; /* Its place in the shared buffer, if it is sharded. */
} WeightAccess;

typedef struct {
    GArray *uses;
    int segments;
} AccessSchedule;

void access_schedule_init(AccessSchedule *schedule);
void access_schedule_clear(AccessSchedule *schedule);

static inline WeightAccess *access_schedule_use(const AccessSchedule *schedule, size_t index)
{
    return &g_array_index(schedule->uses, WeightAccess, index);
}

/* Notes an access in the last segment so far. */
void access_schedule_note(AccessSchedule *schedule, Weight *weight, NumberType type, bool is_gradient);

/*
 * Fits the values, the gradients or both into one shared buffer, and returns its bytes. Values have their place from
 * the segment before their first, when they are gathered. Gradients keep theirs until the segment after their last,
 * when they are reduced.
 */
size_t access_schedule_assign_room(const AccessSchedule *schedule, bool values, bool gradients);
