/* RoPE, alone or after a norm of each head. */
#include "trainer/device/cpu/kernels/kernels.h"

/* Those of one token, with the RoPE's scale in them. */
typedef struct {
    float sines[MAX_HEAD_WIDTH / 2], cosines[MAX_HEAD_WIDTH / 2];
} Turns;

static void find_turns(const RopeArgs *args, int64_t token, Turns *restrict turns)
{
    const Rope *rope = args->rope;
    const float *frequencies = rope->frequencies[rope_row_is_long(args, token)];
    float position = (float)args->rows.positions[token], sine_scale = args->backward ? -rope->scale : rope->scale;

    for (int i = 0; i < rope->rotary_width / 2; i++) {
        Turn turn = scalar_turn(position * frequencies[i]);

        turns->sines[i] = turn.sine * sine_scale;
        turns->cosines[i] = turn.cosine * rope->scale;
    }
}

SCALAR void rotate_head(const Turns *turns, int half, const float *x, float *restrict y)
{
#pragma omp simd
    for (int i = 0; i < half; i++) {
        y[i] = x[i] * turns->cosines[i] - x[half + i] * turns->sines[i];
        y[half + i] = x[half + i] * turns->cosines[i] + x[i] * turns->sines[i];
    }
}

static void rope_token(const RopeArgs *args, int64_t token)
{
    int width = args->rope->head_width, rotated = args->rope->rotary_width, span = SPAN / width * width;
    float buffer[SPAN], y[SPAN];
    Turns turns = {0};

    find_turns(args, token, &turns);
    for (int64_t at = 0; at < args->x.columns; at += span) {
        int64_t count = MIN(span, args->x.columns - at);
        const float *x = span_load(&args->x, token, at, count, buffer);

        if (rotated < width)
            memcpy(y, x, count * sizeof(float));
        for (int64_t head = 0; head < count; head += width)
            rotate_head(&turns, rotated / 2, x + head, y + head);
        span_store(&args->y, token, at, count, y);
    }
}

void FOR_ISA(rope)(Device *device, const RopeArgs *args)
{
#pragma omp parallel for if (is_large(&args->x))
    for (int64_t token = 0; token < args->x.rows; token++)
        rope_token(args, token);
}

SCALAR float inverse_deviation_of(const float *x, int width, float epsilon)
{
    float squares = 0;

#pragma omp simd reduction(+ : squares)
    for (int i = 0; i < width; i++)
        squares += x[i] * x[i];
    return 1 / sqrtf(squares / (float)width + epsilon);
}

static void head_norm_token(const HeadNormArgs *args, const float *weight, int64_t token)
{
    const RopeArgs *rope = &args->rope;
    int width = rope->rope->head_width, span = SPAN / width * width;
    float buffer[SPAN], y[SPAN], normed[MAX_HEAD_WIDTH] = {0};
    Turns turns = {0};

    find_turns(rope, token, &turns);
    for (int64_t at = 0; at < rope->x.columns; at += span) {
        int64_t count = MIN(span, rope->x.columns - at);
        const float *x = span_load(&rope->x, token, at, count, buffer);

        for (int64_t head = 0; head < count; head += width) {
            float inverse_deviation = inverse_deviation_of(x + head, width, args->epsilon);

            for (int i = 0; i < width; i++)
                normed[i] = x[head + i] * inverse_deviation * weight[i];
            rotate_head(&turns, width / 2, normed, y + head);
        }
        span_store(&rope->y, token, at, count, y);
    }
}

/* `d` comes as the gradient of the norm's result, and leaves as that of x. */
SCALAR void head_gradients(const HeadNormArgs *args, const float *weight, const float *x, float *restrict d,
                           float *restrict dweight)
{
    int width = args->rope.rope->head_width;
    float inverse_deviation = inverse_deviation_of(x, width, args->epsilon), along_normal = 0;

#pragma omp simd reduction(+ : along_normal)
    for (int i = 0; i < width; i++) {
        float term = d[i] * x[i] * inverse_deviation;

        dweight[i] += term;
        along_normal += term * weight[i];
    }

    float through_deviation = along_normal / (float)width * inverse_deviation;
    for (int i = 0; i < width; i++)
        d[i] = (d[i] * weight[i] - x[i] * through_deviation) * inverse_deviation;
}

static void head_norm_backward_token(const HeadNormArgs *args, const float *weight, int64_t token)
{
    const RopeArgs *rope = &args->rope;
    int width = rope->rope->head_width, span = SPAN / width * width;
    float x_buffer[SPAN], dy_buffer[SPAN], dx[SPAN], dweight[MAX_HEAD_WIDTH] = {0};
    Turns turns = {0};

    find_turns(rope, token, &turns);
    for (int64_t at = 0; at < rope->x.columns; at += span) {
        int64_t count = MIN(span, rope->x.columns - at);
        const float *x = span_load(&rope->x, token, at, count, x_buffer);
        const float *dy = span_load(&args->dy, token, at, count, dy_buffer);

        for (int64_t head = 0; head < count; head += width) {
            rotate_head(&turns, width / 2, dy + head, dx + head);
            head_gradients(args, weight, x + head, dx + head, dweight);
        }
        span_store(&args->dx, token, at, count, dx);
    }
    if (args->dweight_terms.data)
        span_store(&args->dweight_terms, token, 0, width, dweight);
}

static void for_each_token(const HeadNormArgs *args, void (*run)(const HeadNormArgs *, const float *, int64_t))
{
    float weight[MAX_HEAD_WIDTH];

    for (int i = 0; i < args->rope.rope->head_width; i++)
        weight[i] = args->weight[i] + args->weight_offset;
#pragma omp parallel for if (is_large(&args->rope.x))
    for (int64_t token = 0; token < args->rope.x.rows; token++)
        run(args, weight, token);
}

void FOR_ISA(head_norm)(Device *device, const HeadNormArgs *args)
{
    for_each_token(args, head_norm_token);
}

void FOR_ISA(head_norm_backward)(Device *device, const HeadNormArgs *args)
{
    for_each_token(args, head_norm_backward_token);
}
