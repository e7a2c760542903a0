/* Mean pooling: one vector for each row of tokens. */
#include "trainer/device/cpu/kernels/kernels.h"

void FOR_ISA(mean_pool)(Device *device, const PoolArgs *args)
{
    const Rows *rows = args->rows;
    int64_t columns = args->means.columns;

#pragma omp parallel for if (is_large(&args->tokens))
    for (int row = 0; row < args->means.rows; row++)
        for (int64_t at = 0; at < columns; at += SPAN) {
            int64_t count = MIN(SPAN, columns - at);
            int length = row < rows->count ? row_length(rows, row) : 0;
            float sums[SPAN] = {0}, buffer[SPAN];

            for (int token = 0; token < length; token++) {
                const float *values = span_load(&args->tokens, rows->starts[row] + token, at, count, buffer);

                for (int64_t i = 0; i < count; i++)
                    sums[i] += values[i];
            }
            for (int64_t i = 0; i < count; i++)
                sums[i] /= (float)MAX(length, 1);
            span_store(&args->means, row, at, count, sums);
        }
}

void FOR_ISA(mean_pool_backward)(Device *device, const PoolArgs *args)
{
    const Rows *rows = args->rows;
    const Matrix *tokens = &args->tokens;

#pragma omp parallel for if (is_large(tokens))
    for (int64_t token = 0; token < tokens->rows; token++)
        for (int64_t at = 0; at < tokens->columns; at += SPAN) {
            int64_t count = MIN(SPAN, tokens->columns - at);
            int row = rows->row_of[token];
            float share = token < rows->starts[rows->count] ? 1 / (float)row_length(rows, row) : 0, values[SPAN];

            span_copy(&args->means, row, at, count, values);
            for (int64_t i = 0; i < count; i++)
                values[i] *= share;
            span_store(tokens, token, at, count, values);
        }
}
