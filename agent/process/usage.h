/*
 * What the descendants of this process, a subreaper, have used. Memory is what they could not give back: anonymous and
 * shared-memory pages and their swap, each page once however many map it, and never the pages of files.
 */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t memory_bytes; /* It is only an upper bound while it is below the peak and the limit. */
    int64_t peak_memory_bytes, cpu_ms;
    int64_t most_borrowed_bytes; /* No process has had more of files and shared pages mapped. */
} ProcessUsage;

void usage_sample(ProcessUsage *usage, int64_t limit_bytes);
/* Adds what the kernel has counted between the samples. Call it when all have been reaped. */
void usage_conclude(ProcessUsage *usage);
