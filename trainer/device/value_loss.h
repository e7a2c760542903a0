/* What one logit adds to a ValueLoss, for the kernels of every device. */
#pragma once

#include "trainer/device/device.h"
#include "trainer/device/scalar.h"

typedef struct {
    float loss, slope;
    bool is_correct;
} LossTerm;

/* For a pair, `logit` is the difference of its two and `value` is 1. */
SCALAR LossTerm value_loss_term(ValueLoss loss, float logit, float value)
{
    float error = logit - value, small = scalar_exp(-fabsf(logit)), tail = small / (1 + small);

    if (loss == LOSS_SQUARED_ERROR)
        return (LossTerm){error * error, 2 * error, false};
    /* Written so, neither a large logit overflows nor a small gradient cancels. */
    return (LossTerm){(logit > 0 ? logit * (1 - value) : -logit * value) + log1pf(small),
                      logit > 0 ? 1 - value - tail : tail - value, (logit > 0) == (value >= 0.5F)};
}
