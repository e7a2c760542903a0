#include "trainer/ops/tape.h"

Tape *tape_new(NumberType compute_type, int64_t token_capacity)
{
    Tape *tape = g_new0(Tape, 1);

    tape->compute_type = compute_type;
    tape->token_capacity = tape->answer_capacity = token_capacity;
    tape->nodes = g_ptr_array_new_with_free_func(g_free);
    tape->buffers = g_array_new(FALSE, FALSE, sizeof(Buffer));
    access_schedule_init(&tape->schedules[false]);
    access_schedule_init(&tape->schedules[true]);
    return tape;
}

void tape_free(Tape *tape)
{
    if (tape->device)
        tape->device->release(tape->device, tape->arena, tape->arena_bytes);
    g_ptr_array_unref(tape->nodes);
    g_array_unref(tape->buffers);
    access_schedule_clear(&tape->schedules[false]);
    access_schedule_clear(&tape->schedules[true]);
    g_free(tape);
}

static Matrix take_for_rows(Tape *tape, NumberType type, int64_t tokens, int64_t columns, const Rows *rows)
{
    int64_t capacity = rows && rows == tape->pass.answer_rows ? tape->answer_capacity : tape->token_capacity;

    g_assert(tokens <= capacity);
    return matrix_dense(tape_take(tape, capacity * columns * type_bytes(type)), type, tokens, columns);
}

Matrix tape_take_matrix(Tape *tape, NumberType type, int64_t rows, int64_t columns)
{
    return take_for_rows(tape, type, rows, columns, NULL);
}

TapeNode *tape_add_node(Tape *tape, void (*backward)(Tape *, TapeNode *))
{
    if (tape->n_nodes == tape->nodes->len) {
        g_assert(!tape->device);
        g_ptr_array_add(tape->nodes, g_new(TapeNode, 1));
    }

    TapeNode *node = g_ptr_array_index(tape->nodes, tape->n_nodes++);
    *node = (TapeNode){.backward = backward};
    return node;
}

TapeNode *tape_record(Tape *tape, void (*backward)(Tape *, TapeNode *), NumberType type, int64_t tokens,
                      int64_t columns, const Rows *rows)
{
    TapeNode *node = tape_add_node(tape, backward);

    if (tape->pass.inference)
        tape->skipping = !tape->device || tape->is_abandoned || tokens == 0;
    node->output.value = take_for_rows(tape, type, tokens, columns, rows);
    node->output.rows = rows;
    return node;
}

static AccessSchedule *access_schedule_of_pass(Tape *tape)
{
    return &tape->schedules[tape->pass.training];
}

void tape_begin(Tape *tape, Pass pass)
{
    tape->pass = pass;
    tape->skipping = !tape->device;
    tape->is_abandoned = false;
    tape->segment = tape->dropout_sites = 0;
    tape->n_nodes = 0;
    tape->first_trained_node = SIZE_MAX;
    for (size_t i = 0; i < tape->buffers->len; i++)
        g_array_index(tape->buffers, Buffer, i).in_use = false;
    if (!tape->device)
        access_schedule_of_pass(tape)->segments = 1;
}

static void cross_boundary(Tape *tape, TapeNode *node)
{
    const TapeHooks *hooks = &tape->pass.hooks;

    tape->segment++;
    if (!tape->device)
        access_schedule_of_pass(tape)->segments++;
    if (tape->device && !tape->is_abandoned && hooks->cross_boundary)
        tape->skipping = tape->is_abandoned = !hooks->cross_boundary(hooks->context);
}

void tape_boundary(Tape *tape)
{
    cross_boundary(tape, tape_add_node(tape, cross_boundary));
}

static void drop_last_node(Tape *tape)
{
    const TapeNode *node = g_ptr_array_index(tape->nodes, --tape->n_nodes);

    tape_release(tape, node->output.value.data);
    tape_release(tape, node->output.gradient.data);
    tape_release(tape, node->saved);
}

static void run_backward_to(Tape *tape, size_t n_nodes)
{
    while (tape->n_nodes > n_nodes) {
        TapeNode *node = g_ptr_array_index(tape->nodes, tape->n_nodes - 1);

        if (tape->n_nodes > tape->first_trained_node || node->backward == cross_boundary) {
            g_assert(!node->output.value.columns == !node->output.gradient.data);
            node->backward(tape, node);
        }
        drop_last_node(tape);
    }
}

/* The same kernels get the same inputs and dropout keys in the same order, so the gradients have the same bits. */
static void rerun_block(Tape *tape, TapeNode *node)
{
    size_t n_nodes = tape->n_nodes;
    Tensor kept = node->output;

    node->output = (Tensor){0};
    tape_release(tape, kept.value.data);
    tape->dropout_sites = node->rerun.first_dropout_site;
    node->rerun.function(tape, node->rerun.block, node->rerun.inputs)->gradient = kept.gradient;
    run_backward_to(tape, n_nodes);
}

