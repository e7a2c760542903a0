/* Following jobs to their end: a live view on a terminal, and elsewhere a line for each change. */
#pragma once

#include "cmd/cli/view/job.h"
#include "cmd/spinctl/client.h"

/* Of jobs and sweeps; returns the exit code. `until_us` is a monotonic time, or INT64_MAX. */
int follow_to_the_end(char *const *names, int64_t until_us);

/* For every watcher. `name` is of a job or a sweep, or NULL for several. */
void on_interrupt_leave_running(const char *name);
/* Its sentence, on `stdout` or `stderr`. */
void print_status(FILE *stream, const json_t *status);
