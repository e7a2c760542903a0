/* Activations and their gradients. */
#include "trainer/device/cpu/kernels/kernels.h"

/* Inlined, with its function, into each case below. */
SCALAR void map_activation(Activated (*function)(float), const float *x, int64_t count, float *restrict values,
                           float *restrict slopes)
{
    if (slopes)
        for (int64_t i = 0; i < count; i++) {
            Activated activated = function(x[i]);

            values[i] = activated.value;
            slopes[i] = activated.slope;
        }
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = function(x[i]).value;
}

/* `slopes` may be NULL. */
static void evaluate(Activation activation, const float *x, int64_t count, float *values, float *slopes)
{
    switch (activation) {
    case ACTIVATION_GELU_TANH:
        map_activation(scalar_gelu_tanh, x, count, values, slopes);
        return;
    case ACTIVATION_GELU_ERF:
        map_activation(scalar_gelu_erf, x, count, values, slopes);
        return;
    case ACTIVATION_SILU:
        map_activation(scalar_silu, x, count, values, slopes);
        return;
    case ACTIVATION_RELU:
        map_activation(scalar_relu, x, count, values, slopes);
        return;
    case ACTIVATION_TANH:
        map_activation(scalar_tanh, x, count, values, slopes);
        return;
    }
    g_assert_not_reached();
}

static void multiply_span(float *restrict values, const float *factors, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        values[i] *= factors[i];
}

static void forward_span(const ActivateArgs *args, int64_t row, int64_t at, int64_t count)
{
    float values[SPAN], buffer[SPAN];

    evaluate(args->activation, span_load(&args->x, row, at, count, buffer), count, values, NULL);
    if (args->factor.data)
        multiply_span(values, span_load(&args->factor, row, at, count, buffer), count);
    span_store(&args->y, row, at, count, values);
}

static void backward_span(const ActivateArgs *args, int64_t row, int64_t at, int64_t count)
{
    float values[SPAN], slopes[SPAN], buffer[SPAN];

    evaluate(args->activation, span_load(&args->x, row, at, count, buffer), count, values, slopes);

    const float *dy = span_load(&args->dy, row, at, count, buffer);
    multiply_span(slopes, dy, count);
    if (args->factor.data) {
        multiply_span(values, dy, count);
        span_store(&args->dfactor, row, at, count, values);
        multiply_span(slopes, span_load(&args->factor, row, at, count, buffer), count);
    }
    span_store(&args->dx, row, at, count, slopes);
}

static void for_each_span(const ActivateArgs *args, void (*run)(const ActivateArgs *, int64_t, int64_t, int64_t))
{
    const Matrix *x = &args->x;

#pragma omp parallel for if (is_large(x))
    for (int64_t row = 0; row < x->rows; row++)
        for (int64_t at = 0; at < x->columns; at += SPAN)
            run(args, row, at, MIN(SPAN, x->columns - at));
}

void FOR_ISA(activate)(Device *device, const ActivateArgs *args)
{
    for_each_span(args, forward_span);
}

void FOR_ISA(activate_backward)(Device *device, const ActivateArgs *args)
{
    for_each_span(args, backward_span);
}
