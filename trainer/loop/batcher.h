/* Lays rows of a file end to end on the device, with their targets, as a Batch describes it. */
#pragma once

#include "trainer/loop/sampler.h"
#include "trainer/objective/objective.h"

/* Rounds up to one of a few sizes, at most 1/16 larger, so that the device reuses its plans for matmuls. */
int64_t batch_padded_tokens(int64_t tokens);

/* What one row needs room for, given the longest side of any row in the job's files. */
BatchExtent batch_longest(const TrainSpec *spec, int64_t longest_row);
/* The padded size of the largest batch. Evaluation during training makes do with the room that training needs. */
BatchExtent batch_capacity(const TrainArgs *args, BatchExtent longest);

/* Whether a step takes several passes. If not, activations can lie where the gradients will be. */
bool batch_is_accumulated(const TrainArgs *args, int64_t global_batch_size, int world_size);

typedef struct Batcher Batcher;

/* `config` is the model's, resolved. With `pads`, batches are padded to batch_padded_tokens(). */
Batcher *batcher_new(Device *device, const Objective *objective, const json_t *config, BatchExtent capacity,
                     BatchExtent longest, bool pads, GError **error);
void batcher_free(Batcher *batcher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Batcher, batcher_free)

/*
 * Takes at most `max_rows` rows off the front of `rows`, as many as fit. `batch_start` is where their global batch
 * starts. The result is valid until the next call.
 */
const Batch *batcher_take(Batcher *batcher, const RowFile *file, Selection *rows, int64_t max_rows,
                          int64_t batch_start);
/* Counts the calls of batcher_take() that would use up the rows. */
int64_t batcher_count(const Batcher *batcher, const RowFile *file, Selection rows, int64_t max_rows);

typedef struct {
    int64_t tokens;
    int64_t targets; /* what the summed loss is divided by */
} BatchSize;

BatchSize selection_size(Selection selection, const RowFile *file);
