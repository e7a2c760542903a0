/*
 * The one way in which a client writes to Spin's folder: weights are too large to pass through the controller. These
 * store a job's inputs by their content, and return its plan. The caller has a hold on the blobs.
 */
#pragma once

#include "cmd/spinctl/submit/selection.h"
#include "syncset/run/plan.h"

/* `notes` may be NULL. */
Plan *store_training_inputs(const SyncSet *spec, const char *blob_folder, GPtrArray *notes, GError **error);
/* Takes what `paths` stand for, and what is in the snapshot `early` unless that is NULL. */
Plan *store_files(const SyncSet *spec, char *const *paths, const json_t *early, Selection *selection,
                  const char *blob_folder, GPtrArray *notes, GError **error);

/* Returns a set of the folders that are never part of a project's files. Add the jobs' results to it. */
GHashTable *skipped_folders_new(const char *project, const char *blob_folder);
void skip_results(GHashTable *skipped, const SyncSet *spec, const char *project);
