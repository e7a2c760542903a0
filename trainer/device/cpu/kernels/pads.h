/* Small matrices in a thread's workspace, padded with zeros to whole vectors, and their matmuls. */
#pragma once

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include "trainer/device/cpu/kernels/kernels.h"
#include "trainer/device/cpu/kernels/vector.h"

/* Half the registers hold a tile of this many rows and two vectors. */
#define PAD_TILE_ROWS (VECTOR_REGISTERS / 4)
/* Rows come in multiples of this, which makes whole tiles and whole vectors. On Arm, a tile is the longer. */
#define PAD_ROWS MAX(PAD_TILE_ROWS, LANES)
/* A head is a short run of each token, so its loads and stores would otherwise wait for memory one by one. */
#define TOKENS_AHEAD 8

/* What a word holds. The two bf16 of a pair must be neighbours along the side that a matmul sums over. */
typedef enum {
    PAD_FLOATS,
    PAD_COLUMN_PAIRS,
    PAD_ROW_PAIRS,
} PadLayout;

typedef struct {
    float *at;
    int columns; /* in words */
    PadLayout layout;
} Pad;

static inline bool pad_has(Pad pad, PadLayout pairs)
{
    return MULTIPLIES_PAIRS && pad.layout == pairs;
}

/* Without memory it only counts. */
static inline Pad pad_take_as(float *memory, size_t *used, int rows, int columns, PadLayout layout)
{
    int words = layout == PAD_COLUMN_PAIRS ? (columns + 1) / 2 : columns;
    Pad pad = {memory ? memory + *used : NULL, (int)round_up(words, LANES), layout};

    *used += round_up(layout == PAD_ROW_PAIRS ? (rows + 1) / 2 : rows, PAD_ROWS) * pad.columns;
    return pad;
}

static inline Pad pad_take(float *memory, size_t *used, int rows, int columns)
{
    return pad_take_as(memory, used, rows, columns, PAD_FLOATS);
}

/* A row of words. */
static inline float *pad_row(Pad pad, int row)
{
    return pad.at + (size_t)row * pad.columns;
}

/* From an even row of numbers on. */
static inline Pad pad_from_row(Pad pad, int row)
{
    return (Pad){pad_row(pad, pad_has(pad, PAD_ROW_PAIRS) ? row / 2 : row), pad.columns, pad.layout};
}

static inline void pad_clear(Pad pad, int rows)
{
    memset(pad.at, 0, round_up(rows, PAD_ROWS) * pad.columns * sizeof(float));
}

static inline void pad_scale(Pad pad, int rows, float factor)
{
    for (size_t at = 0; at < (size_t)rows * pad.columns; at += LANES)
        *(Vector *)(pad.at + at) *= factor;
}

/* Fills one row of words, from row i of `from` and perhaps the next. Returns how many bytes that gave. */
SCALAR size_t pad_load_row(Pad pad, float *restrict to, const Matrix *from, int i)
{
    const uint16_t *first = matrix_at(from, i, 0), *second = first + from->stride;

    if (pad_has(pad, PAD_COLUMN_PAIRS)) {
        memcpy(to, first, from->columns * sizeof *first);
        return from->columns * sizeof *first;
    }
    if (pad_has(pad, PAD_ROW_PAIRS))
        for (int64_t j = 0; j < from->columns; j++)
            to[j] = float_from_bits(first[j] | (i + 1 < from->rows ? (uint32_t)second[j] << 16 : 0));
    else
        span_copy(from, i, 0, from->columns, to);
    return from->columns * sizeof(float);
}

/* Only a matrix of bf16 makes pairs. */
static inline void pad_load(Pad pad, Matrix from)
{
    int step = pad_has(pad, PAD_ROW_PAIRS) ? 2 : 1;
    float *to = pad.at, *end = pad_from_row(pad, (int)round_up(from.rows, PAD_ROWS)).at;

    for (int i = 0; i < from.rows; i += step, to += pad.columns) {
        for (int ahead = i + TOKENS_AHEAD; ahead < i + TOKENS_AHEAD + step; ahead++)
            span_prefetch(&from, ahead, 0, from.columns);

        size_t bytes = pad_load_row(pad, to, &from, i);
        if (bytes < pad.columns * sizeof(float))
            memset((char *)to + bytes, 0, pad.columns * sizeof(float) - bytes);
    }
    memset(to, 0, (end - to) * sizeof(float));
}

