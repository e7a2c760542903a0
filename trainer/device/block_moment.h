/* One block of an 8-bit moment in host memory, to floats and back. `at` is the index of the block's first element. */
#pragma once

#include "trainer/device/dynamic_map.h"
#include "trainer/device/exact.h"

SCALAR void block_moment_load(BlockMoment moment, int64_t at, int64_t count, bool is_signed, float *values)
{
    float absmax = moment.absmax[at / MOMENT_BLOCK];

#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] = dynamic_value(moment.codes[at + i], is_signed) * absmax;
}

SCALAR void block_moment_store(BlockMoment moment, int64_t at, int64_t count, bool is_signed, const float *values)
{
    float absmax = 0;

#pragma omp simd reduction(max : absmax)
    for (int64_t i = 0; i < count; i++)
        absmax = fabsf(values[i]) > absmax ? fabsf(values[i]) : absmax;
    moment.absmax[at / MOMENT_BLOCK] = absmax;

    float scale = inverse_of_absmax(absmax);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        moment.codes[at + i] = dynamic_code(values[i] * scale, is_signed);
}
