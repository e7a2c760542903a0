/* All that a run needs to go on, beside its tensors. Every rank has the same. */
#pragma once

#include "trainer/loop/loss_scaler.h"
#include "trainer/loop/sampler.h"

/* The running totals of the epoch that the last step was in. */
typedef struct {
    int64_t epoch, steps;
    double loss, seconds; /* summed over its steps; the seconds are each rank's own */
} EpochSums;

typedef struct {
    int64_t step;    /* batches consumed */
    int64_t updates; /* applied */
    Cursor cursor;
    /* Kept while the arguments that gave it stay, so that adding steps to a run does not warm it up again. */
    int64_t warmup_steps;
    double warmup_ratio;
    double unlogged_loss; /* summed over the steps since the last log */
    int64_t unlogged_steps;
    bool evaluation_due;
    LossScaler scaler;
    EpochSums epoch_sums;
} TrainState;

json_t *state_to_json(const TrainState *state);
bool state_from_json(TrainState *state, const json_t *json, GError **error);
