/* Activations, dropout, sums and casts on the tape. */
#include "trainer/ops/ops.h"

static void activate_backward(Tape *t, TapeNode *node)
{
    Tensor *x = node->inputs[0], *factor = node->inputs[1];
    ActivateArgs args = {node->activation, x->value, .dy = node->output.gradient, .dx = tensor_gradient(t, x)};

    if (factor) {
        args.factor = factor->value;
        args.dfactor = tensor_gradient(t, factor);
    }
    LAUNCH(t, activate_backward, &args);
}

static void activate_forward(Tape *t, TapeNode *node)
{
    const Tensor *factor = node->inputs[1];

    LAUNCH(t, activate,
           &(ActivateArgs){node->activation, node->inputs[0]->value, node->output.value,
                           .factor = factor ? factor->value : (Matrix){0}});
}

Tensor *activate_gated(Tape *t, Activation activation, Tensor *x, Tensor *factor)
{
    TapeNode *node = tape_record_like(t, activate_backward, x->value.type, x);

    node->inputs[1] = factor;
    node->activation = activation;
    x->is_read_backward = true;
    if (factor)
        factor->is_read_backward = true;
    node->forward = activate_forward;
    activate_forward(t, node);
    return &node->output;
}

static Matrix half_of(Matrix m, int which)
{
    return matrix_columns(m, which * m.columns / 2, m.columns / 2);
}

static void activate_halves_backward(Tape *t, TapeNode *node)
{
    Matrix x = node->inputs[0]->value, dx = tensor_gradient(t, node->inputs[0]);

    LAUNCH(t, activate_backward,
           &(ActivateArgs){node->activation, half_of(x, 0), .dy = node->output.gradient, .dx = half_of(dx, 0),
                           .factor = half_of(x, 1), .dfactor = half_of(dx, 1)});
}

static void activate_halves_forward(Tape *t, TapeNode *node)
{
    Matrix x = node->inputs[0]->value;

    LAUNCH(t, activate, &(ActivateArgs){node->activation, half_of(x, 0), node->output.value, .factor = half_of(x, 1)});
}

Tensor *activate_halves(Tape *t, Activation activation, Tensor *x)
{
    Matrix both = x->value;
    TapeNode *node = tape_record(t, activate_halves_backward, both.type, both.rows, both.columns / 2, x->rows);

    node->inputs[0] = x;
    node->activation = activation;
    x->is_read_backward = true;
    node->forward = activate_halves_forward;
    activate_halves_forward(t, node);
    return &node->output;
}

static void add_dropout_backward(Tape *t, TapeNode *node)
{
    Tensor *residual = node->inputs[1];
    Matrix *dy = &node->output.gradient;
    AddDropoutArgs args = {.x = *dy,
                           .y = tensor_gradient(t, node->inputs[0]),
                           .dropout = node->add_dropout.dropout,
                           .rows = node->add_dropout.rows,
                           .factor = node->add_dropout.factor};

    LAUNCH(t, add_dropout, &args);
    if (!residual)
        return;
    if (!residual->gradient.data && residual->value.type == dy->type) {
        residual->gradient = *dy;
        dy->data = NULL;
        return;
    }
    args = (AddDropoutArgs){.x = *dy, .y = tensor_gradient(t, residual)};
    LAUNCH(t, add_dropout, &args);
}

Tensor *add_scaled_dropout(Tape *t, Tensor *residual, Tensor *x, float factor, double probability, const Rows *rows)
{
    TapeNode *node = tape_record_like(t, add_dropout_backward, residual ? TYPE_F32 : x->value.type, x);

    node->inputs[1] = residual;
    node->add_dropout = (AddDropoutArgs){residual ? residual->value : (Matrix){0},
                                         x->value,
                                         node->output.value,
                                         tape_dropout(t, probability),
                                         rows,
                                         factor};
    LAUNCH(t, add_dropout, &node->add_dropout);
    return &node->output;
}

static Tensor *convert(Tape *t, Tensor *x, NumberType type, float factor)
{
    TapeNode *node = tape_record_like(t, add_dropout_backward, type, x);

    node->add_dropout = (AddDropoutArgs){.x = x->value, .y = node->output.value, .factor = factor};
    LAUNCH(t, add_dropout, &node->add_dropout);
    return &node->output;
}

Tensor *to_compute_type(Tape *t, Tensor *x)
{
    return x->value.type == t->compute_type ? x : convert(t, x, t->compute_type, 1);
}

Tensor *scale_by(Tape *t, Tensor *x, float factor)
{
    g_assert(factor != 0);
    return convert(t, x, x->value.type, factor);
}
