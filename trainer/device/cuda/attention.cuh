/*
 * Attention over ragged rows, in the manner of FlashAttention: no score ever reaches global memory.
 *
 * A block owns some tokens of one row and one head, 16 for each warp, and the row's other side passes through shared
 * memory a tile at a time. The forward pass and the gradient of the queries own queries; the gradients of the keys and
 * values own keys. That computes the scores once more than sharing them would, but each result is summed by one warp in
 * one order, so there are no atomics and the bits repeat. Tiles that the mask hides from a whole block are not fetched.
 *
 * The grid's x counts slots. Each row has as many as it needs blocks, and at most one more, so the grid follows the
 * batch's tokens however uneven its rows are. The slots after the last row's clear the padding.
 */
#pragma once

#include "trainer/device/cuda/attention_tiles.cuh"

extern "C" {
#include "trainer/device/attention_mask.h"
}

constexpr int MAX_WARPS = 4, MAX_THREADS_OF_BLOCK = MAX_WARPS * WARP;

/* Registers hold COLUMNS of a result. A wider head is cut into slices, each with its own blocks. */
template <typename Number, int RESULT_COLUMNS, int TILE_TOKENS> struct Shape {
    using Element = Number;
    static constexpr int COLUMNS = RESULT_COLUMNS, TILE = TILE_TOKENS;
    static constexpr bool IS_NARROW = sizeof(Number) == 2 && COLUMNS == PANEL_COLUMNS; /* never cut */
    static constexpr bool IS_WIDE = COLUMNS > 2 * PANEL_COLUMNS; /* no registers are left for a bias */
};

/*
 * With fewer warps, each of these fits the widest head into the 64 KB of sm_75. Every slice computes the scores anew,
 * so a kernel takes as many columns of each of its RESULTS as the registers hold.
 */
template <int RESULTS, typename Run> void with_shape(const AttentionArgs *args, Run run)
{
    int64_t width = args->q.columns / args->shape.heads;

    if (args->q.type == TYPE_F32)
        return run(Shape<float, PANEL_COLUMNS, 16>());
    if (width <= PANEL_COLUMNS)
        return run(Shape<uint16_t, PANEL_COLUMNS, 64>());
    if constexpr (RESULTS == 1)
        if (width > 2 * PANEL_COLUMNS && width <= 4 * PANEL_COLUMNS && !args->bias.data)
            return run(Shape<uint16_t, 4 * PANEL_COLUMNS, 32>());
    run(Shape<uint16_t, 2 * PANEL_COLUMNS, 32>());
}

/* About one query of one head. */
struct alignas(16) SoftmaxStats {
    float log_sum;  /* of the softmax's terms, to base 2 */
    float expected; /* the mean gradient of its probabilities */
    RandomKey dropout_key;
};
static_assert(sizeof(SoftmaxStats) == ATTENTION_STATS * sizeof(float));

struct alignas(8) OffsetBias {
    float bias; /* over the scale, so that it is added to the bare product */
    int bucket;
};

/* The argument of every kernel. */
struct Problem {
    AttentionArgs args; /* its pointers to the host are not to be followed */
    Rows query_rows, key_rows;
    int width;
    AttentionMask band; /* of a row with as many queries as keys */
    bool is_aligned;
    const OffsetBias *offsets; /* [heads, 2 * reach + 1]; or NULL */
    float *bucket_sums;        /* [buckets, heads, blocks of a head]; or NULL */

    /* Of the launch. */
    int panels, slices, slots, first_slot;
    int ahead;           /* 1 if the next passing tiles have room beside those in use, or else 0 */
    int heads_per_block; /* in the gradients of keys: how many of a group's query heads one block takes */
};

Problem attention_problem(const AttentionArgs *args);
/* Sets `offsets` if there is a bias. False if the device has failed. */
bool attention_prepare_bias(Cuda *cuda, Problem *problem);
/* The scratch memory that the bias leaves to one kernel at a time. NULL if the device has failed. */
size_t attention_scratch_bytes(const AttentionArgs &args);
float *attention_scratch(Cuda *cuda, const AttentionArgs &args, size_t bytes);

/* Of a block. Its shared memory has its own tiles, one or two pairs of passing ones, and then some more bytes. */
struct Needs {
    int slice_columns, passing_tokens, own_tiles;
    size_t bytes_per_thread, bytes_per_pair;
};

