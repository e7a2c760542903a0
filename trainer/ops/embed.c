/* Lookups of rows in a table or in a tensor. */
#include "trainer/ops/ops.h"

/* A lookup copies every bit, so one in a table of integers finds each token's slot among the trained rows. */
static void trained_rows_backward(Tape *t, const Weight *table, const int32_t *ids, Matrix dy)
{
    const TrainedRows *trained = &table->trained_rows;
    Matrix gradient = weight_gradient_zeroed(t, trained->values);
    Matrix of_id = matrix_dense(tape_take(t, table->rows * sizeof(int32_t)), TYPE_F32, table->rows, 1);
    Matrix of_token = tape_take_matrix(t, TYPE_F32, dy.rows, 1);

    if (!t->skipping)
        t->device->upload(t->device, of_id.data, trained->slots, table->rows * sizeof(int32_t));
    LAUNCH(t, embed, &(EmbedArgs){of_id, of_token, ids});
    LAUNCH(
        t, embed_backward,
        &(EmbedArgs){gradient, dy, of_token.data, .has_padding = true, .padding_id = (int32_t)trained->values->rows});
    tape_release(t, of_token.data);
    tape_release(t, of_id.data);
}

static void embed_backward(Tape *t, TapeNode *node)
{
    Weight *table = node->embed.table;
    EmbedArgs args = {weight_gradient_zeroed(t, table), node->output.gradient, node->embed.ids, table->has_padding_row,
                      table->padding_row};

    if (weight_trains(table))
        LAUNCH(t, embed_backward, &args);
    if (table->trained_rows.values)
        trained_rows_backward(t, table, node->embed.ids, node->output.gradient);
}

Tensor *embed(Tape *t, Weight *table, const int32_t *ids, const Rows *rows)
{
    TapeNode *node = tape_record(t, embed_backward, TYPE_F32, rows->tokens, table->columns, rows);
    EmbedArgs args = {weight_values(t, table, table->has_rounded_lookups ? t->compute_type : TYPE_F32),
                      node->output.value, ids};

    table->is_embedding = true;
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
    TapeNode *node = tape_record(t, pick_backward, x->value.type, picked->tokens, x->value.columns, picked);

    node->inputs[0] = x;
    node->pick.places = places;
    node->pick.count = picked->count;
    LAUNCH(t, embed, &(EmbedArgs){x->value, node->output.value, places});
    return &node->output;
}
