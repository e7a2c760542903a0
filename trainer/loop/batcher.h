/* Lays rows of a file end to end on the device, with their targets. Each example of a packed row is a row of the Batch.
 */
#pragma once

#include "trainer/loop/sampler.h"
#include "trainer/objective/objective.h"

/* Rounds up to one of a few sizes, at most 1/16 larger, so that the device reuses its plans for matmuls. */
int64_t batch_padded_tokens(int64_t tokens);

/* A pass has room for the longest row, or for a batch of usual ones. A batch that needs more takes several passes. */
typedef struct {
    BatchExtent longest, usual;
} RowRoom;

/* Without `max_length`, the first release cut every row here. */
#define FIRST_DEFAULT_MAX_LENGTH 1024

/*
 * In these three, `longest_row` is the longest side of any row in the job's files, or where they would be cut. `train`
 * is NULL if the job only evaluates.
 *
 * Splitting a batch changes its rounding, so it is not done to rows that a run of the first release may have.
 */
bool batch_may_split(const DataSpec *data, const RowFile *train, int64_t longest_row);
int64_t batch_usual_row(const RowFile *train, int64_t longest_row);
RowRoom batch_row_room(const TrainSpec *spec, const RowFile *train, int64_t longest_row);
/* Makes room for the pairs that this model cannot share a prompt between. */
RowRoom batch_room_for_model(RowRoom room, const Model *model);
/* The padded size of the largest pass. Evaluation during training makes do with the room that training needs. */
BatchExtent batch_capacity(const TrainArgs *args, RowRoom room);

/* Whether a step may take several passes. If not, activations can lie where the gradients will be. */
bool batch_is_accumulated(const TrainArgs *args, RowRoom room, int64_t global_batch_size, int world_size);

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
/* Batches of pairs take their reference's log-probabilities from here: two for each row of the file. */
void batcher_use_reference(Batcher *batcher, const float *logps);
/* Counts the calls of batcher_take() that would use up the rows. */
int64_t batcher_count(const Batcher *batcher, const RowFile *file, Selection rows, int64_t max_rows);

typedef struct {
    int64_t tokens;
    int64_t targets; /* what the summed loss is divided by */
} BatchSize;

BatchSize selection_size(Selection selection, const RowFile *file);
