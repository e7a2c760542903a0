/*
 * What one attempt does in a job's output_dir. The folder is the truth, and the database follows it. While an engine's
 * attempt lives, the controller holds the folder's lock. Opening, committing and exporting may be slow, and run on a
 * thread.
 */
#pragma once

#include "syncset/base/files.h"
#include "syncset/run/plan.h"
#include "syncset/run/tensorboard.h"

typedef struct {
    SyncSet *spec;
    Plan *plan;
    char *token;   /* of the attempt, unique among all controllers */
    char *staging; /* its own folder in output_dir */
    bool remote;   /* some node is not this machine */
    Fd lock;
    int64_t metrics_bytes; /* where the next record goes */
    Tensorboard board;

    /* What opening found. */
    char *resume_path;
    int64_t resume_step, latest_step;
    json_t *restore;  /* a file set of what a command has written so far, or NULL */
    GPtrArray *notes; /* for the user */
} OutputDir;

void output_dir_init(OutputDir *folder, const Definition *definition, const char *token, bool remote);
void output_dir_clear(OutputDir *folder);

/* For a run that starts at step 0, and would write over a model. */
bool output_dir_check_no_model(const SyncSet *spec, GError **error);
/* Locks it, finds the checkpoint to start from, and sets aside whatever would come after that. */
bool output_dir_open(OutputDir *folder, GError **error);
/* For a controller that has restarted: locks it again, and checks that no other has used it meanwhile. */
bool output_dir_reclaim(OutputDir *folder, GError **error);

/* Writes at an offset, so that going through an attempt's records again writes the same bytes again. */
bool output_dir_add_metric(OutputDir *folder, const json_t *record, GError **error);

/* Whether this attempt has committed that step already. */
bool output_dir_has_committed(const OutputDir *folder, int64_t step);
/* Commits the folder `name` of the staging folder, then rotates. `description` is {"step", "tensors", "state"}. */
bool output_dir_commit(const OutputDir *folder, const char *name, const json_t *files, json_t *description,
                       GError **error);
/* Writes the final model from the latest checkpoint, which must be of the last step; or, if asked, from the best. */
bool output_dir_export(const OutputDir *folder, GError **error);
