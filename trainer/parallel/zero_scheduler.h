/*
 * Overlaps ZeRO's collectives with a pass. While one segment is computed, the weights of the next are all-gathered and
 * the gradients of the last are reduced. Sharded tensors are whole only then, in a buffer that they share.
 *
 * All ranks must make the same passes. A rank that has no rows only crosses the boundaries.
 */
#pragma once

#include "trainer/parallel/parameters.h"

typedef struct ZeroScheduler ZeroScheduler;

/* Only measures the shared buffer; zero_scheduler_attach() allocates it. */
ZeroScheduler *zero_scheduler_new(Parameters *parameters);
size_t zero_scheduler_room_bytes(const ZeroScheduler *zero);
/* The most collectives that a pass has queued at once. */
int zero_scheduler_depth(const ZeroScheduler *zero);
/* The size of NCCL's receive buffer. No reduction covers more than the gradients of one segment. */
int64_t zero_scheduler_inbox_elements(const ZeroScheduler *zero);
bool zero_scheduler_attach(ZeroScheduler *zero, Device *device, Collectives *collectives, GError **error);
void zero_scheduler_free(ZeroScheduler *zero);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZeroScheduler, zero_scheduler_free)

/* Which of a step's passes this is, under gradient accumulation. */
typedef struct {
    bool is_first, is_last;
} MicroStep;

void zero_scheduler_begin(ZeroScheduler *zero, bool training, MicroStep micro_step);
/* Whether the host must see all queued collectives done before the next boundary. A device's streams wait by
 * themselves. */
bool zero_scheduler_must_wait(const ZeroScheduler *zero);
/* Returns the number of collectives that it queued. */
int zero_scheduler_cross_boundary(ZeroScheduler *zero);

/* A pass crosses boundaries until it has started, then one between every two segments, then more until it has ended. */
bool zero_scheduler_has_started(const ZeroScheduler *zero);
bool zero_scheduler_has_ended(const ZeroScheduler *zero);
