/* The innermost loops of a matmul, where nearly all of a training step is spent. */
#include "trainer/device/cpu/kernels/panels.h"

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

/* Steps of the depth from one prefetch to the next. A narrow vector's step is short, and has few instructions to spare.
 */
#define STEPS_PER_PREFETCH (LANES == 16 ? 2 : 8)
/* A panel of b streams through the first-level cache. */
#define STEPS_AHEAD 12
#define FRACTION_BITS 16

/* Goes through the prefetches at the pace that reaches their end with the strip's. */
typedef struct {
    const uintptr_t *lines;
    size_t at, pace; /* with fractions */
} Fetcher;

typedef Vector Tile[TILE_ROWS][TILE_VECTORS];

/* Known at compile time. The word (i, k) of the panel of a is a[i * row_step + k * depth_step]. */
typedef struct {
    size_t row_step, depth_step;
    bool paired;
} Form;

SCALAR void add_step(Tile sums, int vectors, Form form, const float *a, const float *b)
{
    FOR_REGISTERS (j, vectors)
        if (j * sizeof(Vector) % LINE_BYTES == 0)
            __builtin_prefetch(b + STEPS_AHEAD * TILE_COLUMNS + j * LANES);
    FOR_TILE (i, TILE_ROWS, j, vectors)
        sums[i][j] = multiply_add_words(form.paired, a[i * form.row_step], ((const Vector *)b)[j], sums[i][j]);
}

SCALAR void add_earlier(Matrix earlier, int column, int vectors, Tile sums)
{
#ifdef __AVX512BF16__
    if (earlier.type == TYPE_BF16) {
        FOR_TILE (i, TILE_ROWS, j, vectors) {
            const __m256i *halves = (const __m256i *)((uint16_t *)earlier.data + i * earlier.stride + column);

            sums[i][j] += (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves + j)), 16);
        }
        return;
    }
#endif
    FOR_TILE (i, TILE_ROWS, j, vectors)
        sums[i][j] += ((Vector *)((float *)earlier.data + i * earlier.stride + column))[j];
}

/* The instruction rounds as bf16_round() does, but takes a subnormal number for 0, as multiplying pairs does. */
SCALAR void store_tile(Matrix c, int column, int vectors, Tile sums)
{
#ifdef __AVX512BF16__
    if (c.type == TYPE_BF16) {
        FOR_TILE (i, TILE_ROWS, j, vectors)
            _mm256_storeu_si256((__m256i *)((uint16_t *)c.data + i * c.stride + column) + j,
                                (__m256i)_mm512_cvtneps_pbh((__m512)sums[i][j]));
        return;
    }
#endif
    FOR_TILE (i, TILE_ROWS, j, vectors)
        ((Vector *)((float *)c.data + i * c.stride + column))[j] = sums[i][j];
}

/* The first `vectors` of a tile. */
SCALAR void multiply_tile(const Strip *s, int column, int vectors, Form form, Fetcher *fetcher)
{
    const float *a = s->a, *b = s->b + (size_t)column / TILE_COLUMNS * B_PANEL_FLOATS;
    const float *end = b + (size_t)s->depth / STEPS_PER_PREFETCH * STEPS_PER_PREFETCH * TILE_COLUMNS;
    Tile sums;

    FOR_TILE (i, TILE_ROWS, j, vectors)
        sums[i][j] = (Vector){0};
    for (; b < end; a += STEPS_PER_PREFETCH * form.depth_step, b += STEPS_PER_PREFETCH * TILE_COLUMNS) {
        __builtin_prefetch((const void *)fetcher->lines[fetcher->at >> FRACTION_BITS], 0, 1);
        fetcher->at += fetcher->pace;
        FOR_REGISTERS (k, STEPS_PER_PREFETCH)
            add_step(sums, vectors, form, a + k * form.depth_step, b + k * TILE_COLUMNS);
    }
    for (int k = 0; k < s->depth % STEPS_PER_PREFETCH; k++, a += form.depth_step, b += TILE_COLUMNS)
        add_step(sums, vectors, form, a, b);
    if (s->bias)
        FOR_TILE (i, TILE_ROWS, j, vectors)
            sums[i][j] += ((const Vector *)(s->bias + column))[j];
    if (s->earlier.data)
        add_earlier(s->earlier, column, vectors, sums);
    store_tile(s->c, column, vectors, sums);
}

SCALAR void multiply_tiles(const Strip *s, Form form, Fetcher fetcher)
{
    for (int j = 0; j < s->c.columns; j += TILE_COLUMNS)
        if (s->c.columns - j > (TILE_VECTORS - 1) * LANES)
            // NOLINTNEXTLINE(bugprone-branch-clone): only where a whole tile is two vectors
            multiply_tile(s, j, TILE_VECTORS, form, &fetcher);
        else if (s->c.columns - j > LANES)
            multiply_tile(s, j, 2, form, &fetcher);
        else
            multiply_tile(s, j, 1, form, &fetcher);
}

void FOR_ISA(multiply_strip)(const Strip *strip, const PrefetchList *prefetches)
{
    uint32_t turns = (strip->c.columns + TILE_COLUMNS - 1) / TILE_COLUMNS * (strip->depth / STEPS_PER_PREFETCH);
    Fetcher fetcher = {prefetches->lines, .pace = ((uint32_t)prefetches->count << FRACTION_BITS) / MAX(turns, 1)};
    bool paired = MULTIPLIES_PAIRS && strip->paired;

    if (strip->a_transposed && paired)
        multiply_tiles(strip, (Form){1, TILE_ROWS, true}, fetcher);
    else if (strip->a_transposed)
        multiply_tiles(strip, (Form){1, TILE_ROWS, false}, fetcher);
    else if (paired)
        multiply_tiles(strip, (Form){A_ROW_STRIDE, 1, true}, fetcher);
    else
        multiply_tiles(strip, (Form){A_ROW_STRIDE, 1, false}, fetcher);
}
