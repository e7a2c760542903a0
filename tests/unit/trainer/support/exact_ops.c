/* The table of operations, and their definitions but for attention's. */
#include <math.h>

#include "tests/unit/trainer/support/definitions.h"

#define NORM_EPSILON 0.01F

static Tensor *run_embed(Tape *t, DeviceOperands *o)
{
    return embed(t, &o->weights[0], o->queries.ids, &o->queries.rows);
}

static Exact define_embed(const ExactOperands *o)
{
    Exact y = exact_zeros(o->queries.rows.tokens, o->x[0].columns);

    FOR_ENTRIES (token, i, y)
        AT(y, token, i) = AT(o->x[0], o->queries.ids[token], i);
    return y;
}

/* For what must get no gradient: the rounding hides a nudge. */
static double constant(double value)
{
    return round(value * 0x1p14) * 0x1p-14;
}

static Tensor *run_padded_embed(Tape *t, DeviceOperands *o)
{
    o->weights[0].has_padding_row = true;
    o->weights[0].padding_row = 1;
    return run_embed(t, o);
}

static Exact define_padded_embed(const ExactOperands *o)
{
    Exact y = define_embed(o);

    FOR_ENTRIES (token, i, y)
        if (o->queries.ids[token] == 1)
            AT(y, token, i) = constant(AT(y, token, i));
    return y;
}

static Tensor *run_linear(Tape *t, DeviceOperands *o)
{
    o->linear = (Linear){&o->weights[1], has_operand(o->of, 2) ? &o->weights[2] : NULL, o->of->transposed};
    return linear(t, &o->linear, o->tensors[0]);
}

static Exact define_linear(const ExactOperands *o)
{
    Exact x = o->x[0], w = o->x[1], y = exact_zeros(x.rows, o->of->transposed ? w.rows : w.columns);

    FOR_ENTRIES (token, j, y) {
        AT(y, token, j) = has_operand(o->of, 2) ? o->x[2].values[j] : 0;
        for (int64_t k = 0; k < x.columns; k++)
            AT(y, token, j) += AT(x, token, k) * (o->of->transposed ? AT(w, j, k) : AT(w, k, j));
    }
    return y;
}

static bool subtracts_mean(const OpCase *c)
{
    return has_operand(c, 2) || c->subtracts_mean;
}

static Tensor *run_layer_norm(Tape *t, DeviceOperands *o)
{
    o->norm = (Norm){&o->weights[1], has_operand(o->of, 2) ? &o->weights[2] : NULL, NORM_EPSILON, subtracts_mean(o->of),
                     o->of->weight_offset};
    return layer_norm(t, &o->norm, o->tensors[0]);
}

static Exact define_layer_norm(const ExactOperands *o)
{
    Exact x = o->x[0], y = exact_zeros(x.rows, x.columns);

    for (int64_t token = 0; token < x.rows; token++) {
        double mean = 0, variance = 0;

        for (int64_t i = 0; subtracts_mean(o->of) && i < x.columns; i++)
            mean += AT(x, token, i) / x.columns;
        for (int64_t i = 0; i < x.columns; i++)
            variance += (AT(x, token, i) - mean) * (AT(x, token, i) - mean) / x.columns;
        for (int64_t i = 0; i < x.columns; i++)
            AT(y, token, i) =
                (AT(x, token, i) - mean) / sqrt(variance + NORM_EPSILON) * (o->x[1].values[i] + o->of->weight_offset) +
                (has_operand(o->of, 2) ? o->x[2].values[i] : 0);
    }
    return y;
}

/* The norm's result is both the residual and, converted, an operand. */
static Tensor *run_post_norm(Tape *t, DeviceOperands *o)
{
    o->norm = (Norm){&o->weights[1], &o->weights[2], NORM_EPSILON, .subtracts_mean = true};

    Tensor *x = layer_norm_fp32(t, &o->norm, o->tensors[0]), *converted = to_compute_type(t, x);
    g_assert_cmpint(x->value.type, ==, TYPE_F32);
    g_assert_cmpint(converted->value.type, ==, t->compute_type);
    return add(t, x, scale_by(t, converted, 0.3F));
}

static Exact define_post_norm(const ExactOperands *o)
{
    Exact y = define_layer_norm(o);

    FOR_ENTRIES (token, i, y)
        AT(y, token, i) *= 1.3;
    return y;
}

