/*
 * The dynamic 8-bit maps of Dettmers and others, as bitsandbytes numbers them: 256 ascending values, from 0 to 1 or,
 * with a sign, from almost -1 to 1. Each of the seven decades below 1 is cut into equal cells, twice as many as the
 * decade below it, and a code stands for the middle of a cell. Two more codes stand for 0 and 1.
 *
 * Cells are numbered outwards from 0 so that a decade of n cells begins with cell n. Both directions are arithmetic
 * without branches, so loops over them vectorize.
 */
#pragma once

#include "trainer/device/scalar.h"

#define DYNAMIC_CODES 256
#define DYNAMIC_DECADES 7
#define DYNAMIC_SIGNED_ZERO 127
#define DYNAMIC_ONE 255

SCALAR float dynamic_decade_top(int decade)
{
    float low = decade & 2 ? (decade & 1 ? 1e-3F : 1e-4F) : (decade & 1 ? 1e-5F : 1e-6F);

    return decade & 4 ? (decade & 2 ? 1.F : decade & 1 ? 1e-1F : 1e-2F) : low;
}

/*
 * 0.1 + 0.9 * share, with the bits of torch.linspace(), which works from the nearer end and rounds once. The constants
 * are split so that only the last addition rounds.
 */
SCALAR float dynamic_edge(float share)
{
    const float start = 0x1.ap-4F, slope = 0x1.ccp-1F;
    float start_rest = share < 0.5F ? 0.1F - start : 1 - 0.9F - start;

    return (start + slope * share) + (start_rest + (0.9F - slope) * share);
}

/* Bit for bit create_dynamic_map(signed)[code]. */
SCALAR float dynamic_value(int code, bool is_signed)
{
    int offset = is_signed ? code - DYNAMIC_SIGNED_ZERO : code;
    uint32_t cell = bits_of_float(is_signed ? fabsf((float)offset) : (float)(code + 1)), one = bits_of_float(1);
    uint32_t exponent = cell & 0x7f800000U;
    float share = float_from_bits(cell - exponent + one) - 1, width = float_from_bits(2 * one - exponent);
    float top = dynamic_decade_top((int)((exponent - one) >> 23) - !is_signed);
    float size = top * ((dynamic_edge(share) + dynamic_edge(share + width)) / 2);

    return code == DYNAMIC_ONE ? 1 : offset == 0 ? 0 : offset < 0 ? -size : size;
}

/*
 * The code nearest to a value from -1 to 1. Within a millionth of halfway between two it may be either neighbour,
 * but the same one on every device if this is compiled without fused multiply-adds.
 */
SCALAR int dynamic_code(float value, bool is_signed)
{
    float size = fabsf(value), fewest = is_signed ? 1 : 2, most = fewest * 64;
    float cells = fewest, slope = fewest / 0.9e-6F;

    /* A decade's cells are five times as wide as those below, so halfway lies a fifth of a cell inside it. */
#ifndef __CUDACC__
#pragma GCC unroll 8
#endif
    for (int decade = 1; decade < DYNAMIC_DECADES; decade++) {
        float top = dynamic_decade_top(decade), count = fewest * (float)(1 << decade);
        bool reaches = size > top * (0.1F + 0.18F / count);

        cells = reaches ? count : cells;
        slope = reaches ? count / (0.9F * top) : slope;
    }

    float place = size * slope + cells * (8.F / 9), last = 2 * cells - 1;
    int steps = size > 1e-6F * (0.05F + 0.225F / fewest) ? (int)(place < last ? place : last) - !is_signed : 0;

    return value > 1 - 0.225F / most ? DYNAMIC_ONE
           : !is_signed              ? steps
                                     : DYNAMIC_SIGNED_ZERO + (value < 0 ? -steps : steps);
}
