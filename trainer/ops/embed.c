/* Lookups of rows in a table or in a tensor. */
#include "trainer/ops/ops.h"

static void embed_backward(Tape *t, TapeNode *node)
{
    Weight *table = node->embed.table;
    EmbedArgs args = {weight_gradient_zeroed(t, table), node->output.gradient, node->embed.ids, table->has_padding_row,
                      table->padding_row};

    if (weight_trains(table))
        LAUNCH(t, embed_backward, &args);
}

Tensor *embed(Tape *t, Weight *table, const int32_t *ids, const Rows *rows)
{
    TapeNode *node = tape_record(t, embed_backward, TYPE_F32, rows->tokens, table->columns, rows);
    EmbedArgs args = {weight_values(t, table, TYPE_F32), node->output.value, ids};

    node->embed.table = table;
    node->embed.ids = ids;
    LAUNCH(t, embed, &args);
    return &node->output;
}

static void pick_backward(Tape *t, TapeNode *node)
{
    Matrix dx = tensor_gradient(t, node->inputs[0]);

    if (!dx.accumulate && !t->skipping)
        t->device->zero(t->device, dx.data, dx.rows * dx.columns * type_bytes(dx.type));
    dx.accumulate = true;
    LAUNCH(t, embed_backward,
           &(EmbedArgs){dx, matrix_rows(node->output.gradient, 0, node->pick.count), node->pick.places});
}

Tensor *pick_tokens(Tape *t, Tensor *x, const int32_t *places, const Rows *picked)
{
    TapeNode *node = tape_record(t, pick_backward, TYPE_F32, picked->tokens, x->value.columns, picked);

    g_assert(x->value.type == TYPE_F32);
    node->inputs[0] = x;
    node->pick.places = places;
    node->pick.count = picked->count;
    LAUNCH(t, embed, &(EmbedArgs){x->value, node->output.value, places});
    return &node->output;
}
