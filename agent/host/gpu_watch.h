/* Who has which of the node's GPUs: this agent's gangs, other agents' gangs, or other programs. */
#pragma once

#include "agent/host/gpus.h"
#include "syncset/base/files.h"
#include "syncset/protocol/messages.h"

typedef struct GpuWatch GpuWatch;

/* Looks at once, and then every few seconds for as long as the process lasts. */
GpuWatch *gpu_watch_start(Gpus *gpus, void (*changed)(void *data), void *data);
GpuUseReport *gpu_watch_use(GpuWatch *watch);

typedef struct {
    uint64_t ids;
    bool is_shared;
    Fd fd; /* It is -1 unless they are held. */
} GpuClaim;

/*
 * Locks all of them or none (claims.h). If one is taken, the error is SPIN_ERROR_INPUT and names the holder, and
 * `changed` has been called. A GPU that the driver does not list has no UUID, and so no lock.
 */
bool gpu_watch_claim(GpuWatch *watch, GpuClaim *claim, GError **error);
/* The claim need not be held. */
void gpu_watch_release(GpuWatch *watch, GpuClaim *claim);
