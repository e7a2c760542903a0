/* Removes from $SPIN_HOME the snapshots that no job names, and the folders of jobs that are gone. */
#pragma once

#include "scheduler/store/state.h"

typedef struct {
    bool is_thorough; /* Otherwise, an unnamed snapshot stays for two days, since an edit may name it again. */
    bool dry_run;
    /* The sweep stores a list for the nodes, of the blobs that jobs in the phases before this one name. */
    Phase lists_before;
} SweepOptions;

typedef struct {
    int64_t bytes;
    bool is_put_off; /* An `apply` holds some blobs that no job names yet. */
    Blob list;       /* It has a checksum on each line. An empty one is not stored. */
} SweepResult;

typedef struct HomeSweep HomeSweep;

/* Notes what the stored jobs name. */
HomeSweep *home_sweep_new(State *state, SweepOptions options, GError **error);
/* It is for a thread, and frees the sweep. Jobs may be applied meanwhile. */
bool home_sweep_run(HomeSweep *sweep, SweepResult *result, GError **error);
