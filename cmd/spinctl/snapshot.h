/* Taking a job's files as they are at `apply`. It is slow work, so spinctl does it, and the controller stays free. */
#pragma once

#include "syncset/spec.h"

/* Stores them in `blob_folder` and returns the start of a plan (scheduler/plan.h). `folder` is that of the spec's file.
 */
json_t *snapshot_job(const SyncSet *spec, const char *folder, const char *blob_folder, GPtrArray *notes,
                     GError **error);
