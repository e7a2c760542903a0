/* Which rows make up each step. Their order depends on the seed and the epoch alone. */
#pragma once

#include "syncset/spec/train_spec.h"

/* A place in the data that holds whatever the batch size. */
typedef struct {
    int64_t epoch; /* finished ones */
    int64_t rows;  /* consumed in this one */
} Cursor;

/* Some rows of a file: those that `order` lists from `first` on, or without it the file's own. */
typedef struct {
    const int64_t *order;
    int64_t first, count;
} Selection;

static inline int64_t selection_row(Selection selection, int64_t index)
{
    return selection.order ? selection.order[selection.first + index] : selection.first + index;
}

/* One rank's run of the rows; the runs differ by at most one row, and may be empty. */
Selection selection_share(Selection selection, int rank, int world_size);

typedef struct Sampler Sampler;

Sampler *sampler_new(const TrainSpec *spec, int64_t rows, int64_t batch_size);
void sampler_free(Sampler *sampler);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sampler, sampler_free)

/* The next global batch, valid until the next call. Moves the cursor past it, to the next epoch if this one is over. */
Selection sampler_next(Sampler *sampler, Cursor *cursor);
/* Counts the finished epochs, and the fraction of the current one that its steps have covered. */
double sampler_epochs(const Sampler *sampler, Cursor cursor);
