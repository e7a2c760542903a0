#include "trainer/ops/tape.h"

#define BUFFER_ALIGNMENT 256
/* Where the arena of a measuring tape seems to be; NULL would read as a missing matrix. */
#define NOWHERE BUFFER_ALIGNMENT

typedef struct {
    size_t offset, bytes;
    bool in_use;
} Buffer;

Tape *tape_new(NumberType compute_type, int64_t token_capacity)
{
    Tape *tape = g_new0(Tape, 1);

    tape->compute_type = compute_type;
    tape->token_capacity = token_capacity;
    tape->nodes = g_ptr_array_new_with_free_func(g_free);
    tape->buffers = g_array_new(FALSE, FALSE, sizeof(Buffer));
    return tape;
}

bool tape_attach(Tape *tape, Device *device, GError **error)
{
    tape->arena = device->allocate(device, tape->arena_bytes, error);
    if (tape->arena)
        tape->device = device;
    return tape->arena != NULL;
}

void tape_free(Tape *tape)
{
    if (tape->device)
        tape->device->release(tape->device, tape->arena, tape->arena_bytes);
    g_ptr_array_unref(tape->nodes);
    g_array_unref(tape->buffers);
    g_free(tape);
}

static void *buffer_address(const Tape *tape, const Buffer *buffer)
{
    return tape->arena ? tape->arena + buffer->offset : (void *)(NOWHERE + buffer->offset);
}

/* A model has only a few sizes of tensor, so reusing buffers of equal size wastes little. */
void *tape_take(Tape *tape, size_t bytes)
{
    for (size_t i = 0; i < tape->buffers->len; i++) {
        Buffer *buffer = &g_array_index(tape->buffers, Buffer, i);

        if (!buffer->in_use && buffer->bytes == bytes) {
            buffer->in_use = true;
            return buffer_address(tape, buffer);
        }
    }

    Buffer added = {tape->arena_bytes, bytes, true};
    g_assert(!tape->device);
    g_array_append_val(tape->buffers, added);
    tape->arena_bytes += round_up((int64_t)bytes, BUFFER_ALIGNMENT);
    return buffer_address(tape, &added);
}

void tape_release(Tape *tape, const void *buffer)
{
    for (size_t i = 0; buffer && i < tape->buffers->len; i++)
        if (buffer_address(tape, &g_array_index(tape->buffers, Buffer, i)) == buffer)
            g_array_index(tape->buffers, Buffer, i).in_use = false;
}

static Matrix take_matrix(Tape *tape, NumberType type, int64_t rows, int64_t columns)
{
    g_assert(rows <= tape->token_capacity);
    return matrix_dense(tape_take(tape, tape->token_capacity * columns * type_bytes(type)), type, rows, columns);
}

static Node *add_node(Tape *tape, void (*backward)(Tape *, Node *))
{
    if (tape->n_nodes == tape->nodes->len) {
        g_assert(!tape->device);
        g_ptr_array_add(tape->nodes, g_new(Node, 1));
    }

    Node *node = g_ptr_array_index(tape->nodes, tape->n_nodes++);
    *node = (Node){.backward = backward};
    return node;
}

Node *tape_record(Tape *tape, void (*backward)(Tape *, Node *), NumberType type, int64_t rows, int64_t columns)
{
    Node *node = add_node(tape, backward);

    node->output.value = take_matrix(tape, type, rows, columns);
    return node;
}

void tape_begin(Tape *tape, Pass pass)
{
    tape->pass = pass;
    tape->skipping = !tape->device;
    tape->dropout_sites = 0;
    tape->n_nodes = 0;
    for (size_t i = 0; i < tape->buffers->len; i++)
        g_array_index(tape->buffers, Buffer, i).in_use = false;
}

static void ask_to_go_on(Tape *tape)
{
    const TapeHooks *hooks = &tape->pass.hooks;

    if (!tape->skipping && hooks->may_go_on)
        tape->skipping = !hooks->may_go_on(hooks->context);
}

static void leave_block(Tape *tape, Node *node)
{
    const TapeHooks *hooks = &tape->pass.hooks;

    if (!tape->skipping && hooks->gradients_ready)
        hooks->gradients_ready(hooks->context, node->block);
    ask_to_go_on(tape);
}

void tape_begin_block(Tape *tape, int block)
{
    add_node(tape, leave_block)->block = block;
    ask_to_go_on(tape);
}

void tape_backward(Tape *tape)
{
    g_assert(tape->pass.training);
    while (tape->n_nodes > 0) {
        Node *node = g_ptr_array_index(tape->nodes, --tape->n_nodes);

        g_assert(!node->output.value.data == !node->output.gradient.data);
        node->backward(tape, node);
        tape_release(tape, node->output.value.data);
        tape_release(tape, node->output.gradient.data);
        tape_release(tape, node->saved);
    }
}

Matrix tensor_gradient(Tape *tape, Tensor *tensor)
{
    Matrix destination = tensor->gradient;

    if (destination.data) {
        destination.accumulate = true;
        return destination;
    }
    tensor->gradient = take_matrix(tape, tensor->value.type, tensor->value.rows, tensor->value.columns);
    return tensor->gradient;
}

Matrix weight_gradient(Weight *weight)
{
    Matrix destination = weight->gradient;

    weight->gradient.accumulate = true;
    return destination;
}

Matrix weight_gradient_zeroed(Tape *tape, Weight *weight)
{
    if (!weight_gradient(weight).accumulate && !tape->skipping)
        tape->device->zero(tape->device, weight->gradient.data, weight_elements(weight) * sizeof(float));
    return weight->gradient;
}

Dropout tape_dropout(Tape *tape, double probability)
{
    return dropout_at(random_derive(tape->pass.dropout_key, tape->dropout_sites++),
                      tape->pass.training ? probability : 0);
}
