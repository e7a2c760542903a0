/* DeepSpeed's loss scale for fp16: it halves on overflows, and doubles after a window without one. */
#pragma once

#include "syncset/spec/train_spec.h"

/* All zero before the first step, and while the scale is not dynamic. */
typedef struct {
    double scale;
    int64_t hysteresis;  /* at 1, an overflow halves the scale; above, it counts this down */
    int64_t clean_steps; /* since the last overflow */
} LossScaler;

/* Returns the scale of the next step, which is 1 without fp16. */
double loss_scaler_scale(const LossScaler *scaler, const TrainArgs *args);
/* Call it after that step. Returns false for an overflow that ends training: at the minimum scale, or without fp16. */
bool loss_scaler_update(LossScaler *scaler, const TrainArgs *args, bool overflowed);
