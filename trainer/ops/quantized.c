#include "trainer/ops/quantized.h"

#include "trainer/device/dynamic_map.h"

#define LARGEST_INT8 127.0F
/* A thread reads about this many elements at once, so that they are still in its cache when it quantizes them. */
#define ELEMENTS_AT_ONCE (1 << 17)
/* bitsandbytes' CPU code finds the 8-bit code of a number from -1 to 1 in a table with this many steps. */
#define ABSMAX_STEPS 65535.0F

/* Quantiles of the normal distribution, from the QLoRA paper by Dettmers and others. */
static const float nf4_levels[NF4_LEVELS] = {
    -1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.0910500363F, 0.0F,
    0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,  0.440709829F,  0.562617004F, 0.722956836F,   1.0F,
};

/* Where each part of the words begins. The scales come first. */
typedef struct {
    int64_t tables, absmax_codes, codes, end;
} Layout;

static int64_t count_of(int64_t length, int64_t unit)
{
    return (length + unit - 1) / unit;
}

static int64_t aligned_words(int64_t bytes)
{
    return round_up(bytes, MATRIX_ALIGNMENT) / (int64_t)sizeof(float);
}

static bool is_scaled_by_column(const Weight *weight)
{
    return weight->quantization == QUANTIZATION_INT8 && weight->role == ROLE_LINEAR_IN_OUT;
}

static Layout layout_of(const Weight *weight)
{
    bool in_nf4 = is_nf4(weight->quantization), is_double = weight->quantization == QUANTIZATION_NF4_DOUBLE;
    int64_t blocks = count_of(weight_elements(weight), NF4_BLOCK);
    int64_t scales = is_double                     ? count_of(blocks, NF4_GROUP)
                     : in_nf4                      ? blocks
                     : is_scaled_by_column(weight) ? weight->columns
                                                   : weight->rows;
    Layout layout = {aligned_words(scales * (int64_t)sizeof(float))};

    layout.absmax_codes = layout.tables + aligned_words(in_nf4 ? sizeof(Nf4Tables) : 0);
    layout.codes = layout.absmax_codes + aligned_words(is_double ? blocks : 0);
    layout.end = layout.codes + count_of(in_nf4 ? blocks * NF4_BLOCK / 2 : weight_elements(weight), sizeof(float));
    return layout;
}

int64_t weight_held_elements(const Weight *weight)
{
    return weight->quantization ? layout_of(weight).end : weight_elements(weight);
}

Quantized quantized_view(const Weight *weight, const float *words)
{
    Matrix row = {(float *)words, TYPE_F32};
    Layout layout = layout_of(weight);

    return (Quantized){.format = weight->quantization,
                       .codes = matrix_at(&row, 0, layout.codes),
                       .scales = words,
                       .by_column = is_scaled_by_column(weight),
                       .absmax_codes = matrix_at(&row, 0, layout.absmax_codes),
                       .tables = matrix_at(&row, 0, layout.tables),
                       .columns = is_quantized_transposed(weight) ? weight->rows : weight->columns};
}

/* Orders floats by size, with a NaN above all: it then spoils its scale, and shows in the loss. */
SCALAR int32_t size_bits(float value)
{
    return (int32_t)(bits_of_float(value) & INT32_MAX);
}

SCALAR float absmax_of(const float *values, int64_t count)
{
    int32_t largest = 0;

#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++)
        largest = MAX(largest, size_bits(values[i]));
    return float_from_bits(largest);
}

/* To the nearest, ties to even: the sum's last bits are the integer. An output of zeros has the scale 0. */
SCALAR uint8_t encode_int8(float value, float scale)
{
    return (uint8_t)bits_of_float(value / (scale + (float)(scale == 0)) + 0x1.8p23F);
}

static void quantize_by_row(int64_t rows, int64_t columns, const float *values, float *scales, uint8_t *codes)
{
    for (int64_t row = 0; row < rows; row++) {
        int64_t first = row * columns;
        float scale = scales[row] = absmax_of(values + first, columns) / LARGEST_INT8;

#pragma omp simd
        for (int64_t i = first; i < first + columns; i++)
            codes[i] = encode_int8(values[i], scale);
    }
}

static void quantize_by_column(int64_t rows, int64_t columns, const float *values, float *scales, uint8_t *codes)
{
    g_autofree int32_t *largest = g_new0(int32_t, columns);

    for (int64_t row = 0; row < rows; row++)
#pragma omp simd
        for (int64_t i = 0; i < columns; i++)
            largest[i] = MAX(largest[i], size_bits(values[row * columns + i]));
    for (int64_t i = 0; i < columns; i++)
        scales[i] = float_from_bits(largest[i]) / LARGEST_INT8;
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++)
#pragma omp simd
        for (int64_t i = 0; i < columns; i++)
            codes[row * columns + i] = encode_int8(values[row * columns + i], scales[i]);
}

/* Returns the absmax. Each element gets the nearest level, or the lower of two. */
static float quantize_block(const float *values, uint8_t *codes)
{
    float absmax = absmax_of(values, NF4_BLOCK), inverse = 1 / MAX(absmax, 1e-38F);
    int32_t levels[NF4_BLOCK];

#pragma omp simd
    for (int i = 0; i < NF4_BLOCK; i++) {
        int32_t level = 0;

#pragma GCC unroll 16
        for (int k = 1; k < NF4_LEVELS; k++)
            level += values[i] * inverse > (nf4_levels[k - 1] + nf4_levels[k]) / 2;
        levels[i] = level;
    }
#pragma omp simd
    for (int64_t i = 0; i < NF4_BLOCK / 2; i++)
        codes[i] = (uint8_t)(levels[2 * i] << 4 | levels[2 * i + 1]);
    return absmax;
}

