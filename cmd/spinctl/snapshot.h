/* Taking a job's files as they are at `apply`. It is slow work, so spinctl does it, and the controller stays free. */
#pragma once

#include "syncset/spec.h"

/* Both store them in `blob_folder`, and return the start of a plan (scheduler/plan.h). */

json_t *snapshot_training(const SyncSet *spec, const char *blob_folder, GPtrArray *notes, GError **error);
/* A command's. `folder` is that of the spec's file; the folders `skipped` are left out unless they are named. */
json_t *snapshot_files(const SyncSet *spec, const char *folder, const char *const *skipped, const char *blob_folder,
                       GError **error);
