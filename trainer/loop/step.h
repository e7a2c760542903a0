/* A training step. During it, the gang may agree to stop. */
#pragma once

#include "trainer/loop/rank.h"

typedef struct {
    double loss, learning_rate, gradient_norm;
    double loss_scale;          /* The scale that the step was computed with. */
    int64_t tokens;             /* of the global batch */
    Cursor cursor;              /* The place in the data after that batch. */
    PreferenceScore preference; /* DPO's means over that batch. */
} Step;

/*
 * Computes and reduces the next global batch's gradients, and changes nothing that a checkpoint holds. Fills in all of
 * `step` but the learning rate; the loss and the norm are unscaled. After an overflow the norm is not finite, on every
 * rank.
 */
bool step_compute(Trainer *rank, double loss_scale, Step *step, GError **error);
/*
 * Updates the weights and moments, but not the TrainState. It cannot fail and waits for no one, so a rank is never
 * caught between two steps.
 */
void step_apply(Trainer *rank, const Step *step);
