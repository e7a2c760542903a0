/* RoPE, alone or after a norm of each head. A thread has a pack of the first half of a head, and its partner. */
#include "trainer/device/cuda/kernels.cuh"

struct Halves {
    Pack near, far;
};

DEVICE Halves load_halves(const Matrix &m, int64_t token, int64_t head, int half, int pair)
{
    return {load_pack(matrix_columns(m, head, half), token, pair),
            load_pack(matrix_columns(m, head + half, half), token, pair)};
}

DEVICE void store_halves(const Matrix &m, int64_t token, int64_t head, int half, int pair, const Halves &halves)
{
    store_pack(matrix_columns(m, head, half), token, pair, halves.near);
    store_pack(matrix_columns(m, head + half, half), token, pair, halves.far);
}

/* With the RoPE's scale in them. */
struct Turns {
    Pack sines, cosines;
};

DEVICE Turns find_turns(const RopeArgs &args, const Rope &rope, int64_t token, int pair)
{
    bool is_long = rope_row_is_long(&args, token);
    Turns turns;

    FOR_PACK (i) {
        Turn turn = scalar_turn((float)args.rows.positions[token] * rope.frequencies[is_long][pair + i]);

        turns.sines.at[i] = (args.backward ? -turn.sine : turn.sine) * rope.scale;
        turns.cosines.at[i] = turn.cosine * rope.scale;
    }
    return turns;
}

DEVICE Halves rotate(const Turns &turns, const Halves &x)
{
    return {x.near * turns.cosines + x.far * turns.sines * -1, x.far * turns.cosines + x.near * turns.sines};
}

/* They share the sines and cosines, which cost more than the turn. */
#define HEADS_PER_THREAD 8

static __global__ void rotate_heads(const RopeArgs args, const __grid_constant__ Rope rope, int head_groups)
{
    int half = rope.rotary_width / 2;
    auto [task, pair] = own_pack(half);
    int64_t token = task / head_groups, first = task % head_groups * HEADS_PER_THREAD * rope.head_width;

    if (token >= args.x.rows)
        return;

    Turns turns = find_turns(args, rope, token, (int)pair);
    int64_t end = MIN(args.x.columns, first + HEADS_PER_THREAD * rope.head_width);
    for (int64_t head = first; head < end; head += rope.head_width)
        store_halves(args.y, token, head, half, (int)pair,
                     rotate(turns, load_halves(args.x, token, head, half, (int)pair)));
}

void cuda_rope(Device *device, const RopeArgs *args)
{
    const Rope &rope = *args->rope;
    int head_groups = (int)divide_up(args->x.columns / rope.head_width, HEADS_PER_THREAD);

    launch_threads(device, rotate_heads, args->x.rows * head_groups * divide_up(rope.rotary_width / 2, PACK), *args,
                   rope, head_groups);
}

/*
 * For a norm, a warp takes a token, and each group of `lanes` lanes in it one head at a time, so that a head stays in
 * registers and its sums are shuffles. Lanes that have no part of a head hold zeros.
 */
struct HeadLane {
    int64_t token;
    int half, pair;
    int head_offset, step; /* in columns: from the warp's first head to this lane's, and to the warp's next */
    bool has_pair;
};

DEVICE HeadLane own_head_lane(const Rope &rope, int lanes)
{
    int lane = (int)threadIdx.x % WARP, half = rope.head_width / 2, pair = lane % lanes * PACK;

    return {thread_number() / WARP,         half,       pair < half ? pair : 0, lane / lanes * rope.head_width,
            WARP / lanes * rope.head_width, pair < half};
}

