/* One row times a matrix, in fp32, as when text is generated. Each number of the matrix is used once, where it lies. */
#include "trainer/device/cpu/kernels/kernels.h"

/* Rows of the matrix that are read side by side, which keeps more loads in flight. */
#define STREAMS 4

/* A last group that is not full repeats its last row. */
static const float *stream(const Matrix *b, int64_t row, int64_t column)
{
    return matrix_at(b, MIN(row, b->rows - 1), column);
}

static void dot_rows(const float *a, const Matrix *b, int64_t first, int64_t count, float *restrict sums)
{
    for (int64_t j = 0; j < count; j += STREAMS) {
        const float *b0 = stream(b, first + j, 0), *b1 = stream(b, first + j + 1, 0);
        const float *b2 = stream(b, first + j + 2, 0), *b3 = stream(b, first + j + 3, 0);
        float s0 = 0, s1 = 0, s2 = 0, s3 = 0;

#pragma omp simd reduction(+ : s0, s1, s2, s3)
        for (int64_t k = 0; k < b->columns; k++) {
            s0 += a[k] * b0[k];
            s1 += a[k] * b1[k];
            s2 += a[k] * b2[k];
            s3 += a[k] * b3[k];
        }
        memcpy(sums + j, (float[STREAMS]){s0, s1, s2, s3}, STREAMS * sizeof(float));
    }
}

static void add_rows(const float *a, const Matrix *b, int64_t first, int64_t count, float *restrict sums)
{
    for (int64_t k = 0; k < b->rows; k += STREAMS) {
        const float *b0 = stream(b, k, first), *b1 = stream(b, k + 1, first);
        const float *b2 = stream(b, k + 2, first), *b3 = stream(b, k + 3, first);
        float factors[STREAMS] = {0};

        memcpy(factors, a + k, MIN(STREAMS, b->rows - k) * sizeof(float));
        for (int64_t j = 0; j < count; j++)
            sums[j] += factors[0] * b0[j] + factors[1] * b1[j] + factors[2] * b2[j] + factors[3] * b3[j];
    }
}

/* Dequantizes one group of streams after another into `room`, which stays in the cache. */
static void multiply_quantized(const MatmulArgs *args, int64_t first, int64_t count, float *room, float *sums)
{
    const float *a = args->a.data;
    int64_t rows = args->b_transposed ? count : args->b.rows;

    for (int64_t row = 0; row < rows; row += STREAMS) {
        Matrix b = matrix_dense(room, TYPE_F32, MIN(STREAMS, rows - row), args->b_transposed ? args->b.columns : count);

        if (args->b_transposed) {
            FOR_ISA(dequantize_here)(quantized_from(*args->quantized_b, first + row, 0), b);
            dot_rows(a, &b, 0, b.rows, sums + row);
        } else {
            FOR_ISA(dequantize_here)(quantized_from(*args->quantized_b, row, first), b);
            add_rows(a + row, &b, 0, count, sums);
        }
    }
}

void FOR_ISA(matvec)(Device *device, const MatmulArgs *args)
{
    int64_t columns = args->c.columns, width = strip_width(columns);
    int64_t room = STREAMS * round_up(args->b.columns, LINE_BYTES);
    float *rooms =
        args->quantized_b ? cpu_scratch((CpuContext *)device, omp_get_max_threads() * room * sizeof(float)) : NULL;

    if (args->quantized_b && !rooms)
        return;
#pragma omp parallel for if (is_large(&args->b))
    for (int64_t first = 0; first < columns; first += width) {
        int64_t count = MIN(width, columns - first);
        float sums[SPAN] = {0};

        if (args->quantized_b)
            multiply_quantized(args, first, count, rooms + omp_get_thread_num() * room, sums);
        else
            (args->b_transposed ? dot_rows : add_rows)(args->a.data, &args->b, first, count, sums);
        for (int64_t j = 0; args->bias && j < count; j++)
            sums[j] += args->bias[first + j];
        span_store(&args->c, 0, first, count, sums);
    }
}
