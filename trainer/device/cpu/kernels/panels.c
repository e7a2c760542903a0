/* Copies blocks of any type into panels of words. What pads a panel gives only sums that are thrown away. */
#include "trainer/device/cpu/kernels/panels.h"

SCALAR void pad_words(float *words, int count, int multiple)
{
    for (int i = count; i % multiple != 0; i++)
        words[i] = 0;
}

/* The words of a row that runs along the depth. */
static void load_along(const Matrix *m, int row, float *to)
{
    if (is_paired(m)) {
        to[words_for(m, m->columns) - 1] = 0;
        memcpy(to, matrix_at(m, row, 0), m->columns * sizeof(uint16_t));
    } else {
        span_copy(m, row, 0, m->columns, to);
    }
}

/* The `k`th word of each of some columns that run along the depth. */
SCALAR void load_across(const Matrix *m, int64_t k, int column, int count, float *restrict to)
{
    const uint16_t *first = matrix_at(m, 2 * k, column), *second = matrix_at(m, 2 * k + 1, column);

    if (!is_paired(m))
        span_copy(m, k, column, count, to);
    else if (2 * k + 1 < m->rows)
        for (int i = 0; i < count; i++)
            to[i] = float_from_bits(first[i] | (uint32_t)second[i] << 16);
    else
        for (int i = 0; i < count; i++)
            to[i] = float_from_bits(first[i]);
}

static void pack_a(const Packing *p, int first_row, int end_row)
{
    Matrix a = p->from;

    for (int i = first_row; i < round_up(end_row, TILE_ROWS); i++)
        load_along(&a, MIN(i, a.rows - 1), p->to + (size_t)i * A_ROW_STRIDE);
}

static void pack_a_transposed(const Packing *p, int first_row, int end_row)
{
    Matrix a = p->from;
    float *to = p->to, buffer[GROUP];

    for (int64_t k = words_for(&a, first_row); k < words_for(&a, end_row); k++) {
        const float *run = buffer;

        if (a.columns < GROUP) {
            load_across(&a, k, 0, a.columns, buffer);
            pad_words(buffer, a.columns, GROUP);
        } else if (a.type == TYPE_F32) {
            run = matrix_at(&a, k, 0);
        } else {
            load_across(&a, k, 0, GROUP, buffer);
        }
        for (size_t i = 0; i < GROUP / TILE_ROWS; i++)
            memcpy(to + i * A_PANEL_FLOATS + k * TILE_ROWS, run + i * TILE_ROWS, TILE_ROWS * sizeof(float));
    }
}

static float *b_element(float *panels, size_t k, size_t column)
{
    return panels + column / TILE_COLUMNS * B_PANEL_FLOATS + k * TILE_COLUMNS + column % TILE_COLUMNS;
}

static void pack_b(const Packing *p, int first_row, int end_row)
{
    Matrix b = p->from;
    int whole = (int)b.columns / TILE_COLUMNS * TILE_COLUMNS;
    float *to = p->to;

    for (int k = words_for(&b, first_row); k < words_for(&b, end_row); k++) {
        for (int j = 0; j < whole; j += TILE_COLUMNS)
            load_across(&b, k, j, TILE_COLUMNS, b_element(to, k, j));
        if (whole < b.columns) {
            load_across(&b, k, whole, b.columns - whole, b_element(to, k, whole));
            pad_words(b_element(to, k, whole), b.columns - whole, LANES);
        }
    }
}

static void pack_b_transposed(const Packing *p, int first_row, int end_row)
{
    Matrix b = p->from;
    int words = words_for(&b, b.columns), numbers = numbers_a_word(&b);
    bool is_words = numbers * type_bytes(b.type) == sizeof(float) && b.stride % numbers == 0 &&
                    (uintptr_t)b.data % sizeof(float) == 0;
    _Alignas(LINE_BYTES) float runs[LANES][SLAB];

    for (int j = first_row; j < end_row; j += LANES) {
        bool in_place = is_words && j + LANES <= b.rows && b.columns % (numbers * LANES) == 0;
        const float *from = in_place ? matrix_at(&b, j, 0) : runs;

        for (int i = 0; !in_place && i < LANES; i++) {
            load_along(&b, MIN(j + i, b.rows - 1), runs[i]);
            pad_words(runs[i], words, LANES);
        }
        for (int k = 0; k < words; k += LANES)
            transpose_square(b_element(p->to, k, j), TILE_COLUMNS, from + k, in_place ? b.stride / numbers : SLAB);
    }
}

Packing FOR_ISA(packing_of_a)(const MatmulArgs *args, Range rows, Range slab, float *to)
{
    return args->a_transposed
               ? (Packing){matrix_part(args->a, slab, rows), to, pack_a_transposed, numbers_a_word(&args->a)}
               : (Packing){matrix_part(args->a, rows, slab), to, pack_a, TILE_ROWS};
}

/* A few rows at a time are dequantized into the first-level cache, and packed from there like any others. */
static void pack_quantized(const Packing *p, int first_row, int end_row, bool is_transposed)
{
    _Alignas(LINE_BYTES) float room[LANES][SLAB];

    for (int row = first_row; row < end_row; row += LANES) {
        int rows = MIN(LANES, end_row - row);
        Packing part = {{room, p->from.type, rows, p->from.columns, sizeof room[0] / type_bytes(p->from.type)},
                        is_transposed ? b_element(p->to, 0, row) : b_element(p->to, words_for(&p->from, row), 0)};

        FOR_ISA(dequantize_here)(quantized_from(p->quantized, row, 0), part.from);
        (is_transposed ? pack_b_transposed : pack_b)(&part, 0, rows);
    }
}

static void pack_quantized_b(const Packing *p, int first_row, int end_row)
{
    pack_quantized(p, first_row, end_row, false);
}

static void pack_quantized_b_transposed(const Packing *p, int first_row, int end_row)
{
    pack_quantized(p, first_row, end_row, true);
}

Packing FOR_ISA(packing_of_b)(const MatmulArgs *args, Range slab, Range band, float *to)
{
    Range rows = args->b_transposed ? band : slab, columns = args->b_transposed ? slab : band;
    Packing p = {matrix_part(args->b, rows, columns), to, args->b_transposed ? pack_b_transposed : pack_b,
                 args->b_transposed ? LANES : numbers_a_word(&args->b)};

    if (args->quantized_b) {
        p.pack = args->b_transposed ? pack_quantized_b_transposed : pack_quantized_b;
        p.quantized = quantized_from(*args->quantized_b, rows.first, columns.first);
    }
    return p;
}
