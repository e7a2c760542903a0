/* Following jobs to their end: a live view on a terminal, and elsewhere a line for each change. */
#pragma once

#include "cmd/cli/view/job.h"
#include "cmd/spinctl/rpc/ask.h"

/* Takes the names of jobs and sweeps, and returns the exit code. `until_us` is a monotonic time, or INT64_MAX. */
int follow_to_the_end(char *const *names, int64_t until_us);
/* Does the same for names that are known to be those of different jobs. */
int follow_jobs(GStrv jobs);

/* Has Ctrl-C say that only the watching ends. `name` is of a job or a sweep, or NULL for several. */
void on_interrupt_leave_running(const char *name);
/* Prints the job's sentence on `stdout` or `stderr`. */
void print_status(FILE *stream, const JobStatus *status);