static void quantize_blocks(int64_t count, const float *values, float *absmax, uint8_t *codes)
{
#pragma omp parallel for
    for (int64_t at = 0; at < count; at += NF4_BLOCK) {
        float padded[NF4_BLOCK];
        const float *block = values + at;

        if (count - at < NF4_BLOCK)
            block = memcpy(memset(padded, 0, sizeof padded), block, (count - at) * sizeof(float));
        absmax[at / NF4_BLOCK] = quantize_block(block, codes + at / 2);
    }
}

void transpose_floats(int64_t rows, int64_t columns, const float *from, float *to)
{
#pragma omp parallel for
    for (int64_t column = 0; column < columns; column++)
        for (int64_t row = 0; row < rows; row++)
            to[column * rows + row] = from[row * columns + column];
}

/* The level that is nearest to the table's step that is nearest to `value`. */
static uint8_t encode_absmax(const float *levels, float value)
{
    float step = floorf((CLAMP(value, -1, 1) + 1) / 2 * ABSMAX_STEPS + 0.5F), rounded = 2 * step / ABSMAX_STEPS - 1;
    int code = 0;

    for (int bit = 128; bit > 0; bit /= 2)
        code += rounded > (levels[code + bit - 1] + levels[code + bit]) / 2 ? bit : 0;
    return (uint8_t)code;
}

/* Double quantization takes the mean off every absmax, and scales the rest by the largest of its group. */
static void quantize_absmax(int64_t blocks, float *absmax, Nf4Tables *tables, float *scales, uint8_t *codes)
{
    double sum = 0;

    for (int64_t i = 0; i < blocks; i++)
        sum += absmax[i];
    tables->absmax_offset = (float)(sum / (double)blocks);
    for (int code = 0; code < (int)G_N_ELEMENTS(tables->absmax_levels); code++)
        tables->absmax_levels[code] = dynamic_value(code, true);
#pragma omp parallel for
    for (int64_t first = 0; first < blocks; first += NF4_GROUP) {
        int64_t end = MIN(first + NF4_GROUP, blocks);

        for (int64_t i = first; i < end; i++)
            absmax[i] -= tables->absmax_offset;

        float scale = scales[first / NF4_GROUP] = absmax_of(absmax + first, end - first);
        for (int64_t i = first; scale > 0 && i < end; i++)
            codes[i] = encode_absmax(tables->absmax_levels, absmax[i] * (1 / scale));
    }
}

/* `scales` gets those of the rows or columns, or the absmax of the blocks. */
static void quantize_rows(const Weight *w, int64_t first_row, int64_t rows, const float *values, float *scales,
                          uint8_t *codes)
{
    int64_t first = first_row * w->columns;
    g_autofree float *by_output = is_quantized_transposed(w) ? g_new(float, rows * w->columns) : NULL;

    if (by_output)
        transpose_floats(rows, w->columns, values, by_output);
    if (is_nf4(w->quantization))
        quantize_blocks(rows * w->columns, by_output ?: values, scales + first / NF4_BLOCK, codes + first / 2);
    else if (is_scaled_by_column(w))
        quantize_by_column(rows, w->columns, values, scales, codes);
    else
        quantize_by_row(rows, w->columns, values, scales + first_row, codes + first);
}

/* Rows are taken in runs of whole blocks. If an output's elements lie in every row, all are taken at once. */
static bool read_and_quantize(const Weight *w, ReadRows read, const void *source, float *scales, uint8_t *codes,
                              GError **error)
{
    int64_t at_once =
        w->role == ROLE_LINEAR_IN_OUT ? w->rows : round_up(count_of(ELEMENTS_AT_ONCE, w->columns), NF4_BLOCK);
    GError *first_fault = NULL;

#pragma omp parallel for schedule(dynamic) if (at_once < w->rows)
    for (int64_t row = 0; row < w->rows; row += at_once) {
        int64_t rows = MIN(at_once, w->rows - row);
        g_autofree float *values = g_new(float, rows * w->columns);
        g_autoptr(GError) fault = NULL;

        if (read(source, row, rows, values, &fault))
            quantize_rows(w, row, rows, values, scales, codes);
#pragma omp critical
        first_fault = first_fault ?: g_steal_pointer(&fault);
    }
    if (first_fault)
        g_propagate_error(error, first_fault);
    return !first_fault;
}

float *quantize_weight(const Weight *weight, ReadRows read, const void *source, GError **error)
{
    Layout layout = layout_of(weight);
    int64_t blocks = count_of(weight_elements(weight), NF4_BLOCK);
    g_autofree float *words = g_new0(float, layout.end);
    g_autofree float *absmax = weight->quantization == QUANTIZATION_NF4_DOUBLE ? g_new(float, blocks) : NULL;
    Nf4Tables *tables = (Nf4Tables *)(words + layout.tables);

    if (!read_and_quantize(weight, read, source, absmax ?: words, (uint8_t *)(words + layout.codes), error))
        return NULL;
    if (is_nf4(weight->quantization))
        memcpy(tables->levels, nf4_levels, sizeof nf4_levels);
    if (absmax)
        quantize_absmax(blocks, absmax, tables, words, (uint8_t *)(words + layout.absmax_codes));
    return g_steal_pointer(&words);
}