static Tensor *run_activate(Tape *t, DeviceOperands *o)
{
    return activate_gated(t, o->of->activation, o->tensors[0], o->tensors[1]);
}

static double activation_at(Activation activation, double x)
{
    switch (activation) {
    case ACTIVATION_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case ACTIVATION_GELU_ERF:
        return x / 2 * (1 + erf(x / sqrt(2)));
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_TANH:
        return tanh(x);
    case ACTIVATION_RELU:
        break;
    }
    return fmax(x, 0);
}

static Exact define_activate(const ExactOperands *o)
{
    Exact y = exact_zeros(o->x[0].rows, o->x[0].columns);

    FOR_ENTRIES (token, i, y)
        AT(y, token, i) = activation_at(o->of->activation, AT(o->x[0], token, i)) *
                          (has_operand(o->of, 1) ? AT(o->x[1], token, i) : 1);
    return y;
}

static Tensor *run_halves(Tape *t, DeviceOperands *o)
{
    return activate_halves(t, o->of->activation, o->tensors[0]);
}

static Exact define_halves(const ExactOperands *o)
{
    Exact x = o->x[0], y = exact_zeros(x.rows, x.columns / 2);

    FOR_ENTRIES (token, i, y)
        AT(y, token, i) = activation_at(o->of->activation, AT(x, token, i)) * AT(x, token, y.columns + i);
    return y;
}

/* The frequencies are large enough to wind the angles round many times. */
static Rope rope_of_case(const OpCase *c)
{
    Rope rope = {c->head_width, c->rotary_width ?: c->head_width, c->factor ?: 1,
                 .longest_short_row = c->longest_short_row};

    for (int i = 0; i < rope.rotary_width / 2; i++) {
        rope.frequencies[false][i] = 3000 * powf(1e-6F, (float)(2 * i) / (float)rope.rotary_width);
        rope.frequencies[true][i] = rope.frequencies[false][i] / 7;
    }
    return rope;
}

static int rotated_heads(const OpCase *c)
{
    return c->operands[0].columns / c->head_width - c->unrotated_heads;
}

static Tensor *run_rope(Tape *t, DeviceOperands *o)
{
    o->rope = rope_of_case(o->of);
    return apply_rope(t, &o->rope, o->tensors[0], rotated_heads(o->of), &o->queries.rows);
}

static Exact rotated(const ExactOperands *o, Exact x)
{
    const Rows *rows = &o->queries.rows;
    Rope rope = rope_of_case(o->of);
    Exact y = exact_zeros(x.rows, x.columns);
    int half = rope.rotary_width / 2;

    FOR_ENTRIES (token, i, y) {
        bool is_long = rope.longest_short_row && row_length(rows, rows->row_of[token]) > rope.longest_short_row;
        int within = (int)i % rope.head_width;

        AT(y, token, i) = AT(x, token, i);
        if (within >= rope.rotary_width || i / rope.head_width >= rotated_heads(o->of))
            continue;

        double angle = (float)rows->positions[token] * rope.frequencies[is_long][within % half];
        double other = within < half ? -AT(x, token, i + half) : AT(x, token, i - half);
        AT(y, token, i) = (AT(x, token, i) * cos(angle) + other * sin(angle)) * rope.scale;
    }
    return y;
}

static Exact define_rope(const ExactOperands *o)
{
    return rotated(o, o->x[0]);
}

static Tensor *run_head_norm(Tape *t, DeviceOperands *o)
{
    o->rope = rope_of_case(o->of);
    o->norm = (Norm){&o->weights[1], .epsilon = NORM_EPSILON, .weight_offset = o->of->weight_offset};
    return normalize_and_rotate(t, &o->norm, &o->rope, o->tensors[0]);
}

static Exact define_head_norm(const ExactOperands *o)
{
    ExactOperands heads = *o;

    heads.x[0] = (Exact){o->x[0].rows * rotated_heads(o->of), o->of->head_width, o->x[0].values};

    g_autofree double *normed = define_layer_norm(&heads).values;
    return rotated(o, (Exact){o->x[0].rows, o->x[0].columns, normed});
}

/* The key rows are the picked ones. Their padding picks token 0, which must get no gradient from that. */
static Tensor *run_pick(Tape *t, DeviceOperands *o)
{
    return pick_tokens(t, o->tensors[0], o->keys.rows.row_of, &o->keys.rows);
}

