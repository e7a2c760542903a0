/* Rotary position embedding on the tape. */
#include "trainer/ops/ops.h"

static void rope_backward(Tape *t, TapeNode *node)
{
    RopeArgs *args = &node->rope;

    args->x = args->y = node->inputs[0]->gradient;
    args->backward = true;
    if (args->x.data)
        LAUNCH(t, rope, args);
}

/* Neither this nor a linear layer needs x on the way back, so x and its gradient are turned where they lie. */
Tensor *apply_rope(Tape *t, const Rope *rope, Tensor *x, const Rows *rows)
{
    TapeNode *node = tape_add_node(t, rope_backward);

    node->inputs[0] = x;
    node->rope = (RopeArgs){x->value, x->value, rows->positions, rope->frequencies, rope->head_width};
    LAUNCH(t, rope, &node->rope);
    return x;
}
