/*
 * What the descendants of this process, a subreaper, have used. Memory is what they could not give back: anonymous and
 * shared-memory pages and their swap, each page once however many map it, and never the pages of files.
 */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t memory_bytes; /* now; only an upper bound while that is below the peak and the limit */
    int64_t peak_memory_bytes, cpu_ms;
    int64_t most_borrowed_bytes; /* of the files and shared pages that any one process has had mapped */
} ProcessUsage;

void usage_sample(ProcessUsage *usage, int64_t limit_bytes);
/* When all have been reaped: adds what the kernel has counted between the samples. */
void usage_conclude(ProcessUsage *usage);
