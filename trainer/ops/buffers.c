/* The tape's memory: buffers that a dry run discovers. Each lies in the arena, or aliases gradients not yet written. */
#include "trainer/ops/tape.h"

/* Where the arena of a measuring tape seems to be; NULL would read as a missing matrix. */
#define NOWHERE MATRIX_ALIGNMENT

static Buffer *buffer_at(const Tape *tape, size_t index)
{
    return &g_array_index(tape->buffers, Buffer, index);
}

static size_t aligned_bytes(const Buffer *buffer)
{
    return round_up((int64_t)buffer->bytes, MATRIX_ALIGNMENT);
}

static void *buffer_address(const Tape *tape, const Buffer *buffer)
{
    if (!tape->device)
        return (void *)(NOWHERE + buffer->offset);
    return (buffer->is_aliased ? tape->alias_base : tape->arena) + buffer->offset;
}

static bool measures_training(const Tape *tape)
{
    return !tape->device && tape->pass.training;
}

/* A model has only a few sizes of tensor, so reusing buffers of equal size wastes little. */
static Buffer *find_free(Tape *tape, size_t bytes)
{
    for (size_t i = 0; i < tape->buffers->len; i++)
        if (!buffer_at(tape, i)->in_use && buffer_at(tape, i)->bytes == bytes)
            return buffer_at(tape, i);

    Buffer added = {tape->arena_bytes, bytes, .last_segment = -1};
    g_assert(!tape->device);
    g_array_append_val(tape->buffers, added);
    tape->arena_bytes += aligned_bytes(&added);
    return buffer_at(tape, tape->buffers->len - 1);
}

void *tape_take(Tape *tape, size_t bytes)
{
    Buffer *buffer = find_free(tape, bytes);

    buffer->in_use = true;
    if (measures_training(tape))
        buffer->last_segment = INT_MAX;
    return buffer_address(tape, buffer);
}

/* Aliased buffers never overlap each other, so an address names one buffer. */
void tape_release(Tape *tape, const void *address)
{
    for (size_t i = 0; address && i < tape->buffers->len; i++) {
        Buffer *buffer = buffer_at(tape, i);

        if (buffer_address(tape, buffer) != address)
            continue;
        buffer->in_use = false;
        if (measures_training(tape))
            buffer->last_segment = tape->segment;
        g_assert(!buffer->is_aliased || !tape->pass.training || tape->segment <= buffer->last_segment);
    }
}

static int earliest_released_first(const void *left, const void *right)
{
    const Buffer *a = *(const Buffer *const *)left, *b = *(const Buffer *const *)right;

    return a->last_segment != b->last_segment
               ? (a->last_segment > b->last_segment) - (a->last_segment < b->last_segment)
               : (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

/* Moves the buffer to the lowest place from `from` on that stays empty for as long as it is used, if there is one. */
static bool alias(Buffer *buffer, size_t from, const GArray *idle_ranges)
{
    for (size_t i = 0; i < idle_ranges->len; i++) {
        const IdleRange *range = &g_array_index(idle_ranges, IdleRange, i);

        from = MAX(from, i == 0 ? range->start : 0);
        if (range->until_segment <= buffer->last_segment) {
            from = MAX(from, range->end);
        } else if (from + buffer->bytes <= range->end) {
            buffer->offset = from;
            return true;
        }
    }
    return false;
}

/* Idle ranges end in about the order in which they lie, so what one buffer has to pass over is of no use to the next.
 */
void tape_alias_buffers(Tape *tape, const GArray *idle_ranges)
{
    g_autoptr(GPtrArray) buffers = g_ptr_array_new();
    size_t filled = 0;

    for (size_t i = 0; i < tape->buffers->len; i++)
        g_ptr_array_add(buffers, buffer_at(tape, i));
    g_ptr_array_sort(buffers, earliest_released_first);
    tape->arena_bytes = 0;
    for (size_t i = 0; i < buffers->len; i++) {
        Buffer *buffer = g_ptr_array_index(buffers, i);

        buffer->is_aliased = alias(buffer, filled, idle_ranges);
        if (buffer->is_aliased) {
            filled = buffer->offset + aligned_bytes(buffer);
        } else {
            buffer->offset = tape->arena_bytes;
            tape->arena_bytes += aligned_bytes(buffer);
        }
    }
}

bool tape_attach(Tape *tape, Device *device, GError **error)
{
    tape->arena = device->allocate(device, tape->arena_bytes, error);
    if (tape->arena)
        tape->device = device;
    return tape->arena != NULL;
}