static Exact define_pick(const ExactOperands *o)
{
    const Rows *picked = &o->keys.rows;
    Exact y = exact_zeros(picked->tokens, o->x[0].columns);

    FOR_ENTRIES (token, i, y)
        AT(y, token, i) = token < picked->count ? AT(o->x[0], picked->row_of[token], i) : constant(AT(o->x[0], 0, i));
    return y;
}

/* The key rows are the pooled ones. */
static Tensor *run_mean_pool(Tape *t, DeviceOperands *o)
{
    return mean_pool(t, o->tensors[0], &o->keys.rows);
}

static Exact define_mean_pool(const ExactOperands *o)
{
    const Rows *rows = &o->queries.rows;
    Exact y = exact_zeros(o->keys.rows.tokens, o->x[0].columns);

    FOR_ENTRIES (token, i, o->x[0])
        if (token < rows->starts[rows->count])
            AT(y, rows->row_of[token], i) += AT(o->x[0], token, i) / row_length(rows, rows->row_of[token]);
    return y;
}

static Tensor *run_add_dropout(Tape *t, DeviceOperands *o)
{
    return add_scaled_dropout(t, o->tensors[1], o->tensors[0], o->of->factor, o->of->dropout, &o->queries.rows);
}

static Exact define_add_dropout(const ExactOperands *o)
{
    Exact y = exact_zeros(o->x[0].rows, o->x[0].columns);

    FOR_ENTRIES (token, i, y) {
        Dropout dropout = token_dropout(o->of, o->queries.rows.row_of[token], o->queries.rows.positions[token]);

        AT(y, token, i) = AT(o->x[0], token, i) * dropout_factor(dropout, i) * (o->of->factor ?: 1);
        AT(y, token, i) += has_operand(o->of, 1) ? AT(o->x[1], token, i) : 0;
    }
    return y;
}

/* x is used four times and the layer twice, so their gradients must accumulate. */
static Tensor *run_shared(Tape *t, DeviceOperands *o)
{
    Tensor *x = o->tensors[0];
    Tensor *first = run_linear(t, o);
    Tensor *second = run_linear(t, o);
    Tensor *activated = run_activate(t, o);

    return add(t, x, add(t, add(t, first, second), activated));
}

static Exact define_shared(const ExactOperands *o)
{
    Exact y = define_linear(o);

    FOR_ENTRIES (token, i, y)
        AT(y, token, i) =
            2 * AT(y, token, i) + AT(o->x[0], token, i) + activation_at(o->of->activation, AT(o->x[0], token, i));
    return y;
}

static Tensor *run_head_loss(Tape *t, DeviceOperands *o)
{
    head_loss(t, &(Linear){&o->weights[1], .transposed = true}, o->tensors[0], o->queries.targets);
    return NULL;
}

static Exact define_head_loss(const ExactOperands *o)
{
    Exact logits = define_linear(o), loss = exact_zeros(1, 1);

    for (int64_t token = 0; token < logits.rows; token++) {
        double sum = 0;

        if (o->queries.targets[token] == NO_TARGET)
            continue;
        for (int64_t i = 0; i < logits.columns; i++)
            sum += exp(AT(logits, token, i));
        loss.values[0] += log(sum) - AT(logits, token, o->queries.targets[token]);
    }
    g_free(logits.values);
    return loss;
}

// clang-format off
#define X(columns) {OPERAND_TENSOR, columns}
#define F32(columns) {OPERAND_F32_TENSOR, columns}
#define KEYS(columns) {OPERAND_KEY_TENSOR, columns}
#define W(rows, columns) {OPERAND_WEIGHT, columns, rows}
#define FROZEN(rows, columns) {OPERAND_FROZEN, columns, rows}
#define OP(name) run_##name, define_##name

