/* All that a run needs to go on, beside its tensors. Every rank has the same. */
#pragma once

#include "trainer/device/device.h"
#include "trainer/loop/early_stopping.h"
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
    int64_t warmup_steps; /* See schedule_resumed_warmup_steps(). */
    double warmup_ratio;
    double unlogged_loss; /* summed over the steps since the last log */
    int64_t unlogged_steps;
    PreferenceScore unlogged_preference; /* DPO's, summed likewise */
    bool evaluation_due;
    LossScaler scaler;
    EpochSums epoch_sums;
    EarlyStopping early_stopping;
} TrainState;

json_t *state_to_json(const TrainState *state);
bool state_from_json(TrainState *state, const json_t *json, GError **error);
