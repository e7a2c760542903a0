/*
 * Choosing, while a command runs, which of its changes to its output folder can go to output_dir, and copying them
 * aside as a delta. The aim is that output_dir never holds a checkpoint half written, and never loses one before the
 * next is whole. All of this reads the disk, so it is for a worker.
 */
#pragma once

#include <stdatomic.h>

#include "syncset/base/json.h"

/* What one look at the folder remembers for the next. It starts as zeros. */
typedef struct {
    json_t *seen;                 /* These are the last look's changes, without the logs. */
    GHashTable *unfinished_since; /* It maps each file that was held back to an int64_t of monotonic time. */
    int64_t waiting_since_us;
} DeltaHistory;

typedef struct {
    const char *folder;
    const char *delta;         /* The copies go into this folder, which does not exist yet. */
    const json_t *delivered;   /* This file set is what output_dir has; {} stands for a file in an unknown state. */
    const GArray *supervisors; /* The descendants of these pid_t are the writers. */
    const atomic_bool *cancelled;
    int64_t now_us; /* It is monotonic. */
} DeltaRequest;

/* Adds to the entries of `delivered`, which `folder` is a fresh copy of, what tells a file from a look-alike. */
void folder_identify(const char *folder, json_t *delivered);
/* Returns a file set of how `folder` differs from `delivered`, deletions included, or NULL on failure. */
json_t *folder_changes(const char *folder, const json_t *delivered, GError **error);

/* Copies the changes that are ready into the delta and returns them, often none, or NULL on failure. */
json_t *output_delta_pack(DeltaHistory *history, const DeltaRequest *request, GError **error);
void delta_history_clear(DeltaHistory *history);
