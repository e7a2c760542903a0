/* Small matrices of floats in a thread's workspace, padded with zeros to whole vectors, and their matmuls. */
#pragma once

#include "trainer/device/cpu/kernels/kernels.h"
#include "trainer/device/cpu/kernels/vector.h"

/* Half the registers hold a tile of this many rows and two vectors. */
#define PAD_TILE_ROWS (VECTOR_REGISTERS / 4)
/* A head is a short run of each token, so its loads and stores would otherwise wait for memory one by one. */
#define TOKENS_AHEAD 8

typedef struct {
    float *at;
    int columns;
} Pad;

/* Without memory it only counts. */
static inline Pad pad_take(float *memory, size_t *used, int rows, int columns)
{
    Pad pad = {memory ? memory + *used : NULL, (int)round_up(columns, LANES)};

    *used += round_up(rows, LANES) * pad.columns;
    return pad;
}

static inline float *pad_row(Pad pad, int row)
{
    return pad.at + (size_t)row * pad.columns;
}

static inline Pad pad_from_row(Pad pad, int row)
{
    return (Pad){pad_row(pad, row), pad.columns};
}

static inline void pad_clear(Pad pad, int rows)
{
    memset(pad.at, 0, round_up(rows, LANES) * pad.columns * sizeof(float));
}

static inline void pad_scale(Pad pad, int rows, float factor)
{
    for (size_t at = 0; at < (size_t)rows * pad.columns; at += LANES)
        *(Vector *)(pad.at + at) *= factor;
}

static inline void pad_load(Pad pad, Matrix from)
{
    for (int i = 0; i < from.rows; i++) {
        span_prefetch(&from, i + TOKENS_AHEAD, 0, from.columns);
        span_copy(&from, i, 0, from.columns, pad_row(pad, i));
        for (int64_t j = from.columns; j < pad.columns; j++)
            pad_row(pad, i)[j] = 0;
    }
    memset(pad_row(pad, from.rows), 0, (round_up(from.rows, LANES) - from.rows) * pad.columns * sizeof(float));
}

static inline void pad_store(Pad pad, Matrix to)
{
    for (int i = 0; i < to.rows; i++) {
        span_prefetch(&to, i + TOKENS_AHEAD, 0, to.columns);
        span_store(&to, i, 0, to.columns, pad_row(pad, i));
    }
}

/* `rows` and `columns` are those of `from`. */
static inline void pad_transpose(Pad to, Pad from, int rows, int columns)
{
    for (int i = 0; i < rows; i += LANES)
        for (int j = 0; j < columns; j += LANES)
            transpose_square(pad_row(to, j) + i, to.columns, pad_row(from, i) + j, from.columns);
}

/* The element (i, k) of a is a[i * row_step + k * depth_step]. */
SCALAR void pad_multiply_tile(Pad c, const float *a, size_t row_step, size_t depth_step, Pad b, int vectors, int depth,
                              bool add)
{
    Vector sums[PAD_TILE_ROWS][2];

    FOR_TILE (i, PAD_TILE_ROWS, j, vectors)
        sums[i][j] = add ? ((Vector *)pad_row(c, i))[j] : (Vector){0};
#pragma GCC unroll 4
    for (int k = 0; k < depth; k++, a += depth_step, b.at += b.columns)
        FOR_TILE (i, PAD_TILE_ROWS, j, vectors)
            sums[i][j] = multiply_add(a[i * row_step], ((const Vector *)b.at)[j], sums[i][j]);
    FOR_TILE (i, PAD_TILE_ROWS, j, vectors)
        ((Vector *)pad_row(c, i))[j] = sums[i][j];
}

SCALAR void pad_multiply_strided(Pad c, const float *a, size_t row_step, size_t depth_step, Pad b, int rows,
                                 int columns, int depth, bool add)
{
    for (int i = 0; i < rows; i += PAD_TILE_ROWS)
        for (int j = 0; j < columns; j += 2 * LANES) {
            Pad to = {pad_row(c, i) + j, c.columns}, from = {b.at + j, b.columns};

            if (columns - j > LANES)
                pad_multiply_tile(to, a + i * row_step, row_step, depth_step, from, 2, depth, add);
            else
                pad_multiply_tile(to, a + i * row_step, row_step, depth_step, from, 1, depth, add);
        }
}

/* c = a b, in whole tiles of rows and whole vectors. */
static inline void pad_multiply(Pad c, Pad a, Pad b, int rows, int columns, int depth)
{
    pad_multiply_strided(c, a.at, a.columns, 1, b, rows, columns, depth, false);
}

/* c += a b */
static inline void pad_add_matmul(Pad c, Pad a, Pad b, int rows, int columns, int depth)
{
    pad_multiply_strided(c, a.at, a.columns, 1, b, rows, columns, depth, true);
}

/* c += a' b */
static inline void pad_add_transposed_matmul(Pad c, Pad a, Pad b, int rows, int columns, int depth)
{
    pad_multiply_strided(c, a.at, 1, a.columns, b, rows, columns, depth, true);
}
