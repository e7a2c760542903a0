/* A linear layer, whose weight may be frozen, quantized, or have a low-rank adapter beside it. */
#include "trainer/ops/ops.h"
#include "trainer/ops/quantized.h"

/* A CPU dequantizes inside the matmul. A GPU's library needs the whole weight, which is there for this matmul alone. */
static void multiply_by_quantized(Tape *t, Weight *weight, MatmulArgs args)
{
    Quantized quantized = quantized_view(weight, weight_values(t, weight, TYPE_F32).data);
    void *room = t->on_gpu ? tape_take(t, weight_elements(weight) * type_bytes(t->compute_type)) : NULL;

    args.b = matrix_dense(room, t->compute_type, weight_elements(weight) / quantized.columns, quantized.columns);
    args.b_transposed ^= is_quantized_transposed(weight);
    if (room)
        LAUNCH(t, dequantize, &(DequantizeArgs){quantized, args.b});
    else
        args.quantized_b = &quantized;
    LAUNCH(t, matmul, &args);
    tape_release(t, room);
}

/* With the weight as `b`. */
static void multiply_by_weight(Tape *t, Weight *weight, MatmulArgs args)
{
    if (weight->quantization) {
        multiply_by_quantized(t, weight, args);
        return;
    }
    args.b = weight_values(t, weight, t->compute_type);
    LAUNCH(t, matmul, &args);
}

/* Of a head, whose outputs are the table's rows. */
static void trained_rows_backward(Tape *t, const TrainedRows *trained, Matrix x, Matrix dy)
{
    Matrix gradient = weight_gradient(t, trained->values);

    for (int64_t first = 0, count; first < trained->values->rows; first += count) {
        count = count_consecutive(trained->ids, first, trained->values->rows);
        LAUNCH(t, matmul,
               &(MatmulArgs){matrix_columns(dy, trained->ids[first], count), x, matrix_rows(gradient, first, count),
                             .a_transposed = true});
    }
}

void matmul_backward(Tape *t, const Linear *layer, Matrix x, Matrix dy, Matrix dx)
{
    multiply_by_weight(t, layer->weight, (MatmulArgs){.a = dy, .c = dx, .b_transposed = !layer->transposed});

    Matrix dbias = weight_gradient(t, layer->bias), dw = weight_gradient(t, layer->weight);
    if (weight_trains(layer->bias))
        LAUNCH(t, column_sums, &(ColumnSumsArgs){dy, dbias});
    if (layer->weight->trained_rows.values)
        trained_rows_backward(t, &layer->weight->trained_rows, x, dy);
    if (!weight_trains(layer->weight))
        return;
    if (layer->transposed)
        LAUNCH(t, matmul, &(MatmulArgs){dy, x, dw, .a_transposed = true});
    else
        LAUNCH(t, matmul, &(MatmulArgs){x, dy, dw, .a_transposed = true});
}

static Matrix take_like(Tape *t, Matrix m)
{
    return tape_take_matrix(t, m.type, m.rows, m.columns);
}

/* The adapter's input is made again on the way back: keeping it would take as much memory as x. */
static Matrix drop_input(Tape *t, const TapeNode *node, Matrix room)
{
    const Tensor *x = node->inputs[0];

    if (!room.data)
        return x->value;
    LAUNCH(t, add_dropout,
           &(AddDropoutArgs){.x = x->value, .y = room, .dropout = node->linear.dropout, .rows = x->rows});
    return room;
}

static Matrix room_for_dropout(Tape *t, const TapeNode *node)
{
    return node->linear.dropout.threshold ? take_like(t, node->inputs[0]->value) : (Matrix){0};
}

static void scale_in_place(Tape *t, Matrix m, float factor)
{
    LAUNCH(t, add_dropout, &(AddDropoutArgs){.x = m, .y = m, .factor = factor});
}

/* h = scale * dropout(x) a', which is kept; y += h b'. */
static void low_rank_forward(Tape *t, TapeNode *node, const LowRank *adapter)
{
    Matrix y = node->output.value, h = tape_take_matrix(t, t->compute_type, y.rows, adapter->a->rows);

    node->saved = h.data;
    node->linear.dropout = tape_dropout(t, adapter->dropout);

    Matrix room = room_for_dropout(t, node);
    y.accumulate = true;
    multiply_by_weight(t, adapter->a, (MatmulArgs){.a = drop_input(t, node, room), .c = h, .b_transposed = true});
    scale_in_place(t, h, adapter->scale);
    multiply_by_weight(t, adapter->b, (MatmulArgs){.a = h, .c = y, .b_transposed = true});
    tape_release(t, room.data);
}

static void low_rank_backward(Tape *t, TapeNode *node, const LowRank *adapter)
{
    Tensor *x = node->inputs[0];
    Matrix h = matrix_dense(node->saved, t->compute_type, x->value.rows, adapter->a->rows), dh = take_like(t, h);
    Matrix room = room_for_dropout(t, node), dx = tensor_gradient(t, x);
    Matrix dropped = drop_input(t, node, room), da = weight_gradient(t, adapter->a);

    matmul_backward(t, &(Linear){adapter->b, .transposed = true}, h, node->output.gradient, dh);
    scale_in_place(t, dh, adapter->scale);
    LAUNCH(t, matmul, &(MatmulArgs){dh, dropped, da, .a_transposed = true});
    multiply_by_weight(t, adapter->a, (MatmulArgs){.a = dh, .c = room.data ? room : dx});
    if (room.data)
        LAUNCH(t, add_dropout, &(AddDropoutArgs){.x = room, .y = dx, .dropout = node->linear.dropout, .rows = x->rows});
    tape_release(t, room.data);
    tape_release(t, dh.data);
}

static void linear_backward(Tape *t, TapeNode *node)
{
    const Linear *layer = node->linear.layer;
    Tensor *x = node->inputs[0];

    matmul_backward(t, layer, x->value, node->output.gradient, tensor_gradient(t, x));
    if (layer->weight->low_rank.a)
        low_rank_backward(t, node, &layer->weight->low_rank);
}

Tensor *linear(Tape *t, const Linear *layer, Tensor *x)
{
    Weight *w = layer->weight;
    TapeNode *node = tape_record(t, linear_backward, t->compute_type, x->value.rows,
                                 layer->transposed ? w->rows : w->columns, x->rows);

    g_assert(x->value.columns == (layer->transposed ? w->columns : w->rows));
    node->inputs[0] = x;
    node->linear.layer = layer;
    x->is_read_backward |= weight_trains(w) || w->low_rank.a;
    multiply_by_weight(t, w,
                       (MatmulArgs){.a = x->value,
                                    .c = node->output.value,
                                    .b_transposed = layer->transposed,
                                    .bias = optional_floats(t, layer->bias).data});
    if (w->low_rank.a)
        low_rank_forward(t, node, &w->low_rank);
    return &node->output;
}
