/* The ranks' metrics and checkpoints on their way into output_dir. One checkpoint is committed at a time, oldest first.
 */
#pragma once

#include "syncset/run/output_dir.h"

typedef struct {
    OutputDir *folder;
    void (*committed)(void *data); /* or failed to */
    void *data;

    int64_t step;       /* of the latest checkpoint, or UNSET */
    GError *last_error; /* why a later one was lost */
    bool busy;          /* a whole checkpoint is not yet committed */
    GQueue saves;
} Results;

/* A failure to write is a warning: training goes on, and the next checkpoint may fit. */
void results_take_metric(Results *results, const json_t *record);
void results_take_part(Results *results, const json_t *saved);
