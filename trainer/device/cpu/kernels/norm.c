/* Layer norm and RMS norm. */
#include "trainer/device/cpu/kernels/kernels.h"

/* Room for `count` whole rows of `x` for each thread. */
static float *row_buffers(Device *device, const Matrix *x, int count)
{
    return cpu_scratch((CpuContext *)device,
                       omp_get_max_threads() * count * round_up(x->columns, SPAN) * sizeof(float));
}

static float *own_rows(float *buffers, const Matrix *x, int count)
{
    return buffers + omp_get_thread_num() * count * round_up(x->columns, SPAN);
}

static void normalize_row(const NormArgs *args, int64_t row, float *restrict x)
{
    int64_t width = args->x.columns;
    float sum = 0, squares = 0, offset = args->weight_offset;

    for (int64_t at = 0; at < width; at += PIECE) {
        piece_prefetch(&args->x, row, at);
        piece_prefetch(&args->y, row, at);
        span_copy(&args->x, row, at, MIN(PIECE, width - at), x + at);
    }
    if (args->subtracts_mean) {
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < width; i++)
            sum += x[i];
    }

    float mean = sum / width;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; i++)
        squares += (x[i] - mean) * (x[i] - mean);

    float inverse_deviation = 1 / sqrtf(squares / width + args->epsilon);
    for (int64_t i = 0; i < width; i++)
        x[i] = (x[i] - mean) * inverse_deviation * (args->weight[i] + offset) + (args->bias ? args->bias[i] : 0);
    span_store(&args->y, row, 0, width, x);
    args->moments[2 * row] = mean;
    args->moments[2 * row + 1] = inverse_deviation;
}

void FOR_ISA(layer_norm)(Device *device, const NormArgs *args)
{
    float *buffers = row_buffers(device, &args->x, 1);

    if (!buffers)
        return;
#pragma omp parallel for if (is_large(&args->x))
    for (int64_t row = 0; row < args->x.rows; row++)
        normalize_row(args, row, own_rows(buffers, &args->x, 1));
}

static void input_gradient(const NormArgs *args, int64_t row, float *restrict buffers)
{
    int64_t width = args->x.columns;
    float mean = args->moments[2 * row], inverse_deviation = args->moments[2 * row + 1];
    float *normal = buffers, *d = buffers + width;
    float sum = 0, along_normal = 0, offset = args->weight_offset;

    for (int64_t at = 0; at < width; at += PIECE) {
        piece_prefetch(&args->x, row, at);
        piece_prefetch(&args->dy, row, at);
        piece_prefetch(&args->dx, row, at);
        span_copy(&args->x, row, at, MIN(PIECE, width - at), normal + at);
        span_copy(&args->dy, row, at, MIN(PIECE, width - at), d + at);
    }
#pragma omp simd reduction(+ : sum, along_normal)
    for (int64_t i = 0; i < width; i++) {
        normal[i] = (normal[i] - mean) * inverse_deviation;
        d[i] *= args->weight[i] + offset;
        sum += d[i];
        along_normal += d[i] * normal[i];
    }

    float through_mean = args->subtracts_mean ? sum / width : 0;
    for (int64_t i = 0; i < width; i++)
        d[i] = (d[i] - through_mean - normal[i] * (along_normal / width)) * inverse_deviation;
    span_store(&args->dx, row, 0, width, d);
}

static void weight_gradients(const NormArgs *args, int64_t at, int64_t count)
{
    float dweight[SPAN] = {0}, dbias[SPAN] = {0}, x_buffer[SPAN], dy_buffer[SPAN];

    for (int64_t row = 0; row < args->x.rows; row++) {
        float mean = args->moments[2 * row], inverse_deviation = args->moments[2 * row + 1];
        const float *x = span_load(&args->x, row, at, count, x_buffer);
        const float *dy = span_load(&args->dy, row, at, count, dy_buffer);

        for (int64_t i = 0; i < count; i++) {
            dweight[i] += dy[i] * (x[i] - mean) * inverse_deviation;
            dbias[i] += dy[i];
        }
    }
    if (args->dweight.data)
        span_store(&args->dweight, 0, at, count, dweight);
    if (args->dbias.data)
        span_store(&args->dbias, 0, at, count, dbias);
}

void FOR_ISA(layer_norm_backward)(Device *device, const NormArgs *args)
{
    const Matrix *x = &args->x;
    float *buffers = row_buffers(device, x, 2);
    int64_t strip = strip_width(x->columns), trained_columns = args->dweight.data || args->dbias.data ? x->columns : 0;

    if (!buffers)
        return;
#pragma omp parallel if (is_large(x))
    {
#pragma omp for nowait
        for (int64_t row = 0; row < x->rows; row++)
            input_gradient(args, row, own_rows(buffers, x, 2));
#pragma omp for nowait
        for (int64_t at = 0; at < trained_columns; at += strip)
            weight_gradients(args, at, MIN(strip, x->columns - at));
    }
}
