/* Layer norm and RMS norm on the tape. */
#include "trainer/ops/ops.h"

static void layer_norm_backward(Tape *t, TapeNode *node)
{
    NormArgs *args = &node->norm.args;

    args->y.data = NULL;
    args->dy = node->output.gradient;
    args->dx = tensor_gradient(t, node->inputs[0]);
    args->weight = weight_values(t, node->norm.weights->weight, TYPE_F32).data;
    args->bias = optional_floats(t, node->norm.weights->bias).data;
    args->dweight = weight_gradient(t, node->norm.weights->weight);
    args->dbias = weight_gradient(t, node->norm.weights->bias);
    LAUNCH(t, layer_norm_backward, args);
}

static void layer_norm_forward(Tape *t, TapeNode *node)
{
    const Norm *norm = node->norm.weights;

    node->norm.args = (NormArgs){.x = node->inputs[0]->value,
                                 .y = node->output.value,
                                 .weight = weight_values(t, norm->weight, TYPE_F32).data,
                                 .bias = optional_floats(t, norm->bias).data,
                                 .weight_offset = norm->weight_offset,
                                 .subtracts_mean = norm->subtracts_mean,
                                 .epsilon = norm->epsilon,
                                 .moments = node->saved};
    LAUNCH(t, layer_norm, &node->norm.args);
}

static Tensor *normalize(Tape *t, const Norm *norm, Tensor *x, NumberType type)
{
    TapeNode *node = tape_record_like(t, layer_norm_backward, type, x);

    node->saved = tape_take(t, t->token_capacity * 2 * sizeof(float));
    x->is_read_backward = true;
    node->norm.weights = norm;
    node->forward = layer_norm_forward;
    layer_norm_forward(t, node);
    return &node->output;
}

Tensor *layer_norm(Tape *t, const Norm *norm, Tensor *x)
{
    return normalize(t, norm, x, t->compute_type);
}

Tensor *layer_norm_fp32(Tape *t, const Norm *norm, Tensor *x)
{
    return normalize(t, norm, x, TYPE_F32);
}
