/* Mean pooling on the tape. */
#include "trainer/ops/ops.h"

static void mean_pool_backward(Tape *t, TapeNode *node)
{
    Tensor *x = node->inputs[0];
    PoolArgs args = {x->rows, tensor_gradient(t, x), node->output.gradient};

    LAUNCH(t, mean_pool_backward, &args);
}

Tensor *mean_pool(Tape *t, Tensor *x, const Rows *pooled)
{
    TapeNode *node = tape_record(t, mean_pool_backward, TYPE_F32, pooled->tokens, x->value.columns, pooled);

    node->inputs[0] = x;
    LAUNCH(t, mean_pool, &(PoolArgs){x->rows, x->value, node->output.value});
    return &node->output;
}
