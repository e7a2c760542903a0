/*
 * What one attempt does in a job's output_dir, under the controller or under `spin-agent train`. The folder is the
 * truth, and the database follows it. An engine's attempt holds the folder's lock for as long as it lives. Only
 * output_dir_init is sure not to block, so the rest runs on a worker.
 */
#pragma once

#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/run/plan.h"
#include "syncset/run/tensorboard.h"

typedef struct {
    SyncSet *spec;
    Plan *plan;
    char *token;   /* It names the attempt, uniquely among all controllers. */
    char *staging; /* This is the attempt's own folder in output_dir. */
    bool remote;   /* Some node is not this machine. */
    Fd lock;
    int64_t metrics_bytes; /* The next record goes at this offset. */
    Tensorboard board;

    /* Opening sets these. */
    char *resume_path;
    int64_t resume_step, latest_step;
    json_t *restore;  /* It is the file set that a command has written so far, or NULL. */
    GPtrArray *notes; /* These are sentences for the user. */
} OutputDir;

void output_dir_init(OutputDir *folder, const Definition *definition, const char *token, bool remote);
void output_dir_clear(OutputDir *folder);

/* Refuses a run that would start at step 0 and write over a model. */
bool output_dir_check_no_model(const SyncSet *spec, GError **error);
/* Locks it, finds the checkpoint to start from, and sets aside whatever would come after that. */
bool output_dir_open(OutputDir *folder, GError **error);
/* Locks it again after the controller has restarted, and checks that no other has used it meanwhile. */
bool output_dir_reclaim(OutputDir *folder, GError **error);
void output_dir_unlock(OutputDir *folder);

/* Writes at an offset, so that going through an attempt's records again writes the same bytes again. */
bool output_dir_add_metric(OutputDir *folder, const json_t *record, GError **error);

/* The rule borrows from the folder. */
BestRule output_dir_best_rule(const OutputDir *folder);
/* Sets `best` to UNSET if there is no metric to go by, or no checkpoint has been evaluated on today's rows. */
bool output_dir_find_best(const OutputDir *folder, int64_t *best, GError **error);
/* Writes the final model from the latest checkpoint, which must be of the last step; or, if asked, from the best. */
bool output_dir_export(const OutputDir *folder, GError **error);
