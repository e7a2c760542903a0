/* Rotary position embedding on the tape, alone or after a norm of each head. */
#include "trainer/ops/inference.h"
#include "trainer/ops/ops.h"
#include "trainer/ops/pairs.h"

/*
 * A row is long or short by its own length, so that no result depends on what else is in its batch. A text that is read
 * into a cache has its whole length there; in any other pass a language model does not read a row's last token.
 */
static RopeArgs rope_args(const Tape *t, const Rope *rope, Matrix x, Matrix y, const Rows *rows)
{
    const Sequence *cached = t->pass.inference ? t->pass.inference->sequences : NULL;
    RopeArgs args = {x, y, rope, *rows, .long_from = rope->longest_short_row ? rope->longest_short_row + 1 : 0};

    if (t->pass.pairs)
        args.rows.starts = t->pass.pairs->key_rows.starts;
    if (cached && cached->added == rows) {
        args.rows.starts = cached->so_far.starts;
        args.rows.ends = cached->text_ends;
    } else if (args.long_from && rope->last_token_is_unread) {
        args.long_from--;
    }
    return args;
}

static void rope_backward(Tape *t, TapeNode *node)
{
    RopeArgs *args = &node->rope;

    if (!node->inputs[0]->gradient.data)
        return;
    args->x = args->y = matrix_columns(node->inputs[0]->gradient, 0, args->x.columns);
    args->backward = true;
    LAUNCH(t, rope, args);
}

/* Neither this nor a linear layer needs x on the way back, so x and its gradient are turned where they lie. */
Tensor *apply_rope(Tape *t, const Rope *rope, Tensor *x, int heads, const Rows *rows)
{
    TapeNode *node = tape_add_node(t, rope_backward);
    Matrix rotated = matrix_columns(x->value, 0, (int64_t)heads * rope->head_width);

    node->inputs[0] = x;
    node->rope = rope_args(t, rope, rotated, rotated, rows);
    LAUNCH(t, rope, &node->rope);
    return x;
}

static HeadNormArgs head_norm_args(Tape *t, const TapeNode *node)
{
    const Tensor *x = node->inputs[0];
    const Norm *norm = node->head_norm.norm;

    return (HeadNormArgs){rope_args(t, node->head_norm.rope, x->value, node->output.value, x->rows),
                          weight_values(t, norm->weight, TYPE_F32).data, norm->weight_offset, norm->epsilon};
}

static void head_norm_forward(Tape *t, TapeNode *node)
{
    HeadNormArgs args = head_norm_args(t, node);

    LAUNCH(t, head_norm, &args);
}

static void head_norm_backward(Tape *t, TapeNode *node)
{
    HeadNormArgs args = head_norm_args(t, node);
    Matrix dweight = weight_gradient(t, node->head_norm.norm->weight);
    bool trains = weight_trains(node->head_norm.norm->weight);

    args.rope.backward = true;
    args.dy = node->output.gradient;
    args.dx = tensor_gradient(t, node->inputs[0]);
    if (trains)
        args.dweight_terms = tape_take_matrix(t, TYPE_F32, args.dy.rows, node->head_norm.rope->head_width);
    LAUNCH(t, head_norm_backward, &args);
    if (trains)
        LAUNCH(t, column_sums, &(ColumnSumsArgs){args.dweight_terms, dweight});
    tape_release(t, args.dweight_terms.data);
}

Tensor *normalize_and_rotate(Tape *t, const Norm *norm, const Rope *rope, Tensor *x)
{
    TapeNode *node = tape_record_like(t, head_norm_backward, x->value.type, x);

    g_assert(rope->rotary_width == rope->head_width && !norm->subtracts_mean);
    x->is_read_backward = true;
    node->head_norm.norm = norm;
    node->head_norm.rope = rope;
    node->forward = head_norm_forward;
    head_norm_forward(t, node);
    return &node->output;
}