static Tensor *run_block_once(Tape *tape, BlockFunction function, const void *block, BlockInputs inputs)
{
    size_t first = tape->n_nodes;
    Tensor *result = function(tape, block, inputs);

    for (size_t i = first; i < tape->n_nodes; i++) {
        Tensor *made = &((TapeNode *)g_ptr_array_index(tape->nodes, i))->output;

        if (made != result && !made->is_read_backward)
            tape_release(tape, g_steal_pointer(&made->value.data));
    }
    return result;
}

Tensor *tape_block(Tape *tape, BlockFunction function, const void *block, BlockInputs inputs)
{
    tape_boundary(tape);
    if (tape->pass.training && !tape->recomputes)
        return run_block_once(tape, function, block, inputs);

    TapeNode *node = tape_add_node(tape, rerun_block);
    size_t n_nodes = tape->n_nodes;

    node->rerun = (typeof(node->rerun)){function, block, inputs, tape->dropout_sites};
    Tensor *result = function(tape, block, inputs);
    node->output = *result;
    *result = (Tensor){0};
    while (tape->n_nodes > n_nodes)
        drop_last_node(tape);
    if (tape->first_trained_node != SIZE_MAX)
        tape->first_trained_node = MIN(tape->first_trained_node, n_nodes - 1);
    return &node->output;
}

static void recompute(Tape *tape, TapeNode *node)
{
    Tensor *tensor = node->inputs[0];
    TapeNode *origin = (TapeNode *)((char *)tensor - offsetof(TapeNode, output));

    tensor->value = take_for_rows(tape, tensor->value.type, tensor->value.rows, tensor->value.columns, tensor->rows);
    origin->forward(tape, origin);
}

/* Gradient checkpointing keeps only one block's tensors at a time, which are not worth a third pass. */
void tape_recompute_later(Tape *tape, Tensor *tensor)
{
    if (!tape->pass.training || tape->recomputes || !tensor->is_read_backward)
        return;
    tape_add_node(tape, recompute)->inputs[0] = tensor;
    tape_release(tape, g_steal_pointer(&tensor->value.data));
}

void tape_backward(Tape *tape)
{
    g_assert(tape->pass.training);
    run_backward_to(tape, 0);
}

Matrix tensor_gradient(Tape *tape, Tensor *tensor)
{
    Matrix destination = tensor->gradient;

    if (destination.data) {
        destination.accumulate = true;
        return destination;
    }
    tensor->gradient = take_for_rows(tape, tensor->value.type, tensor->value.rows, tensor->value.columns, tensor->rows);
    return tensor->gradient;
}

/* The frozen rows are never read again, and a sharded table is gathered anew for each use. */
static void put_trained_rows(Tape *tape, const TrainedRows *trained, Matrix table)
{
    Matrix rows = weight_values(tape, trained->values, TYPE_F32);

    for (int64_t first = 0, count; first < trained->values->rows; first += count) {
        count = count_consecutive(trained->ids, first, trained->values->rows);
        LAUNCH(tape, add_dropout,
               &(AddDropoutArgs){.x = matrix_rows(rows, first, count),
                                 .y = matrix_rows(table, trained->ids[first], count)});
    }
}

Matrix weight_values(Tape *tape, Weight *weight, NumberType type)
{
    if (weight->trained_rows.values)
        put_trained_rows(tape, &weight->trained_rows, weight->values[type]);
    if (weight_trains(weight))
        tape->first_trained_node = MIN(tape->first_trained_node, MAX(tape->n_nodes, 1) - 1);
    if (!tape->device)
        access_schedule_note(access_schedule_of_pass(tape), weight, type, false);
    return weight->values[type];
}

Matrix weight_gradient(Tape *tape, Weight *weight)
{
    if (!weight_trains(weight))
        return (Matrix){0};

    Matrix destination = weight->gradient;

    if (!tape->device)
        access_schedule_note(access_schedule_of_pass(tape), weight, TYPE_F32, true);
    weight->gradient.accumulate = true;
    return destination;
}

Matrix weight_gradient_zeroed(Tape *tape, Weight *weight)
{
    if (!weight_trains(weight))
        return (Matrix){0};
    if (!weight_gradient(tape, weight).accumulate && !tape->skipping)
        tape->device->zero(tape->device, weight->gradient.data, weight_elements(weight) * sizeof(float));
    return weight->gradient;
}

Dropout tape_dropout(Tape *tape, double probability)
{
    return dropout_at(random_derive(tape->pass.dropout_key, tape->dropout_sites++),
                      tape->pass.training && !tape->disables_dropout ? probability : 0);
}

TapeNode *tape_record_like(Tape *t, void (*backward)(Tape *, TapeNode *), NumberType type, Tensor *x)
{
    TapeNode *node = tape_record(t, backward, type, x->value.rows, x->value.columns, x->rows);

    node->inputs[0] = x;
    return node;
}

Matrix optional_floats(Tape *t, Weight *weight)
{
    return weight ? weight_values(t, weight, TYPE_F32) : (Matrix){0};
}
