/* The request that hands the controller all jobs of one `apply`, and the one that signals a job's ranks. */
#pragma once

#include "syncset/protocol/private_values.h"
#include "syncset/run/judge.h"

/* Each travels as its difference from the one before, so the members of a sweep take little room, and share memory. */
typedef struct {
    GPtrArray *definitions; /* The files that their plans name are in the blob folder already. */
} JobBatch;

/* Refuses a batch that would not fit in a message. */
bool job_batch_check_size(const JobBatch *batch, GError **error);

/*
 * `spinctl apply` with this option and the blob folder reads a Definition from standard input, and prints its Plan with
 * the late inputs read. Standard error has its notes, or else why it failed. It is for the controller alone.
 */
#define LATE_INPUTS_OPTION "--read-late-inputs"

/* If one job is refused, none is applied. */
typedef struct {
    JobBatch *jobs;
    PrivateValues *private;
    ApplyMode mode;
    bool dry_run;
} ApplyJobs;

typedef struct {
    char *summary;
    bool changed, is_pending;
    int64_t max_steps, global_batch_size;
    int64_t stamp; /* Unless it is 0, the job's plan is partial, and its late inputs can be read already. */
} AppliedJob;

typedef struct {
    GPtrArray *jobs; /* These are AppliedJobs, in the order of the request. */
} JobsApplied;

typedef struct {
    const char *name;
    int signal; /* It is SIGUSR1 or SIGUSR2. */
} SignalJob;

extern const Codec apply_jobs_codec, signal_job_codec;
DECLARE_CODEC(JobsApplied, jobs_applied)
