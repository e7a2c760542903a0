/*
 * metrics.jsonl, mirrored as one TensorBoard run: a folder with one event file, which holds each record once.
 *
 * The file only grows. When the history loses or changes a record, a folder with a new name takes the old one's place,
 * since that is the only retraction that all of TensorBoard's readers obey while they watch. The file is named by the
 * time of the history's first record, so it is found again with no state, and no other history's is touched.
 */
#pragma once

#include "syncset/spec/spec.h"

typedef struct {
    const char *output_dir;
    char *folder; /* It holds the runs. It is NULL if none is wanted, or after a failure. */

    char *file;
    int64_t bytes;     /* The file has this many, unless someone has changed it. */
    int64_t open_step; /* Up to this step, a new record may replace an earlier one. */
} Tensorboard;

/* Borrows from `spec`, and touches no file. */
void tensorboard_init(Tensorboard *board, const SyncSet *spec);
void tensorboard_clear(Tensorboard *board);

/* One failure of these two ends the mirroring. */

/* Mirrors the records up to `step`. It reads the whole history, so it is slow. Call it before metrics_rewind. */
bool tensorboard_rewind(Tensorboard *board, int64_t step, GError **error);
/* Takes the lines that have just been appended to metrics.jsonl. Where appending will not do, it mirrors it all again.
 */
bool tensorboard_add(Tensorboard *board, const char *lines, GError **error);
