/*
 * Moves weights and gradients between the ranks as a pass goes by. While one leg is computed, the weights of the next
 * are gathered and the gradients of the last are summed. Sharded ones are whole only then, in a room that they share.
 *
 * All ranks must make the same passes. One that has no rows only crosses the edges.
 */
#pragma once

#include "trainer/parallel/parameters.h"

typedef struct ZeroScheduler ZeroScheduler;

/* Only measures the room. */
ZeroScheduler *zero_scheduler_new(Parameters *parameters);
size_t zero_scheduler_room_bytes(const ZeroScheduler *traffic);
/* The most collectives that a pass has queued at once. */
int zero_scheduler_depth(const ZeroScheduler *traffic);
/* For NCCL: no sum is of more than the gradients of one leg. */
int64_t zero_scheduler_inbox_elements(const ZeroScheduler *traffic);
bool zero_scheduler_attach(ZeroScheduler *traffic, Device *device, Collectives *collectives, GError **error);
void zero_scheduler_free(ZeroScheduler *traffic);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZeroScheduler, zero_scheduler_free)

/* Which of a step's passes this is. */
typedef struct {
    bool is_first, is_last;
} Turn;

void zero_scheduler_begin(ZeroScheduler *traffic, bool training, Turn turn);
/* Whether the host must see all queued collectives done before the next edge. A device's streams wait by themselves. */
bool zero_scheduler_must_wait(const ZeroScheduler *traffic);
/* Returns the number of collectives that it queued. */
int zero_scheduler_cross_edge(ZeroScheduler *traffic);

/* A pass crosses edges until it has started, then one between every two legs, then more until it has ended. */
bool zero_scheduler_has_started(const ZeroScheduler *traffic);
bool zero_scheduler_has_ended(const ZeroScheduler *traffic);
