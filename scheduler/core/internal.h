/* What the files of the core share. */
#pragma once

#include "scheduler/core/core.h"

enum {
    STRIKES_TO_AVOID = 2,
    AVOID_MS = 10 * 60 * 1000,
    LONGEST_BACKOFF_MS = 60000,
};

/* job.c */
void job_touch(Cluster *cluster, Job *job);
void job_move(Cluster *cluster, Job *job, Phase phase);
void job_event(Cluster *cluster, Job *job, const char *type, const char *format, ...) G_GNUC_PRINTF(4, 5);
void command(Cluster *cluster, CommandKind kind, int64_t job, int64_t attempt, const char *node);
/* Decides what follows an attempt that has closed. */
void job_conclude(Cluster *cluster, Job *job);

/* attempt.c */
/* Starts one with the ranks that the job was just given. */
void attempt_begin(Cluster *cluster, Job *job);
/* Ends it, or gives one that is ending a graver reason; returns whether this is now the reason. */
bool attempt_end(Cluster *cluster, Job *job, Ending ending, const char *format, ...) G_GNUC_PRINTF(4, 5);
void attempt_lose_member(Cluster *cluster, Job *job, Member *member, const char *how);
void attempt_take_status(Cluster *cluster, Job *job, Member *member, const json_t *status);
/* Moves it on if what it waits for has happened, or is overdue. */
void attempt_advance(Cluster *cluster, Job *job);
/* Starts its timeouts anew, and repeats its commands. */
void attempt_wake(Cluster *cluster, Job *job);

/* node.c */
void nodes_check_silence(Cluster *cluster);
/* Gives avoided nodes one more chance once their time is up. */
void nodes_forgive(Cluster *cluster);
void nodes_remove_leaving(Cluster *cluster);

/* placement.c */
void place_jobs(Cluster *cluster);
