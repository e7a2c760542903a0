/* One block of an 8-bit moment in host memory, to floats and back. `at` is the index of the block's first element. */
#pragma once

#include "trainer/device/dynamic_map.h"
#include "trainer/device/exact.h"

/* Looking a value up is several times as fast as computing it. */
typedef struct {
    float values[DYNAMIC_CODES];
} DynamicTable;

SCALAR void dynamic_table_fill(DynamicTable *table, bool is_signed)
{
    for (int code = 0; code < DYNAMIC_CODES; code++)
        table->values[code] = dynamic_value(code, is_signed);
}

SCALAR void block_moment_load(BlockMoment moment, int64_t at, int64_t count, const DynamicTable *table,
                              float *restrict values)
{
    float absmax = moment.absmax[at / MOMENT_BLOCK];
    int32_t codes[MOMENT_BLOCK]; /* A loop that mixes bytes with floats would run out of registers. */

    for (int64_t i = 0; i < count; i++)
        codes[i] = moment.codes[at + i];
    for (int64_t i = 0; i < count; i++)
        values[i] = table->values[codes[i]] * absmax;
}

SCALAR void block_moment_store(BlockMoment moment, int64_t at, int64_t count, bool is_signed, const float *values)
{
    /* The bits of magnitudes are in their order, and the compiler vectorizes a maximum of integers unasked. */
    uint32_t largest = 0;
    int32_t codes[MOMENT_BLOCK];

    for (int64_t i = 0; i < count; i++)
        largest = MAX(largest, bits_of_float(fabsf(values[i])));
    moment.absmax[at / MOMENT_BLOCK] = float_from_bits(largest);

    float scale = inverse_of_absmax(float_from_bits(largest));
    for (int64_t i = 0; i < count; i++)
        codes[i] = dynamic_code(values[i] * scale, is_signed);
    for (int64_t i = 0; i < count; i++)
        moment.codes[at + i] = codes[i];
}