struct Launch {
    dim3 grid;
    int threads; /* 0 if it does not fit, and the device has then failed */
    size_t shared_bytes;
};

Launch attention_plan(Cuda *cuda, Problem *problem, Needs needs, const Rows *owned, int heads);

/* The part of the problem that is this block's. */
template <typename S> struct Block {
    const Problem &p;
    int row, head, first_column;
    int first = 0, count; /* of the tokens that it owns, within the row */
    int first_query = 0, queries = 0, first_key = 0, keys = 0;

    /* Under a causal mask the last queries and the first keys have the most work, so their blocks come first. */
    METHOD Block(const Problem &problem, bool owns_keys) : p(problem)
    {
        const int32_t *starts = owns_keys ? p.key_rows.starts : p.query_rows.starts;

        row = row_of_slot(starts);
        head = S::IS_NARROW ? blockIdx.y : blockIdx.y / p.slices;
        first_column = S::IS_NARROW ? 0 : blockIdx.y % p.slices * S::COLUMNS;
        if (!is_padding()) {
            first = (owns_keys ? slot() - first_slot_of(starts, row) : first_slot_of(starts, row + 1) - 1 - slot()) *
                    capacity();
            first_query = p.query_rows.starts[row];
            queries = p.query_rows.starts[row + 1] - first_query;
            first_key = p.key_rows.starts[row];
            keys = row_length(&p.key_rows, row);
        }
        count = (owns_keys ? keys : queries) - first;
    }

    static METHOD int capacity()
    {
        return blockDim.x / WARP * FRAGMENT_ROWS;
    }

    METHOD int slot() const
    {
        return p.first_slot + blockIdx.x;
    }

    static METHOD int first_slot_of(const int32_t *starts, int of_row)
    {
        return starts[of_row] / capacity() + of_row;
    }

    METHOD int row_of_slot(const int32_t *starts) const
    {
        int low = 0, high = p.query_rows.count;

        while (low < high) {
            int middle = (low + high + 1) / 2;

            if (first_slot_of(starts, middle) <= slot())
                low = middle;
            else
                high = middle - 1;
        }
        return low;
    }

    METHOD bool is_padding() const
    {
        return row == p.query_rows.count;
    }

    METHOD int first_of_warp() const
    {
        return first + warp_number() * FRAGMENT_ROWS;
    }

    /* Only very wide heads leave Hopper fewer than four warps. Warps that multiply as one cannot skip a tile alone. */
    static METHOD bool multiplies_as_one()
    {
        return sizeof(typename S::Element) == 2 && has_warpgroup_mma() &&
               (S::IS_NARROW || blockDim.x == MAX_THREADS_OF_BLOCK);
    }

    METHOD AttentionMask mask() const
    {
        return {queries, keys, place_of(p.band.lowest), place_of(p.band.highest)};
    }

    /* The warp's tokens against the tile that starts at `passing`. */
    template <bool OWNS_KEYS> METHOD ScoreTile scores_of_warp(int passing) const
    {
        if (OWNS_KEYS)
            return {passing, S::TILE, first_of_warp(), FRAGMENT_ROWS};
        return {first_of_warp(), FRAGMENT_ROWS, passing, S::TILE};
    }

    /* A narrow head's tile is as long as the block, so the mask seldom hides it from one warp alone. */
    template <bool OWNS_KEYS> METHOD bool warp_skips(int passing) const
    {
        return !multiplies_as_one() && (first_of_warp() >= (OWNS_KEYS ? keys : queries) ||
                                        (!S::IS_NARROW && hides_all(mask(), scores_of_warp<OWNS_KEYS>(passing))));
    }

    METHOD Tile<typename S::Element> first_tile() const
    {
        return {shared_memory<typename S::Element>(), capacity(),    p.width,
                S::IS_NARROW ? 1 : p.panels,          p.args.q.type, multiplies_as_one()};
    }

    /* Pair number `stage` of passing tiles starts here, if `first` is that of pair 0. */
    static METHOD auto passing_tile(Tile<typename S::Element> first, int stage)
    {
        return first.from(2 * stage * first.panels, 0);
    }

    /*
     * The whole block passes over tokens a tile at a time: it calls fetch(token, stage), and work(token, stage) once
     * that has arrived. Where there is room, the next tiles arrive during the work.
     */
    template <typename Fetch, typename Work> METHOD void sweep(TokenRange range, Fetch fetch, Work work) const
    {
        int start = range.first, end = range.end;

        for (int token = start - p.ahead * S::TILE, stage = 0; token < end; token += S::TILE, stage ^= p.ahead) {
            if (token < start)
                __syncthreads();
            else
                await_tiles();
            if (token + p.ahead * S::TILE < end)
                fetch(token + p.ahead * S::TILE, stage ^ p.ahead);
            if (!p.ahead)
                await_tiles();
            if (token >= start)
                work(token, stage);
        }
    }

    /* A sweep over the keys and values that the block's queries see. It calls work(key, k, v). */
    template <typename T, typename Work> METHOD void sweep_keys(T first_passing, Work work) const
    {
        int key_head = head / group();

        sweep(
            keys_seen(mask(), first, capacity()),
            [&](int key, int stage) {
                T k = passing_tile(first_passing, stage);

                k.fetch(keys_of(p.args.k, key_head, key), p.is_aligned);
                k.next(S::TILE).fetch(keys_of(p.args.v, key_head, key), p.is_aligned);
            },
            [&](int key, int stage) {
                T k = passing_tile(first_passing, stage);

                if (!warp_skips<false>(key))
                    work(key, k, k.next(S::TILE));
            });
    }

    METHOD int group() const
    {
        return p.args.shape.heads / p.args.shape.key_heads;
    }

    METHOD Slab queries_of(const Matrix &m, int of_head, int from) const
    {
        return {m, first_query + from, queries - from, of_head * p.width, p.width};
    }

    METHOD Slab keys_of(const Matrix &m, int of_head, int from) const
    {
        return {m, first_key + from, keys - from, of_head * p.width, p.width};
    }

    METHOD Slab slice_of(Slab slab) const
    {
        slab.first_column += first_column;
        slab.columns = min(S::COLUMNS, slab.columns - first_column);
        return slab;
    }

    /* The key at whose place a query is. */
    METHOD int place_of(int query) const
    {
        return query + keys - queries;
    }

    /* A query past the row's end gets the last one's. */
    METHOD SoftmaxStats &stats_of(int of_head, int query) const
    {
        return ((SoftmaxStats *)p.args.stats + of_head * p.query_rows.tokens + first_query)[min(query, queries - 1)];
    }

    METHOD OffsetBias offset_bias(int of_head, int query, int key) const
    {
        int reach = p.args.buckets.reach;

        return p.offsets[of_head * (2 * reach + 1) + reach + max(-reach, min(reach, key - place_of(query)))];
    }

    /* From a product and its bias to the exponent of 2. */
    METHOD float exponent_scale() const
    {
        return p.args.shape.scale * (float)M_LOG2E;
    }

    METHOD float dropout_factor_at(RandomKey of_query, int key) const
    {
        return dropout_factor({of_query, p.args.dropout.threshold, p.args.dropout.scale}, key);
    }

    /* Adds the bias to the warp's products with the tile that starts at `passing`, and hides what is not seen. */
    template <bool OWNS_KEYS> METHOD void bias_and_mask(Fragment<S::TILE> &scores, int of_head, int passing) const
    {
        ScoreTile tile = scores_of_warp<OWNS_KEYS>(passing);
        auto each_pair = [&](auto visit) {
            scores.each([&](int half, int column, float &score) {
                visit(tile.first_query + (OWNS_KEYS ? column : fragment_row(half)),
                      tile.first_key + (OWNS_KEYS ? fragment_row(half) : column), score);
            });
        };

        if (!S::IS_WIDE && p.offsets)
            each_pair([&](int query, int key, float &score) { score += offset_bias(of_head, query, key).bias; });
        if (hides_any(mask(), tile))
            each_pair([&](int query, int key, float &score) { score = sees(mask(), query, key) ? score : -INFINITY; });
    }

    /* The blocks after the last row's share this. */
    METHOD void clear_padding(const Matrix &m, const Rows &rows) const
    {
        Slab slab = slice_of(queries_of(m, head, 0));
        Matrix padding = matrix_rows(m, rows.starts[rows.count], m.rows - rows.starts[rows.count]);
        int first_slot = first_slot_of(rows.starts, rows.count);

        clear_matrix(matrix_columns(padding, slab.first_column, slab.columns), slot() - first_slot,
                     p.slots - first_slot);
    }
};
