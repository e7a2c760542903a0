/* Kernels that pass over their matrices once: lookups, sums and dropout. */
#include "trainer/device/cpu/kernels/kernels.h"

void FOR_ISA(embed)(Device *device, const EmbedArgs *args)
{
    const Matrix *vectors = &args->vectors;

#pragma omp parallel for if (is_large(vectors))
    for (int64_t row = 0; row < vectors->rows; row++)
        for (int64_t at = 0; at < vectors->columns; at += SPAN) {
            int64_t count = MIN(SPAN, vectors->columns - at);
            float buffer[SPAN];

            if (args->scatters)
                span_store(&args->table, args->ids[row], at, count, span_load(vectors, row, at, count, buffer));
            else
                span_store(vectors, row, at, count, span_load(&args->table, args->ids[row], at, count, buffer));
        }
}

void FOR_ISA(embed_backward)(Device *device, const EmbedArgs *args)
{
    const Matrix *vectors = &args->vectors;
    int64_t strip = strip_width(vectors->columns);

    g_assert(args->table.accumulate);
#pragma omp parallel for if (is_large(vectors))
    for (int64_t at = 0; at < vectors->columns; at += strip) {
        int64_t count = MIN(strip, vectors->columns - at);
        float buffer[SPAN];

        for (int64_t row = 0; row < vectors->rows; row++)
            if (!args->has_padding || args->ids[row] != args->padding_id)
                span_store(&args->table, args->ids[row], at, count, span_load(vectors, row, at, count, buffer));
    }
}

void FOR_ISA(column_sums)(Device *device, const ColumnSumsArgs *args)
{
    const Matrix *x = &args->x;
    int64_t strip = strip_width(x->columns);

#pragma omp parallel for if (is_large(x))
    for (int64_t at = 0; at < x->columns; at += strip) {
        int64_t count = MIN(strip, x->columns - at);
        float sums[SPAN] = {0}, buffer[SPAN];

        for (int64_t row = 0; row < x->rows; row++) {
            const float *values = span_load(x, row, at, count, buffer);

            for (int64_t i = 0; i < count; i++)
                sums[i] += values[i];
        }
        span_store(&args->sums, 0, at, count, sums);
    }
}

static void add_dropout_piece(const AddDropoutArgs *args, int64_t token, int64_t at, int64_t count)
{
    float values[PIECE], buffer[PIECE];

    piece_prefetch(&args->x, token, at);
    piece_prefetch(&args->residual, token, at);
    piece_prefetch(&args->y, token, at);
    span_copy(&args->x, token, at, count, values);
    if (args->dropout.threshold) {
        const Rows *rows = args->rows;
        Dropout dropout =
            dropout_within(dropout_within(args->dropout, rows->first + rows->row_of[token]), rows->positions[token]);

        for (int i = 0; i < count; i++)
            values[i] *= dropout_factor(dropout, (uint32_t)at + i);
    }
    if (args->factor)
        for (int64_t i = 0; i < count; i++)
            values[i] *= args->factor;
    if (args->residual.data) {
        const float *residual = span_load(&args->residual, token, at, count, buffer);

        for (int64_t i = 0; i < count; i++)
            values[i] += residual[i];
    }
    span_store(&args->y, token, at, count, values);
}

void FOR_ISA(add_dropout)(Device *device, const AddDropoutArgs *args)
{
    const Matrix *x = &args->x;

#pragma omp parallel for if (is_large(x))
    for (int64_t token = 0; token < x->rows; token++)
        for (int64_t at = 0; at < x->columns; at += PIECE)
            add_dropout_piece(args, token, at, MIN(PIECE, x->columns - at));
}
