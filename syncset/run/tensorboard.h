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
    int64_t mirrored_bytes; /* This much of metrics.jsonl is in the file. */
    int64_t open_step;      /* Up to this step, a new record may replace an earlier one. */
    bool is_behind;         /* Appending will not do, so tensorboard_catch_up must mirror it all again. */
} Tensorboard;

/* Borrows from `spec`, and touches no file. */
void tensorboard_init(Tensorboard *board, const SyncSet *spec);
void tensorboard_clear(Tensorboard *board);

/* Appends the `line` that ends at `end_bytes` in metrics.jsonl, or else falls behind. It is safe to repeat. */
void tensorboard_add(Tensorboard *board, const char *line, int64_t end_bytes);

/* These two read the whole history, so they are slow. One failure ends the mirroring. */

/* Mirrors the records up to `step`. Call it before metrics_rewind. */
bool tensorboard_rewind(Tensorboard *board, int64_t step, GError **error);
/* No record may be added meanwhile. */
bool tensorboard_catch_up(Tensorboard *board, GError **error);
