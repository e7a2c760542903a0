/*
 * The one way in which a client writes to Spin's folder: weights are too large to pass through the controller. These
 * store a job's inputs by their content, and return its plan. The caller has a hold on the blobs.
 */
#pragma once

#include "cmd/spinctl/submit/selection.h"
#include "trainer/prepare/memory_estimate.h"

/* `node_limit` and `notes` may be NULL. Unless the job `is_fresh`, a batch size of `auto` keeps its choice. */
Plan *store_training_inputs(const SyncSet *spec, const char *blob_folder, NodeLimit node_limit, bool is_fresh,
                            GPtrArray *notes, GError **error);
/* Takes what `paths` stand for, and what is in the snapshot `early` unless that is NULL. */
Plan *store_files(const SyncSet *spec, char *const *paths, const json_t *early, Selection *selection,
                  const char *blob_folder, GPtrArray *notes, GError **error);

/* Returns a Selection's `results`, with Spin's own folder. Add the jobs' to it, or every run would be an edit. */
GHashTable *result_folders_new(const char *blob_folder);
void result_folders_add(GHashTable *results, const SyncSet *spec);
