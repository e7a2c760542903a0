/*
 * The lock that keeps two runs of the engine out of one output_dir. It is a flock on .spin/lock, which network file
 * systems honour, and one on the folder itself, which still holds on this machine if the user deletes .spin.
 */
#pragma once

#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"

typedef struct {
    Fd folder, file;
} OutputLock;

#define OUTPUT_LOCK_NONE ((OutputLock){-1, -1})

/* Creates the folder if it must. That another has the lock is a SPIN_ERROR_INPUT. */
bool output_lock_take(OutputLock *lock, const char *output_dir, GError **error);
/* Whether it is still the lock of what has that path. */
bool output_lock_holds(const OutputLock *lock, const char *output_dir);
void output_lock_release(OutputLock *lock);

/* The lock's file names the `run` and the `attempt` that had it last. */
bool output_lock_sign(const OutputLock *lock, const char *run, const char *attempt, GError **error);
/* Both members are NULL if it names none. */
CheckpointJob *output_lock_signature(const char *output_dir);
