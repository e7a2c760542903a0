/* Taking a job's files as they are at `apply`. It is slow work, so spinctl does it, and the controller stays free. */
#pragma once

#include "syncset/run/judge.h"

typedef struct Snapshots Snapshots;

/* Refuses SyncSets that clash with each other. `specs` must outlive it. */
Snapshots *snapshots_new(Specs *specs);
void snapshots_free(Snapshots *snapshots);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshots, snapshots_free)

/* Stores the files of SyncSet `index` in $SPIN_HOME, and returns its "apply_job" request, as a dry run. */
json_t *make_apply_request(Snapshots *snapshots, guint index, ApplyMode mode);
