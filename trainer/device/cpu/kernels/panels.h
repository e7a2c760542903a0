/*
 * How a matmul's operands are laid out for the registers, and how they get there while the core is busy multiplying:
 * a little of the next block is prefetched during each strip of work, and packed after it, when it has arrived.
 */
#pragma once

#include "trainer/device/cpu/kernels/kernels.h"
#include "trainer/device/cpu/kernels/vector.h"

/* Three quarters of the registers hold a tile of c. */
#if VECTOR_REGISTERS == 32
#define TILE_ROWS 8
#define TILE_VECTORS 3
#else
#define TILE_ROWS 6
#define TILE_VECTORS 2
#endif
#define TILE_COLUMNS (TILE_VECTORS * LANES)

/* Panels are made of words. A word is a float or, for a processor that multiplies them, two bf16 along the depth. */
static inline bool is_paired(const Matrix *m)
{
    return MULTIPLIES_PAIRS && m->type == TYPE_BF16;
}

static inline int numbers_a_word(const Matrix *m)
{
    return is_paired(m) ? 2 : 1;
}

static inline int words_for(const Matrix *m, int64_t depth)
{
    return (int)(is_paired(m) ? (depth + 1) / 2 : depth);
}

/* A block of b is at most a slab of words by a band of columns. Two of them share the second-level cache. */
#define SLAB 384
#define BAND 192
/* The rows of a that are packed together. If a is transposed, they fill whole cache lines. */
#define GROUP 48

/* A panel has a tile's rows of a, in a's own orientation, or its columns of b. Gaps spread them over a cache's sets. */
#define A_ROW_STRIDE (SLAB + 16)
#define A_PANEL_FLOATS (TILE_ROWS * A_ROW_STRIDE)
#define B_PANEL_FLOATS ((SLAB + 4) * TILE_COLUMNS)

/* Some rows or columns. */
typedef struct {
    int64_t first;
    int count;
} Range;

static inline Matrix matrix_part(Matrix m, Range rows, Range columns)
{
    return matrix_columns(matrix_rows(m, rows.first, rows.count), columns.first, columns.count);
}

#define MAX_PREFETCHES 1024

/* Cache lines to be fetched during a strip. Asked for all at once, they would stall it. */
typedef struct {
    uintptr_t lines[MAX_PREFETCHES + LANES];
    int64_t count;
} PrefetchList;

/* The matrix may lie beyond its memory. Rows that do not fit the list are left out. */
SCALAR void prefetch_later(PrefetchList *prefetches, Matrix m)
{
    typedef uintptr_t Addresses __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(uintptr_t)), may_alias));
    int64_t lines = ((uintptr_t)m.data % LINE_BYTES + m.columns * type_bytes(m.type) + LINE_BYTES - 1) / LINE_BYTES;
    int64_t count = prefetches->count, at_once = sizeof(Addresses) / sizeof(uintptr_t);
    Addresses steps = {0};

    for (int i = 0; i < at_once; i++)
        steps[i] = (uintptr_t)i * LINE_BYTES;
    for (int64_t row = 0; row < m.rows && count + lines <= MAX_PREFETCHES; row++, count += lines)
        for (int64_t i = 0; i < lines; i += at_once)
            *(Addresses *)(prefetches->lines + count + i) = steps + ((uintptr_t)matrix_at(&m, row, 0) + i * LINE_BYTES);
    prefetches->count = count;
}

/* A block of an operand on its way into panels, in the order of its stored rows. All zeros, it has nothing to do. */
typedef struct Packing {
    Matrix from;
    float *to;
    void (*pack)(const struct Packing *, int first_row, int end_row);
    int rows_at_once;
    int prefetched, packed; /* rows so far */
    Quantized quantized;    /* If it has a format, it holds the elements, and `from` has only their type and shape. */
} Packing;

/* A block of a has at most a group of rows. */
Packing FOR_ISA(packing_of_a)(const MatmulArgs *args, Range rows, Range slab, float *to);
Packing FOR_ISA(packing_of_b)(const MatmulArgs *args, Range slab, Range band, float *to);

/* The memory that holds some of the block's rows. That of codes is only good for prefetching. */
SCALAR Matrix packing_memory(const Packing *p, int first_row, int rows)
{
    const Quantized *q = &p->quantized;
    int shift = is_nf4(q->format);

    if (!q->format)
        return matrix_rows(p->from, first_row, rows);
    return (Matrix){(void *)((uintptr_t)q->codes + (quantized_index(q, first_row, 0) >> shift)), TYPE_BF16, rows,
                    p->from.columns / 2 >> shift, q->columns / 2 >> shift};
}

/* Prefetches the rows up to `part` in `parts` of the block. */
SCALAR void packing_prefetch(Packing *p, PrefetchList *prefetches, int part, int parts)
{
    int until = ((int)p->from.rows * part + parts - 1) / parts;

    prefetch_later(prefetches, packing_memory(p, p->prefetched, until - p->prefetched));
    p->prefetched = until;
}

static inline void packing_catch_up(Packing *p)
{
    int until = p->prefetched == p->from.rows ? p->prefetched : p->prefetched / p->rows_at_once * p->rows_at_once;

    if (until > p->packed)
        p->pack(p, p->packed, until);
    p->packed = until;
}

static inline void pack_at_once(Packing p)
{
    p.prefetched = (int)p.from.rows;
    packing_catch_up(&p);
}

/* One panel of a times a block of b, in whole tiles of rows and whole vectors of columns. */
typedef struct {
    const float *a, *b;
    const float *bias; /* or NULL */
    /* c = a b + bias + earlier, where that has data. Each is fp32, or of a type that is_paired(). */
    Matrix earlier, c;
    int depth; /* in words */
    bool a_transposed, paired;
} Strip;

/* There must be at least one prefetch. */
void FOR_ISA(multiply_strip)(const Strip *strip, const PrefetchList *prefetches);
