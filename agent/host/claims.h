/*
 * Kernel locks that keep the jobs of all users and controllers on this machine apart. A claim is a descriptor with
 * locks on byte ranges of a device that anyone may open and nobody but root can replace. It needs no file and no
 * cleanup: the kernel frees the locks when the last process that has the descriptor is gone.
 */
#pragma once

#include <sys/types.h>

#include "syncset/base/files.h"

/* Returns a claim on nothing, or -1. */
Fd claim_open(GError **error);
/* Frees the locks at once, whoever else still has the descriptor. */
void claim_close(Fd *claim);

/* Both return false if it is taken. Shared locks on a GPU exclude only those that are not shared. */
bool claim_cpu(Fd claim, int id);
bool claim_gpu(Fd claim, const char *uuid, bool is_shared);

typedef struct {
    bool is_held, is_shared;
    uid_t user;
} GpuLock;

/* Looks for a lock on that GPU other than the claim's own. */
GpuLock claim_find_rival(Fd claim, const char *uuid);
