/* A view of a matrix that is kept in 8 or 4 bits. Only the device may dereference it. */
#pragma once

#include "trainer/device/matrix.h"

typedef enum {
    QUANTIZATION_NONE,
    QUANTIZATION_INT8,       /* An element is its signed code times the scale of its row, or of its column. */
    QUANTIZATION_NF4,        /* An element is the level of its code times the absmax of its block. */
    QUANTIZATION_NF4_DOUBLE, /* The same, with each absmax in 8 bits. */
} Quantization;

#define NF4_LEVELS 16
/* In elements, counted through the whole matrix row after row. */
#define NF4_BLOCK 64
/* In blocks. With double quantization, their absmax share a scale. */
#define NF4_GROUP 256

typedef struct {
    float levels[NF4_LEVELS];
    float absmax_levels[256];
    float absmax_offset;
} Nf4Tables;

typedef struct {
    Quantization format;
    const uint8_t *codes; /* In NF4, the high half of a byte comes first, and the last block is whole. */
    const float *scales;  /* One for each row or column, block, or group. */
    bool by_column;
    const uint8_t *absmax_codes;
    const Nf4Tables *tables;
    int64_t columns;                 /* of the whole matrix */
    int64_t first_row, first_column; /* of the view */
} Quantized;

PORTABLE bool is_nf4(Quantization format)
{
    return format >= QUANTIZATION_NF4;
}

PORTABLE Quantized quantized_from(Quantized q, int64_t row, int64_t column)
{
    q.first_row += row;
    q.first_column += column;
    return q;
}

/* An element's place in the whole matrix. */
PORTABLE uint64_t quantized_index(const Quantized *q, int64_t row, int64_t column)
{
    return (q->first_row + row) * q->columns + q->first_column + column;
}

/* Compile this without fused multiply-adds, so that it has the same bits everywhere. */
PORTABLE float nf4_absmax(const Quantized *q, uint64_t block)
{
    if (q->format == QUANTIZATION_NF4)
        return q->scales[block];
    return q->tables->absmax_levels[q->absmax_codes[block]] * q->scales[block / NF4_GROUP] + q->tables->absmax_offset;
}
