/*
 * This folder is compiled once for each instruction set, with ISA set to its name. Kernels are plain loops over floats
 * for the compiler to vectorize; they read and write matrices a span at a time, and so never mention a number type.
 */
#pragma once

#include <omp.h>

#include "trainer/device/cpu/kernels/context.h"
#include "trainer/device/scalar.h"

#define FOR_ISA(name) G_PASTE(name##_, ISA)

void FOR_ISA(embed)(Device *device, const EmbedArgs *args);
void FOR_ISA(embed_backward)(Device *device, const EmbedArgs *args);
void FOR_ISA(mean_pool)(Device *device, const PoolArgs *args);
void FOR_ISA(mean_pool_backward)(Device *device, const PoolArgs *args);
void FOR_ISA(matmul)(Device *device, const MatmulArgs *args);
void FOR_ISA(packed_matmul)(Device *device, const MatmulArgs *args);
void FOR_ISA(matvec)(Device *device, const MatmulArgs *args);
void FOR_ISA(column_sums)(Device *device, const ColumnSumsArgs *args);
void FOR_ISA(add_dropout)(Device *device, const AddDropoutArgs *args);
void FOR_ISA(layer_norm)(Device *device, const NormArgs *args);
void FOR_ISA(layer_norm_backward)(Device *device, const NormArgs *args);
void FOR_ISA(activate)(Device *device, const ActivateArgs *args);
void FOR_ISA(activate_backward)(Device *device, const ActivateArgs *args);
void FOR_ISA(rope)(Device *device, const RopeArgs *args);
void FOR_ISA(head_norm)(Device *device, const HeadNormArgs *args);
void FOR_ISA(head_norm_backward)(Device *device, const HeadNormArgs *args);
void FOR_ISA(attention)(Device *device, const AttentionArgs *args);
void FOR_ISA(attend_single_queries)(const AttentionArgs *args);
void FOR_ISA(attention_backward)(Device *device, const AttentionArgs *args);
void FOR_ISA(cross_entropy)(Device *device, const CrossEntropyArgs *args);
void FOR_ISA(value_loss)(Device *device, const ValueLossArgs *args);
void FOR_ISA(preference)(Device *device, const PreferenceArgs *args);
void FOR_ISA(scale_rows)(Device *device, const ScaleRowsArgs *args);
void FOR_ISA(copy)(Device *device, const CopyArgs *args);
void FOR_ISA(dequantize)(Device *device, const DequantizeArgs *args);
void FOR_ISA(fill_normal)(Device *device, const FillNormalArgs *args);
void FOR_ISA(sum_squares)(Device *device, const Floats *arrays, int count, double *sum);
void FOR_ISA(adamw)(Device *device, const AdamwArgs *updates, int count);

/* On the calling thread alone. */
void FOR_ISA(dequantize_here)(Quantized from, Matrix to);
void FOR_ISA(widen_f16)(float *to, const uint16_t *from, int64_t count);
void FOR_ISA(round_f16)(uint16_t *to, const float *from, int64_t count, bool accumulate);

/* Elements that a kernel holds at once: a few such buffers fit the first-level cache. */
#define SPAN 1024
/* Fewer elements are not worth waking other threads for. */
#define PARALLEL_ELEMENTS 16384

static inline bool is_large(const Matrix *m)
{
    return m->rows * m->columns >= PARALLEL_ELEMENTS;
}

/* Whether attend_single_queries() takes this row, and the general kernel leaves it out. */
static inline bool is_single_query(const AttentionArgs *args, int row)
{
    return args->key_rows->ends && row_length(args->query_rows, row) == 1 &&
           args->q.columns / args->shape.heads <= MAX_HEAD_WIDTH;
}

/* Sums over rows give each thread whole columns, so that their order is fixed. This many at a time. */
static inline int64_t strip_width(int64_t columns)
{
    int threads = omp_get_max_threads();

    return MIN(SPAN, round_up((columns + threads - 1) / threads, 32));
}

#define LINE_BYTES 64

/* For a span that the processor cannot see coming. It may lie beyond the matrix. */
SCALAR void span_prefetch(const Matrix *m, int64_t row, int64_t column, int64_t count)
{
    for (size_t at = 0; at < count * type_bytes(m->type); at += LINE_BYTES)
        __builtin_prefetch((const char *)matrix_at(m, row, column) + at, 0, 2);
}

/*
 * One core reaches memory's speed only while it waits for all its operands at once, and computes meanwhile. So a kernel
 * that streams takes this many elements at a time, and first asks for those that are a few such pieces ahead.
 */
#define PIECE 128
#define PIECES_AHEAD 4

/* The matrix may be one that is left out. */
SCALAR void piece_prefetch(const Matrix *m, int64_t row, int64_t column)
{
    if (m->data)
        span_prefetch(m, row, column + PIECES_AHEAD * PIECE, PIECE);
}

static inline void span_copy(const Matrix *m, int64_t row, int64_t column, int64_t count, float *restrict to)
{
    const void *from = matrix_at(m, row, column);

    if (m->type == TYPE_F32)
        for (int64_t i = 0; i < count; i++)
            to[i] = ((const float *)from)[i];
    else if (m->type == TYPE_F16)
        FOR_ISA(widen_f16)(to, from, count);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = bf16_widen(((const uint16_t *)from)[i]);
}

/* The floats themselves if the matrix holds floats, else `buffer`, filled. */
static inline const float *span_load(const Matrix *m, int64_t row, int64_t column, int64_t count, float *buffer)
{
    if (m->type == TYPE_F32)
        return matrix_at(m, row, column);
    span_copy(m, row, column, count, buffer);
    return buffer;
}

static inline void span_store(const Matrix *m, int64_t row, int64_t column, int64_t count, const float *restrict from)
{
    float *floats = matrix_at(m, row, column);
    uint16_t *halves = matrix_at(m, row, column);

    if (m->type == TYPE_F32 && m->accumulate)
        for (int64_t i = 0; i < count; i++)
            floats[i] += from[i];
    else if (m->type == TYPE_F32)
        for (int64_t i = 0; i < count; i++)
            floats[i] = from[i];
    else if (m->type == TYPE_F16)
        FOR_ISA(round_f16)(halves, from, count, m->accumulate);
    else if (m->accumulate)
        for (int64_t i = 0; i < count; i++)
            halves[i] = bf16_round(bf16_widen(halves[i]) + from[i]);
    else
        for (int64_t i = 0; i < count; i++)
            halves[i] = bf16_round(from[i]);
}

/* Passes over a NaN, which the sums that follow will show. */
static inline float span_max(const float *values, int64_t count, float largest)
{
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++)
        largest = values[i] > largest ? values[i] : largest;
    return largest;
}

/* Replaces each value v by exp(v - shift), and returns their sum. */
static inline float span_exp(float *values, int64_t count, float shift)
{
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) {
        values[i] = scalar_exp(values[i] - shift);
        sum += values[i];
    }
    return sum;
}
