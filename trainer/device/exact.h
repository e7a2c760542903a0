/* What every device's exact kernels follow, so that they give the same bits. Compile it without fused multiply-adds. */
#pragma once

#include "trainer/device/device.h"
#include "trainer/device/scalar.h"

/* A key's normal numbers come in runs of this many, each drawn from a child of the key. */
#define NORMAL_RUN 1024

/*
 * A sum of squares is cut into slices, whose sums are added in order. A slice's values are dealt to lanes, round after
 * round. Its sum is that of the values too few for a last round, then of each lane.
 */
#define SUM_SLICES 256
#define SUM_LANES 32

SCALAR int64_t sum_slice_length(int64_t count)
{
    return round_up(count / SUM_SLICES + 1, 1024);
}

/* The moments of a row that gets no gradient decay for ever, and subnormal numbers are slow. */
SCALAR float unless_tiny(float value)
{
    return fabsf(value) < 1e-32F ? 0 : value;
}

/* What a block of a moment is multiplied by to give its codes. No moment is tiny, so this is finite. */
SCALAR float inverse_of_absmax(float absmax)
{
    return absmax > 0 ? 1 / absmax : 0;
}

SCALAR void adamw_element(const AdamwArgs *a, float raw_gradient, float *weight, float *exp_avg, float *exp_avg_sq)
{
    float before = *weight, gradient = raw_gradient * a->gradient_scale + before * a->l2_penalty;
    float avg = unless_tiny(*exp_avg + (gradient - *exp_avg) * a->avg_rate);
    float avg_sq = unless_tiny(*exp_avg_sq + (gradient * gradient - *exp_avg_sq) * a->avg_sq_rate);

    *exp_avg = avg;
    *exp_avg_sq = avg_sq;
    *weight = before * a->retention - a->step_size * avg / (sqrtf(avg_sq) * a->deviation_scale + a->epsilon);
}
