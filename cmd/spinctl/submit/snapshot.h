/* Taking a job's files as they are at `apply`. It is slow work, so spinctl does it, and the controller stays free. */
#pragma once

#include "syncset/run/judge.h"

typedef struct Snapshots Snapshots;

/* Refuses SyncSets that clash with each other. `specs` must outlive it. */
Snapshots *snapshots_new(Specs *specs);
void snapshots_free(Snapshots *snapshots);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshots, snapshots_free)

/* Stores the files of SyncSet `index`, and returns the plan that names them. */
Plan *snapshots_take(Snapshots *snapshots, guint index, ApplyMode mode);

/*
 * The one way in which a client writes to Spin's folder: weights are too large to pass through the controller. It
 * stores the job's inputs by their content, and returns its plan. A command's `files` are taken relative to `folder`,
 * without the folders in `skipped`. `notes` may be NULL.
 */
Plan *store_inputs(const SyncSet *spec, const char *folder, const char *const *skipped, GPtrArray *notes,
                   GError **error);
