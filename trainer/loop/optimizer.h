/* Adam and clipping, as the Trainer and DeepSpeed have them, on the shards that this rank updates. */
#pragma once

#include "trainer/parallel/parameters.h"

/*
 * This rank's term of the gradient's squared norm. It sums the same elements, and so has the same bits, at each stage.
 */
double optimizer_gradient_squares(Parameters *parameters);

/*
 * The update that follows `updates` earlier ones. The gradients are `loss_scale` times too large; `gradient_norm` is
 * their true norm, before clipping.
 */
void optimizer_update(Parameters *parameters, const TrainArgs *args, int64_t updates, double learning_rate,
                      double gradient_norm, double loss_scale);
