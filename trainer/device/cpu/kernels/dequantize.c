/* From 8 or 4 bits to numbers of any type. This file is compiled without fused multiply-adds. */
#include "trainer/device/cpu/kernels/kernels.h"
#include "trainer/device/cpu/kernels/vector.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

typedef uint32_t Words __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(uint16_t)), may_alias));

/* The bits of the 16 numbers that a block can hold, in the type that is wanted. */
typedef union {
    Words vectors[NF4_LEVELS / LANES];
    uint32_t at[NF4_LEVELS];
} Table;

SCALAR Table table_of(const Quantized *q, uint64_t block, NumberType type)
{
    float absmax = nf4_absmax(q, block);
    Table table;

#pragma omp simd
    for (int i = 0; i < NF4_LEVELS; i++) {
        float value = q->tables->levels[i] * absmax;

        table.at[i] = type == TYPE_F32    ? bits_of_float(value)
                      : type == TYPE_BF16 ? bf16_round(value)
                                          : f16_round(value);
    }
    return table;
}

#ifdef __AVX2__

/* Only the last four bits of a lane count. */
SCALAR Words look_up(const Table *table, Words codes)
{
#if LANES == 16
    return (Words)_mm512_permutexvar_epi32((__m512i)codes, (__m512i)table->vectors[0]);
#else
    return (Words)_mm256_blendv_ps(_mm256_permutevar8x32_ps((__m256)table->vectors[0], (__m256i)codes),
                                   _mm256_permutevar8x32_ps((__m256)table->vectors[1], (__m256i)codes),
                                   (__m256)(codes << 28));
#endif
}

SCALAR Words load_bytes(const uint8_t *bytes)
{
#if LANES == 16
    return (Words)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)bytes));
#else
    return (Words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes));
#endif
}

/* The table stays in registers, so that one shuffle looks up a whole vector of codes. */
SCALAR void decode_block(const Table *table, const uint8_t *codes, NumberType type, void *to)
{
    Words *words = to;

    FOR_REGISTERS (i, NF4_BLOCK / 2 / LANES) {
        Words bytes = load_bytes(codes + i * LANES);
        Words firsts = look_up(table, bytes >> 4), seconds = look_up(table, bytes);

        if (type == TYPE_F32) {
            words[2 * i] = SHUFFLE(firsts, seconds, FIRST_HALVES);
            words[2 * i + 1] = SHUFFLE(firsts, seconds, SECOND_HALVES);
        } else {
            words[i] = firsts | seconds << 16;
        }
    }
}

#else

SCALAR void decode_block(const Table *table, const uint8_t *codes, NumberType type, void *to)
{
#pragma GCC unroll 8
    for (int i = 0; i < NF4_BLOCK; i++) {
        uint32_t bits = table->at[i % 2 ? codes[i / 2] % NF4_LEVELS : codes[i / 2] / NF4_LEVELS];

        if (type == TYPE_F32)
            ((float *)to)[i] = float_from_bits(bits);
        else
            ((uint16_t *)to)[i] = (uint16_t)bits;
    }
}

#endif

/* `type` is the matrix's, and known at compile time. */
SCALAR void decode_nf4(Quantized q, Matrix to, NumberType type)
{
    size_t bytes = type_bytes(type);

    for (int64_t row = 0; row < to.rows; row++) {
        uint64_t first = quantized_index(&q, row, 0), end = first + to.columns;
        char *numbers = matrix_at(&to, row, 0);

        for (uint64_t block = first / NF4_BLOCK, start = block * NF4_BLOCK; start < end; block++, start += NF4_BLOCK) {
            Table table = table_of(&q, block, type);
            uint64_t from = MAX(start, first), count = MIN(start + NF4_BLOCK, end) - from;
            _Alignas(LINE_BYTES) char whole[NF4_BLOCK * sizeof(float)];

            decode_block(&table, q.codes + start / 2, type, count == NF4_BLOCK ? numbers : whole);
            if (count < NF4_BLOCK)
                memcpy(numbers, whole + (from - start) * bytes, count * bytes);
            numbers += count * bytes;
        }
    }
}

static void decode_int8(const Quantized *q, const Matrix *to, int64_t row, int64_t at, int64_t count)
{
    const int8_t *codes = (const int8_t *)q->codes + quantized_index(q, row, at);
    const float *scales = q->scales + (q->by_column ? q->first_column + at : q->first_row + row);
    float values[SPAN];

    if (q->by_column)
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)codes[i] * scales[i];
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)codes[i] * *scales;
    span_store(to, row, at, count, values);
}

void FOR_ISA(dequantize_here)(Quantized from, Matrix to)
{
    if (!is_nf4(from.format))
        for (int64_t row = 0; row < to.rows; row++)
            for (int64_t at = 0; at < to.columns; at += SPAN)
                decode_int8(&from, &to, row, at, MIN(SPAN, to.columns - at));
    else if (to.type == TYPE_F32)
        decode_nf4(from, to, TYPE_F32);
    else if (to.type == TYPE_BF16)
        decode_nf4(from, to, TYPE_BF16);
    else
        decode_nf4(from, to, TYPE_F16);
}

void FOR_ISA(dequantize)(Device *device, const DequantizeArgs *args)
{
#pragma omp parallel for if (is_large(&args->to))
    for (int64_t row = 0; row < args->to.rows; row++)
        FOR_ISA(dequantize_here)(quantized_from(args->from, row, 0), matrix_rows(args->to, row, 1));
}
