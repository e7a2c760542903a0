/*
 * The kernels whose bits must not depend on the machine. This file is compiled without fused multiply-adds, and its
 * sums have an order that only the number of elements decides.
 */
#include "trainer/device/exact.h"
#include "trainer/device/block_moment.h"
#include "trainer/device/cpu/kernels/kernels.h"

void FOR_ISA(copy)(Device *device, const CopyArgs *args)
{
    const Matrix *from = &args->from;

#pragma omp parallel for if (is_large(from))
    for (int64_t at = 0; at < from->columns; at += SPAN) {
        int64_t count = MIN(SPAN, from->columns - at);
        float buffer[SPAN];

        if (from->type == args->to.type && !args->to.accumulate)
            memmove(matrix_at(&args->to, 0, at), matrix_at(from, 0, at), count * type_bytes(from->type));
        else
            span_store(&args->to, 0, at, count, span_load(from, 0, at, count, buffer));
    }
}

void FOR_ISA(fill_normal)(Device *device, const FillNormalArgs *args)
{
    int64_t first = args->first, end = first + args->count;
    float mean = args->mean, deviation = args->deviation, *values = args->values;

#pragma omp parallel for if (args->count >= PARALLEL_ELEMENTS)
    for (int64_t at = first / NORMAL_RUN * NORMAL_RUN; at < end; at += NORMAL_RUN) {
        RandomKey key = random_derive(args->key, at / NORMAL_RUN);
        int count = MIN(NORMAL_RUN, end - at);

        for (int i = MAX(first - at, 0); i < count; i++)
            values[at - first + i] = mean + deviation * random_normal(key, i);
    }
}

static double slice_squares(const float *values, int64_t count)
{
    double lanes[SUM_LANES] = {0}, sum = 0;
    int64_t at = 0;

    for (; at + SUM_LANES <= count; at += SUM_LANES) {
        span_prefetch(&(Matrix){(float *)values, TYPE_F32}, 0, at + SPAN, SUM_LANES);
        for (int i = 0; i < SUM_LANES; i++)
            lanes[i] += (double)values[at + i] * values[at + i];
    }
    for (; at < count; at++)
        sum += (double)values[at] * values[at];
    for (int i = 0; i < SUM_LANES; i++)
        sum += lanes[i];
    return sum;
}

static void add_squares(const Floats *args, double *sum)
{
    int64_t slice = sum_slice_length(args->count);
    double sums[SUM_SLICES] = {0};

#pragma omp parallel for if (args->count >= PARALLEL_ELEMENTS)
    for (int64_t at = 0; at < args->count; at += slice)
        sums[at / slice] = slice_squares(args->values + at, MIN(slice, args->count - at));
    for (int i = 0; i < SUM_SLICES; i++)
        *sum += sums[i];
}

void FOR_ISA(sum_squares)(Device *device, const Floats *arrays, int count, double *sum)
{
    for (int i = 0; i < count; i++)
        add_squares(&arrays[i], sum);
}

SCALAR void adamw_elements(const AdamwArgs *a, int64_t at, int64_t count, float *exp_avg, float *exp_avg_sq)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        adamw_element(a, a->gradients[at + i], &a->weights[at + i], &exp_avg[i], &exp_avg_sq[i]);
}

/* The weights move by the moments as they are before they are rounded. */
SCALAR void adamw_8bit_block(const AdamwArgs *a, const DynamicTable *tables, int64_t at, int64_t count)
{
    float exp_avg[MOMENT_BLOCK], exp_avg_sq[MOMENT_BLOCK];

    span_prefetch(&(Matrix){a->weights, TYPE_F32}, 0, at + MOMENT_BLOCK, MOMENT_BLOCK);
    block_moment_load(a->avg_8bit, at, count, &tables[true], exp_avg);
    span_prefetch(&(Matrix){(float *)a->gradients, TYPE_F32}, 0, at + MOMENT_BLOCK, MOMENT_BLOCK);
    block_moment_load(a->avg_sq_8bit, at, count, &tables[false], exp_avg_sq);
    adamw_elements(a, at, count, exp_avg, exp_avg_sq);
    block_moment_store(a->avg_8bit, at, count, true, exp_avg);
    block_moment_store(a->avg_sq_8bit, at, count, false, exp_avg_sq);
}

G_STATIC_ASSERT(SPAN % MOMENT_BLOCK == 0);

static void adamw_span(AdamwArgs a, const DynamicTable *tables, int64_t at, int64_t count)
{
    if (a.exp_avg)
        adamw_elements(&a, at, count, a.exp_avg + at, a.exp_avg_sq + at);
    else
        for (int64_t done = 0; done < count; done += MOMENT_BLOCK)
            adamw_8bit_block(&a, tables, at + done, MIN(MOMENT_BLOCK, count - done));
    if (a.rounded.data)
        span_store(&a.rounded, 0, at, count, a.weights + at);
}

void FOR_ISA(adamw)(Device *device, const AdamwArgs *updates, int count)
{
    DynamicTable tables[2];

    dynamic_table_fill(&tables[false], false);
    dynamic_table_fill(&tables[true], true);
    for (const AdamwArgs *args = updates; args < updates + count; args++) {
#pragma omp parallel for if (args->count >= PARALLEL_ELEMENTS)
        for (int64_t at = 0; at < args->count; at += SPAN)
            adamw_span(*args, tables, at, MIN(SPAN, args->count - at));
    }
}