/* Sizes are odd on purpose. The wide cases cross a kernel's span, and are large enough to be shared among threads. */
const OpCase op_cases[] = {
    {"embed", OP(embed), {W(5, 7)}, {6, 9}, .vocabulary = 5},
    {"embed-wide", OP(embed), {W(3, 2100)}, {9}, .vocabulary = 3},
    {"embed-with-padding", OP(padded_embed), {W(3, 7)}, {6, 9}, .vocabulary = 3},
    {"embed-frozen", OP(embed), {FROZEN(5, 24)}, {6, 9}, .vocabulary = 5},
    {"linear-aligned", OP(linear), {X(24), W(24, 64), W(1, 64)}, {7, 6}},
    {"linear", OP(linear), {X(19), W(19, 53), W(1, 53)}, {7, 14}},
    {"linear-transposed", OP(linear), {X(19), W(35, 19)}, {7, 14}, .transposed = true},
    {"linear-wide", OP(linear), {X(3), W(3, 2100), W(1, 2100)}, {9}},
    {"layer-norm", OP(layer_norm), {F32(37), W(1, 37), W(1, 37)}, {7, 2}},
    {"layer-norm-wide", OP(layer_norm), {X(2100), W(1, 2100), W(1, 2100)}, {9}},
    {"rms-norm", OP(layer_norm), {F32(37), W(1, 37)}, {7, 2}},
    {"rms-norm-wide", OP(layer_norm), {F32(2104), W(1, 2104)}, {9}},
    {"rms-norm-with-offset", OP(layer_norm), {X(37), W(1, 37)}, {7, 2}, .weight_offset = 1},
    {"layer-norm-without-bias", OP(layer_norm), {F32(37), W(1, 37)}, {7, 2}, .subtracts_mean = true},
    {"layer-norm-frozen", OP(layer_norm), {F32(48), FROZEN(1, 48), FROZEN(1, 48)}, {7, 2}},
    {"layer-norm-tall", OP(layer_norm), {F32(16), W(1, 16), W(1, 16)}, {300}},
    {"post-norm", OP(post_norm), {F32(40), W(1, 40), W(1, 40)}, {7, 2}},
    {"gelu-tanh", OP(activate), {X(1100)}, {17}, .activation = ACTIVATION_GELU_TANH},
    {"gelu-erf", OP(activate), {X(77)}, {5}, .activation = ACTIVATION_GELU_ERF},
    {"silu", OP(activate), {X(77)}, {5}, .activation = ACTIVATION_SILU},
    {"relu", OP(activate), {X(77)}, {5}, .activation = ACTIVATION_RELU},
    {"tanh", OP(activate), {X(77)}, {5}, .activation = ACTIVATION_TANH},
    {"gated-silu", OP(activate), {X(1104), X(1104)}, {17}, .activation = ACTIVATION_SILU},
    {"gated-gelu", OP(activate), {X(77), X(77)}, {5}, .activation = ACTIVATION_GELU_TANH},
    {"gated-halves", OP(halves), {X(2 * 37)}, {5}, .activation = ACTIVATION_SILU},
    {"rope", OP(rope), {X(3 * 6)}, {40, 3}, .head_width = 6},
    {"rope-wide", OP(rope), {X(15 * 80)}, {5, 9}, .head_width = 80},
    {"rope-widest-head", OP(rope), {X(MAX_HEAD_WIDTH)}, {5}, .head_width = MAX_HEAD_WIDTH},
    {"rope-of-some-heads-in-part", OP(rope), {X(5 * 32)}, {5, 9}, .head_width = 32, .rotary_width = 18, .unrotated_heads = 2},
    {"rope-of-long-rows", OP(rope), {X(2 * 8)}, {6, 7, 2}, .head_width = 8, .longest_short_row = 6, .factor = 1.2F},
    {"head-norm", OP(head_norm), {X(3 * 6), W(1, 6)}, {9, 3}, .head_width = 6, .weight_offset = 1},
    {"head-norm-wide", OP(head_norm), {X(9 * 128), W(1, 128)}, {5, 11}, .head_width = 128, .longest_short_row = 6, .factor = 1.2F},
    {"head-norm-frozen", OP(head_norm), {X(3 * MAX_HEAD_WIDTH), FROZEN(1, MAX_HEAD_WIDTH)}, {5}, .head_width = MAX_HEAD_WIDTH},
    {"pick-tokens", OP(pick), {F32(21)}, {2, 1, 1}, {1, 1, 1}},
    {"mean-pool", OP(mean_pool), {F32(21)}, {70, 1, 5}, {1, 1, 1}},
    {"mean-pool-before-padding", OP(mean_pool), {F32(1)}, {2, 1}, {1, 1}},
    {"mean-pool-wide", OP(mean_pool), {X(2100)}, {3, 6}, {1, 1}},
    {"add", OP(add_dropout), {X(21), X(21)}, {5, 3}},
    {"dropout", OP(add_dropout), {F32(21)}, {5, 3}, .dropout = 0.5},
    {"add-scaled-dropout", OP(add_dropout), {X(24), F32(24)}, {5, 3}, .dropout = 0.25, .factor = 3},
    {"add-dropout-wide", OP(add_dropout), {X(1100), F32(1100)}, {11, 6}, .dropout = 0.25},
    {"shared-operands", OP(shared), {X(9), W(9, 9), W(1, 9)}, {5}, .activation = ACTIVATION_SILU},
    {"causal-attention", OP(self_attention), {X(3 * 2 * 5)}, {70, 1, 33}, .attention = {2, 2, 0.4F, true}},
    {"causal-attention-wide", OP(self_attention), {X(3 * 5 * 64)}, {34, 16},
     .attention = {5, 5, 0.125F, true}, .dropout = 0.25},
    {"grouped-attention", OP(self_attention), {X((6 + 2 * 2) * 4)}, {9, 35}, .attention = {6, 2, 0.5F, true}},
    {"cross-attention", OP(attend), {X(2 * 6), KEYS(2 * 6), KEYS(2 * 6)}, {3, 40, 1}, {37, 5, 2},
     .attention = {2, 2, 1, false}, .dropout = 0.1},
    {"causal-attention-after-a-prefix", OP(attend), {X(2 * 6), KEYS(6), KEYS(6)}, {1, 34}, {9, 50},
     .attention = {2, 1, 0.3F, true}},
    {"biased-attention", OP(attend), {X(8 * 50), KEYS(4 * 50), KEYS(4 * 50), W(BUCKETS, 8)}, {34, 4, 3}, {7, 34, 3},
     .attention = {8, 4, 0.1F, false}, .dropout = 0.1},
    {"biased-attention-after-a-prefix", OP(attend), {X(2 * 8), KEYS(2 * 8), KEYS(2 * 8), FROZEN(BUCKETS, 2)}, {1, 5}, {9, 70},
     .attention = {2, 2, 0.3F, true}},
    {"causal-attention-in-tiles", OP(self_attention), {X((2 + 2 * 1) * 8)}, {131, 64}, .attention = {2, 1, 0.35F, true},
     .dropout = 0.1},
    {"attention-with-wide-heads", OP(attend), {X(2 * 80), KEYS(80), KEYS(80), W(BUCKETS, 2)}, {35, 2}, {67, 2},
     .attention = {2, 1, 0.1F, true}, .dropout = 0.1},
    {"attention-with-odd-wide-heads", OP(self_attention), {X(3 * 131)}, {18}, .attention = {1, 1, 0.1F, false}},
    {"window-within-a-tile", OP(self_attention), {X((2 + 2 * 1) * 6)}, {70, 1, 4}, .attention = {2, 1, 0.4F, true, 5},
     .dropout = 0.1},
    {"window-of-one", OP(self_attention), {X(3 * 4)}, {35}, .attention = {1, 1, 0.5F, true, 1}},
    {"window-over-tiles", OP(self_attention), {X(3 * 4)}, {205}, .attention = {1, 1, 0.5F, true, 75}},
    {"window-on-both-sides", OP(self_attention), {X(3 * 5)}, {150, 7}, .attention = {1, 1, 0.4F, false, 19},
     .dropout = 0.1},
    {"window-after-a-prefix", OP(attend), {X(2 * 6), KEYS(6), KEYS(6), W(BUCKETS, 2)}, {1, 34}, {30, 120},
     .attention = {2, 1, 0.3F, true, 11}},
    {"attention-with-the-widest-head", OP(self_attention), {X(3 * MAX_HEAD_WIDTH)}, {35},
     .attention = {1, 1, 0.0625F, true}},
    {"head-loss", OP(head_loss), {X(6), W(1100, 6)}, {9, 8}, .vocabulary = 1100, .transposed = true},
    {"head-loss-in-chunks", OP(head_loss), {X(4), W(11, 4)}, {600, 500}, .vocabulary = 11, .transposed = true},
};
// clang-format on
const size_t n_op_cases = G_N_ELEMENTS(op_cases);
