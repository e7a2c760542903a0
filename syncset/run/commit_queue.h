/*
 * Decides how the ranks' metrics and saves get into output_dir. Reports go in and tasks come out; the queue itself
 * touches no file. A save is committed once all its parts are reported and the metrics before it are written. Saves go
 * one at a time, oldest first, and one that nothing would keep is skipped.
 *
 * After each call that changes the queue, take its tasks and run them in that order, on one worker (commit_task.h):
 *
 *     for (CommitTask *task; (task = commit_queue_next(queue));)
 *         run it; then call commit_queue_end(queue, task) and commit_task_free(task)
 *
 * A TASK_COMMIT_SAVE may be held back while later tasks run, for example until its spooled files have been fetched.
 */
#pragma once

#include "syncset/protocol/rank_messages.h"
#include "syncset/spec/spec.h"

/* This file of a save is still in a node's spool. */
typedef struct {
    int source; /* This is what commit_queue_add_part was given. */
    char *name;
    int64_t bytes;
} SpooledFile;

/* The parts of one checkpoint that ranks have written to a folder of the attempt's staging folder. */
typedef struct {
    char *folder;
    int64_t step;
    int parts_missing;
    json_t *files;           /* This is the file set of all parts. */
    json_t *tensors, *state; /* These go into the manifest. */
    GPtrArray *spooled;      /* These are SpooledFiles. */
} StagedSave;

typedef struct {
    enum {
        TASK_WRITE_METRICS,
        TASK_COMMIT_SAVE,
        TASK_DISCARD_SAVE, /* Every save ends with this, whether it was committed, skipped or lost. */
    } kind;
    json_t *records; /* This array has the metrics to write. */
    StagedSave *save;
    char *why_lost;    /* The caller sets this if a part will never reach the staging folder. */
    bool is_committed; /* Running the task sets this. It may be true although the task failed, in rotating. */
} CommitTask;

void commit_task_free(CommitTask *task);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CommitTask, commit_task_free)

typedef struct CommitQueue CommitQueue;

/* The steps are those of output_dir's latest checkpoint and of the one that the attempt resumed. Both may be UNSET. */
CommitQueue *commit_queue_new(const TrainArgs *args, int64_t latest_step, int64_t resume_step);
void commit_queue_free(CommitQueue *queue);

void commit_queue_add_metric(CommitQueue *queue, const MetricReport *metric);
void commit_queue_add_part(CommitQueue *queue, const SavedReport *part, int source);

/* Returns NULL if there is nothing to do for now. The caller owns the task. */
CommitTask *commit_queue_next(CommitQueue *queue);
void commit_queue_end(CommitQueue *queue, CommitTask *task);

/* Whether every task that was handed out has ended. */
bool commit_queue_is_idle(const CommitQueue *queue);
/* Returns the step of output_dir's latest checkpoint, or UNSET. */
int64_t commit_queue_latest_step(const CommitQueue *queue);
