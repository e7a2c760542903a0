/* The two things that a gang computes. Either may learn that the gang is stopping. */
#pragma once

#include "trainer/loop/rank.h"

typedef struct {
    double loss, learning_rate, gradient_norm;
    double loss_scale; /* as given */
    int64_t tokens;    /* of the global batch */
    Cursor cursor;     /* after it */
} Step;

/*
 * Sums the next global batch's gradients, and changes nothing that a checkpoint holds. Fills in all but the learning
 * rate, free of `loss_scale`. After an overflow the norm is not finite, on every rank.
 */
bool step_compute(Trainer *rank, double loss_scale, Step *step, GError **error);
/* Updates the weights and moments, not the state. Cannot fail and waits for no one, so a rank is never caught between
 * two steps. */
void step_apply(Trainer *rank, const Step *step);

/* Reports on every validation set. If the gang stops first it reports nothing, and the evaluation stays due. */
bool evaluate(Trainer *rank, GError **error);
