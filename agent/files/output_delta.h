/*
 * Choosing which of a command's changes can go to output_dir, and packing them as a delta. The aim is that output_dir
 * never holds a checkpoint half written, and never loses one before the next is whole. All of this reads the disk, so
 * it is for a worker.
 */
#pragma once

#include "agent/files/output_scan.h"

/* What one look at the files remembers for the next. It starts as zeros. */
typedef struct {
    Checksum seen;                /* It stands for the last look's changes, without the logs. */
    GHashTable *unfinished_since; /* It maps each file that was held back to an int64_t of monotonic time. */
    int64_t waiting_since_us;
} DeltaHistory;

typedef struct {
    OutputScan scan;           /* Once the command has ended, nothing is held back and no large file is copied. */
    const char *delta;         /* This folder does not exist yet. It is made only if there is something to send. */
    bool may_be_empty;         /* It is made even if there is not. */
    const GArray *supervisors; /* The descendants of these pid_t are the writers. */
    int64_t now_us;            /* It is monotonic. */
} DeltaRequest;

/* Returns the file set of the delta's listing and contents, which is empty if there is no delta, or NULL on failure. */
json_t *output_delta_pack(DeltaHistory *history, const DeltaRequest *request, GError **error);
void delta_history_clear(DeltaHistory *history);
