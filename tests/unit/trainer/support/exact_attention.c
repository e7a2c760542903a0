#include <math.h>

#include "tests/unit/trainer/support/definitions.h"

/* Unlike on the two sides, and shorter than the rows. */
#define REACH 6
static const uint8_t bucket_of_offset[2 * REACH + 1] = {3, 2, 2, 2, 1, 1, 0, 4, 5, 5, 1, 5, 6};

static Attention attention_of(DeviceOperands *o, int head_width)
{
    return (Attention){o->of->attention,
                       head_width,
                       o->of->dropout,
                       has_operand(o->of, 3) ? &o->weights[3] : NULL,
                       {REACH, bucket_of_offset}};
}

Tensor *run_attend(Tape *t, DeviceOperands *o)
{
    Attention attention = attention_of(o, o->of->operands[0].columns / o->of->attention.heads);

    return attend(t, &attention, (Heads){o->tensors[0]}, (Heads){o->tensors[1]}, (Heads){o->tensors[2]},
                  &o->queries.rows, &o->keys.rows);
}

Tensor *run_self_attention(Tape *t, DeviceOperands *o)
{
    const AttentionShape *shape = &o->of->attention;
    Attention attention = attention_of(o, o->of->operands[0].columns / (shape->heads + 2 * shape->key_heads));

    return self_attention(t, &attention, o->tensors[0], &o->queries.rows);
}

/* q, k and v point at their first heads, and keep the strides of their tensors. */
typedef struct {
    Exact q, k, v, y;
    int width;
    const Rows *keys;
} ExactAttention;

static void attend_once(const ExactOperands *o, const ExactAttention *a, int token, int head)
{
    const AttentionShape *shape = &o->of->attention;
    const Rows *queries = &o->queries.rows;
    int row = queries->row_of[token], position = queries->positions[token], first_key = a->keys->starts[row];
    int keys = a->keys->starts[row + 1] - first_key, place = keys - (queries->starts[row + 1] - token);
    int seen = shape->causal ? place + 1 : keys;
    int own = head * a->width, shared = head / (shape->heads / shape->key_heads) * a->width;
    Dropout dropout = dropout_within(token_dropout(o->of, row, position), head);
    double sum = 0;

    for (int j = 0; j < seen; j++) {
        if (shape->window && abs(j - place) >= shape->window)
            continue;

        double score =
            has_operand(o->of, 3) ? AT(o->x[3], bucket_of_offset[REACH + CLAMP(j - place, -REACH, REACH)], head) : 0;

        for (int i = 0; i < a->width; i++)
            score += shape->scale * AT(a->q, token, own + i) * AT(a->k, first_key + j, shared + i);

        double weight = exp(score), kept = weight * dropout_factor(dropout, j);
        sum += weight;
        for (int i = 0; i < a->width; i++)
            AT(a->y, token, own + i) += kept * AT(a->v, first_key + j, shared + i);
    }
    for (int i = 0; i < a->width; i++)
        AT(a->y, token, own + i) /= sum;
}

static Exact define_attention(const ExactOperands *o, ExactAttention a)
{
    const Rows *queries = &o->queries.rows;

    a.y = exact_zeros(queries->tokens, o->of->attention.heads * a.width);
    for (int token = 0; token < queries->starts[queries->count]; token++)
        for (int head = 0; head < o->of->attention.heads; head++)
            attend_once(o, &a, token, head);
    return a.y;
}

Exact define_attend(const ExactOperands *o)
{
    int width = (int)o->x[0].columns / o->of->attention.heads;

    return define_attention(o, (ExactAttention){o->x[0], o->x[1], o->x[2], .width = width, .keys = &o->keys.rows});
}

Exact define_self_attention(const ExactOperands *o)
{
    const AttentionShape *shape = &o->of->attention;
    ExactAttention a = {o->x[0], o->x[0], o->x[0], .keys = &o->queries.rows};

    a.width = (int)a.q.columns / (shape->heads + 2 * shape->key_heads);
    a.k.values += shape->heads * a.width;
    a.v.values += (shape->heads + shape->key_heads) * a.width;
    return define_attention(o, a);
}
