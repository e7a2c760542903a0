/* The table of families, and what is done alike with a model of any of them. */
#pragma once

#include "trainer/model/families/family.h"

/* Returns NULL if there is none of that name. */
const Family *family_find(const char *model_type);
/* Takes a resolved configuration, as model_new() does. */
const Family *model_family(const json_t *config);
/* Lists the families of a kind, or with NULL all of them, in a string for g_free. */
char *family_names(const ModelKind *kind);

int32_t model_first_position(const json_t *config);
/*
 * Fills a Batch's `position_ids`, in host memory. Each row counts from `first_position` on. The number before that is
 * RoBERTa's padding id: a token with this id has it as its position too, and is not counted.
 */
void number_positions(int32_t first_position, const int32_t *ids, const int32_t *positions, int64_t tokens,
                      int32_t *position_ids);

Model *model_new(const json_t *config);
void model_free(Model *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, model_free)

/* The Trainer goes by names, which spares T5's tables of biases too. */
static inline bool weight_is_spared_decay(const Weight *weight)
{
    return weight->is_vector || strstr(weight->name, "bias");
}

/* Runs one pass: forward, through the head by `apply_head`, and then backward if it trains. */
void model_run(const Model *model, HeadFunction apply_head, Tape *tape, const Batch *batch, Pass pass);
/* Returns a tape that has measured such passes over batches up to `capacity`, and has no device yet. */
Tape *model_measure(Model *model, HeadFunction apply_head, const TrainArgs *args, BatchExtent capacity, bool on_gpu);

/* Lists the weights that a checkpoint holds, as [{"name": ..., "shape": [...]}]. */
json_t *model_describe_weights(const Model *model);
