/* AdamW, clipping and the learning rate's schedules, as the Trainer has them. */
#pragma once

#include "trainer/loop/parameters.h"

int64_t schedule_warmup_steps(const TrainArgs *args, int64_t max_steps);
/* For the update that follows `updates` earlier ones. */
double schedule_learning_rate(const TrainArgs *args, int64_t warmup_steps, int64_t max_steps, int64_t updates);

/* Likewise. `gradient_norm` is that of all gradients, before clipping. */
void optimizer_update(Parameters *parameters, const TrainArgs *args, int64_t updates, double learning_rate,
                      double gradient_norm);