/* Returns the floats of `from` in the layout of `to`: rounded into it if it holds pairs, or else where they are. */
static inline Pad pad_convert(Pad to, Pad from, int rows)
{
#ifdef __AVX512BF16__
    const __m512i in_turn = (__m512i)(__v32hi){FIRST_HALVES, SECOND_HALVES};

    for (int i = 0; to.layout == PAD_COLUMN_PAIRS && i < rows; i++)
        for (int j = 0; j < to.columns; j += LANES) {
            const Vector *halves = (const Vector *)(pad_row(from, i) + 2 * j);

            *(Vector *)(pad_row(to, i) + j) = (Vector)_mm512_cvtne2ps_pbh(halves[1], halves[0]);
        }
    for (int i = 0; to.layout == PAD_ROW_PAIRS && i < rows; i += 2)
        for (int j = 0; j < to.columns; j += LANES) {
            __m512bh both =
                _mm512_cvtne2ps_pbh(*(Vector *)(pad_row(from, i + 1) + j), *(Vector *)(pad_row(from, i) + j));

            *(Vector *)(pad_row(to, i / 2) + j) = (Vector)_mm512_permutexvar_epi16(in_turn, (__m512i)both);
        }
#endif
    return to.layout == PAD_FLOATS ? from : to;
}

static inline void pad_store(Pad pad, Matrix to)
{
    for (int i = 0; i < to.rows; i++) {
        span_prefetch(&to, i + TOKENS_AHEAD, 0, to.columns);
        span_store(&to, i, 0, to.columns, pad_row(pad, i));
    }
}

/* `rows` and `columns` are those of `from`, in words. */
static inline void pad_transpose(Pad to, Pad from, int rows, int columns)
{
    for (int i = 0; i < rows; i += LANES)
        for (int j = 0; j < columns; j += LANES)
            transpose_square(pad_row(to, j) + i, to.columns, pad_row(from, i) + j, from.columns);
}

/* The element (i, k) of a is a[i * row_step + k * depth_step]. */
SCALAR void pad_multiply_tile(Pad c, const float *a, size_t row_step, size_t depth_step, Pad b, int vectors, int depth,
                              bool add, bool pairs)
{
    Vector sums[PAD_TILE_ROWS][2];

    FOR_TILE (i, PAD_TILE_ROWS, j, vectors)
        sums[i][j] = add ? ((Vector *)pad_row(c, i))[j] : (Vector){0};
#pragma GCC unroll 4
    for (int k = 0; k < depth; k++, a += depth_step, b.at += b.columns)
        FOR_TILE (i, PAD_TILE_ROWS, j, vectors)
            sums[i][j] = multiply_add_words(pairs, a[i * row_step], ((const Vector *)b.at)[j], sums[i][j]);
    FOR_TILE (i, PAD_TILE_ROWS, j, vectors)
        ((Vector *)pad_row(c, i))[j] = sums[i][j];
}

SCALAR void pad_multiply_words(Pad c, const float *a, size_t row_step, size_t depth_step, Pad b, int rows, int columns,
                               int depth, bool add, bool pairs)
{
    for (int i = 0; i < rows; i += PAD_TILE_ROWS)
        for (int j = 0; j < columns; j += 2 * LANES) {
            Pad to = {pad_row(c, i) + j, c.columns}, from = {b.at + j, b.columns};

            if (columns - j > LANES)
                pad_multiply_tile(to, a + i * row_step, row_step, depth_step, from, 2, depth, add, pairs);
            else
                pad_multiply_tile(to, a + i * row_step, row_step, depth_step, from, 1, depth, add, pairs);
        }
}

/* If b holds pairs, so does a. */
SCALAR void pad_multiply_strided(Pad c, const float *a, size_t row_step, size_t depth_step, Pad b, int rows,
                                 int columns, int depth, bool add)
{
    if (pad_has(b, PAD_ROW_PAIRS))
        pad_multiply_words(c, a, row_step, depth_step, b, rows, columns, (depth + 1) / 2, add, true);
    else
        pad_multiply_words(c, a, row_step, depth_step, b, rows, columns, depth, add, false);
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