/* Adds up the lanes whose numbers differ only in the bits from `least` up to, but without, `end`. */
DEVICE float sum_lanes(float value, int least, int end)
{
    for (int distance = least; distance < end; distance *= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

DEVICE Halves operator*(const Halves &a, const Halves &b)
{
    return {a.near * b.near, a.far * b.far};
}

DEVICE Halves operator*(const Halves &a, float factor)
{
    return {a.near * factor, a.far * factor};
}

DEVICE Halves operator+(const Halves &a, const Halves &b)
{
    return {a.near + b.near, a.far + b.far};
}

DEVICE float mean_of_head(const Halves &x, const HeadLane &own, int lanes)
{
    float sum = 0;

    FOR_PACK (i)
        sum += x.near.at[i] + x.far.at[i];
    return sum_lanes(sum, 1, lanes) / (float)(2 * own.half);
}

DEVICE Halves load_head_weight(const HeadNormArgs &args, const HeadLane &own)
{
    int length = MIN(PACK, own.half - own.pair);
    Halves weight = {load_floats(args.weight + own.pair, length),
                     load_floats(args.weight + own.half + own.pair, length)};

    FOR_PACK (i) {
        weight.near.at[i] += args.weight_offset;
        weight.far.at[i] += args.weight_offset;
    }
    return weight;
}

static __global__ void normalize_heads(const HeadNormArgs args, const __grid_constant__ Rope rope, int lanes)
{
    HeadLane own = own_head_lane(rope, lanes);

    if (own.token >= args.rope.x.rows)
        return;

    Turns turns = find_turns(args.rope, rope, own.token, own.pair);
    Halves weight = load_head_weight(args, own);
    for (int64_t first = 0; first < args.rope.x.columns; first += own.step) {
        int64_t head = first + own.head_offset;
        bool is_inside = own.has_pair && head < args.rope.x.columns;
        Halves x = {};

        if (is_inside)
            x = load_halves(args.rope.x, own.token, head, own.half, own.pair);

        float inverse_deviation = 1 / sqrtf(mean_of_head(x * x, own, lanes) + args.epsilon);
        if (is_inside)
            store_halves(args.rope.y, own.token, head, own.half, own.pair,
                         rotate(turns, x * inverse_deviation * weight));
    }
}

static __global__ void normalize_heads_backward(const HeadNormArgs args, const __grid_constant__ Rope rope, int lanes)
{
    HeadLane own = own_head_lane(rope, lanes);

    if (own.token >= args.rope.x.rows)
        return;

    Turns turns = find_turns(args.rope, rope, own.token, own.pair);
    Halves weight = load_head_weight(args, own), dweight = {};
    for (int64_t first = 0; first < args.rope.x.columns; first += own.step) {
        int64_t head = first + own.head_offset;
        bool is_inside = own.has_pair && head < args.rope.x.columns;
        Halves x = {}, d = {};

        if (is_inside) {
            x = load_halves(args.rope.x, own.token, head, own.half, own.pair);
            d = rotate(turns, load_halves(args.dy, own.token, head, own.half, own.pair));
        }

        float inverse_deviation = 1 / sqrtf(mean_of_head(x * x, own, lanes) + args.epsilon);
        x = x * inverse_deviation;
        dweight = dweight + d * x;
        d = d * weight;

        float through_deviation = mean_of_head(d * x, own, lanes);
        if (is_inside)
            store_halves(args.dx, own.token, head, own.half, own.pair,
                         (d + x * -through_deviation) * inverse_deviation);
    }
    if (!args.dweight_terms.data)
        return;
    FOR_PACK (i) {
        dweight.near.at[i] = sum_lanes(dweight.near.at[i], lanes, WARP);
        dweight.far.at[i] = sum_lanes(dweight.far.at[i], lanes, WARP);
    }
    if (own.has_pair && own.head_offset == 0)
        store_halves(args.dweight_terms, own.token, 0, own.half, own.pair, dweight);
}

/* The kernels hold whole heads in many registers, so small blocks fill a multiprocessor better. */
#define HEAD_NORM_BLOCK 128

static void launch_head_norm(Device *device, void (*kernel)(HeadNormArgs, Rope, int), const HeadNormArgs &args)
{
    const Rope &rope = *args.rope.rope;
    int lanes = 1;

    while (2 * lanes * PACK < rope.head_width)
        lanes *= 2;
    launch((Cuda *)device, kernel, divide_up(args.rope.x.rows * WARP, HEAD_NORM_BLOCK), HEAD_NORM_BLOCK, 0, args, rope,
           lanes);
}

void cuda_head_norm(Device *device, const HeadNormArgs *args)
{
    launch_head_norm(device, normalize_heads, *args);
}

void cuda_head_norm_backward(Device *device, const HeadNormArgs *args)
{
    launch_head_norm(device, normalize_heads_backward, *args);
}
