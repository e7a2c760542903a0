#include "trainer/ops/ops.h"

static void rotate_backward(Tape *t, TapeNode *node)
{
    RopeArgs *args = &node->rotate;

    args->x = args->y = node->inputs[0]->gradient;
    args->backward = true;
    if (args->x.data)
        LAUNCH(t, rotate, args);
}

/* Neither this nor a linear layer needs x on the way back, so x and its gradient are turned where they lie. */
Tensor *rotate(Tape *t, const Rotation *rotation, Tensor *x, const Rows *rows)
{
    TapeNode *node = tape_add_node(t, rotate_backward);

    node->inputs[0] = x;
    node->rotate = (RopeArgs){x->value, x->value, rows->positions, rotation->frequencies, rotation->head_width};
    LAUNCH(t, rotate, &node->rotate);
    return x;
}
