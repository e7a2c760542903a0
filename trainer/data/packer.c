/*
 * Running text is cut into blocks as it comes. In ROWS_MASKED, each example goes whole into the fullest open block
 * that has room for it (best fit), and is marked so that it sees only itself.
 */
#include "trainer/data/packer.h"

enum {
    MAX_OPEN_BLOCKS = 64
};

typedef struct {
    GArray *ids;       /* int32_t */
    GByteArray *marks; /* TokenMark */
} Block;

struct Packer {
    Packing packing;
    RowSink sink;
    void *data;

    GPtrArray *open;           /* Blocks, the oldest first */
    GArray *running;           /* int32_t: running text that does not fill a block yet */
    bool has_packed, ends_row; /* whether any text has been run on, and whether the last of it was a row */
};

static void block_free(void *data)
{
    Block *block = data;

    g_array_unref(block->ids);
    g_byte_array_unref(block->marks);
    g_free(block);
}

Packer *packer_new(Packing packing, RowSink sink, void *data)
{
    return NEW(Packer, packing, sink, data, g_ptr_array_new_with_free_func(block_free),
               g_array_new(false, false, sizeof(int32_t)));
}

void packer_free(Packer *packer)
{
    g_ptr_array_unref(packer->open);
    g_array_unref(packer->running);
    g_free(packer);
}

static bool close_block(Packer *packer, Block *block, GError **error)
{
    Row row = {(const int32_t *)block->ids->data, (int)block->ids->len, .marks = block->marks->data};
    bool is_written = packer->sink(row, packer->data, error);

    g_ptr_array_remove(packer->open, block);
    return is_written;
}

/* Returns NULL if none has room for so many tokens. */
static Block *fullest_block(const Packer *packer, int room)
{
    Block *fullest = NULL;

    FOR_EACH (Block, block, packer->open)
        if ((int)block->ids->len + room <= packer->packing.block_length &&
            (!fullest || block->ids->len > fullest->ids->len))
            fullest = block;
    return fullest;
}

/* An example that is longer than a block gets one of its own. A single token has no target. */
static bool add_example(Packer *packer, const int32_t *ids, int length, int split, GError **error)
{
    if (length < 2)
        return true;

    Block *block = fullest_block(packer, length);

    if (!block) {
        block = NEW(Block, g_array_sized_new(false, false, sizeof *ids, length), g_byte_array_sized_new(length));
        g_ptr_array_add(packer->open, block);
    }

    guint start = block->ids->len;

    g_array_set_size(block->ids, start + length);
    g_byte_array_set_size(block->marks, start + length);
    for (int i = 0; i < length; i++) {
        g_array_index(block->ids, int32_t, start + i) = ids[i] & ~UNSCORED_BIT;
        block->marks->data[start + i] = i == 0                               ? MARK_FIRST
                                        : i < split || ids[i] & UNSCORED_BIT ? MARK_UNSCORED
                                                                             : MARK_SCORED;
    }
    if ((int)block->ids->len >= packer->packing.block_length)
        return close_block(packer, block, error);
    return packer->open->len <= MAX_OPEN_BLOCKS || close_block(packer, fullest_block(packer, 0), error);
}

static bool end_running_text(Packer *packer, GError **error)
{
    Row row = {(const int32_t *)packer->running->data, (int)packer->running->len};
    bool is_written = packer->packing.kind == ROWS_MASKED ? add_example(packer, row.ids, row.length, 0, error)
                                                          : row.length < 2 || packer->sink(row, packer->data, error);

    g_array_set_size(packer->running, 0);
    return is_written;
}

static bool run_on(Packer *packer, const int32_t *ids, size_t count, GError **error)
{
    size_t block_length = packer->packing.block_length;

    for (size_t done = 0, run; done < count; done += run) {
        run = MIN(count - done, block_length - packer->running->len);
        if (g_array_append_vals(packer->running, ids + done, run)->len == block_length &&
            !end_running_text(packer, error))
            return false;
    }
    return true;
}

/* The end token stands between a row and its neighbours. Running text just runs on. */
static bool add_joined(Packer *packer, Piece piece, const int32_t *ids, GError **error)
{
    if (piece.length == 0)
        return true;

    bool is_row = piece.kind == PIECE_TEXT, needs_end = packer->has_packed && (is_row || packer->ends_row);

    packer->has_packed = true;
    packer->ends_row = is_row;
    return (!needs_end || run_on(packer, &packer->packing.end_of_text, 1, error)) &&
           run_on(packer, ids, piece.length, error);
}

/* A last token, often the end token, could not be predicted alone, so it takes the one before it along. */
static bool add_text(Packer *packer, const int32_t *ids, int length, GError **error)
{
    int block_length = packer->packing.block_length;

    for (int start = 0; start < length; start += block_length) {
        start = MIN(start, length - 2);
        if (!add_example(packer, ids + start, MIN(length - start, block_length), 0, error))
            return false;
    }
    return true;
}

bool packer_add(Packer *packer, Piece piece, const int32_t *ids, GError **error)
{
    const Packing *packing = &packer->packing;

    if (packing->kind != ROWS_MASKED)
        return packing->block_length
                   ? add_joined(packer, piece, ids, error)
                   : packer->sink((Row){ids, piece.length, piece.split, piece.label, .second = piece.second},
                                  packer->data, error);
    if (piece.kind == PIECE_STRETCH)
        return run_on(packer, ids, piece.length, error);
    if (!end_running_text(packer, error))
        return false;
    if (piece.kind == PIECE_TEXT && packing->block_length)
        return add_text(packer, ids, piece.length, error);
    return add_example(packer, ids, piece.length, piece.split, error);
}

bool packer_finish(Packer *packer, GError **error)
{
    if (!end_running_text(packer, error))
        return false;
    while (packer->open->len)
        if (!close_block(packer, packer->open->pdata[0], error))
            return false;
    return true;
}
