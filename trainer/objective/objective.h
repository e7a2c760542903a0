/*
 * All that differs between the values of `train.task`: the kind of model, what a row becomes, and the loss. A new task
 * is a file like causal_lm.c and a row in objective.c. Its name, fields and metrics are in `task_rules` (train_spec.h).
 *
 * A saved model does not record its task, so `generate` and `export` go by its ModelKind alone.
 */
#pragma once

#include "trainer/data/rows.h"
#include "trainer/model/families/family.h"

/* One position of a Batch. */
typedef struct {
    int32_t id, target, type;
} BatchToken;

/* What an answer's tokens may refer to, beside their row. */
typedef struct {
    int32_t pooled_place;  /* The place in the batch of the token that a classifier reads. */
    int32_t decoder_start; /* The model's `decoder_start_token_id`. */
} AnswerContext;

typedef struct {
    const ModelKind *model_kind;

    /* How the data is tokenized and stored. */
    RowKind (*row_kind)(const DataSpec *data);
    /* Rows have a class. The data may then set the size of the head, so stored weights are fitted after it is read. */
    bool has_labels;

    /*
     * How many tokens a row puts on each side of a Batch, and which. A packed row comes one example at a time.
     * `answer_token` is NULL if it has no answers.
     */
    BatchExtent (*row_extent)(Row row);
    BatchToken (*row_token)(Row row, int position);
    BatchToken (*answer_token)(Row row, int position, AnswerContext context);

    /* Adds the loss, summed over the targets, to the pass's score, and starts the backward pass. */
    HeadFunction loss;
} Objective;

extern const Objective causal_lm_objective, seq2seq_objective, classification_objective, dpo_objective;

const Objective *objective_of(const TrainSpec *spec);
/* Refuses a resolved configuration whose model cannot be trained for the spec's task, or at its length. */
bool objective_check_model(const TrainSpec *spec, const json_t *config, GError **error);
