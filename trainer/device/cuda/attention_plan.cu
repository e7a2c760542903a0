/* What both passes of attention do before their kernels: fitting a block to the GPU, and laying out the bias. */
#include <initializer_list>

#include "trainer/device/cuda/attention.cuh"

static bool has_whole_chunks(const Matrix &m, int head_width)
{
    size_t bytes = type_bytes(m.type);

    return ((uintptr_t)m.data | m.stride * bytes | head_width * bytes) % CHUNK_BYTES == 0;
}

Problem attention_problem(const AttentionArgs *args)
{
    int width = (int)(args->q.columns / args->shape.heads);
    Problem problem = {*args, *args->query_rows, *args->key_rows, width, attention_mask(args->shape, 0, 0), true};

    g_assert(args->shape.scale > 0);
    for (const Matrix &operand : {args->q, args->k, args->v, args->y, args->dy}) {
        g_assert(!operand.data || operand.type == args->q.type);
        problem.is_aligned &= has_whole_chunks(operand, problem.width);
    }
    return problem;
}

/* Wide heads fetch no tiles ahead, and then get fewer warps, until their tiles fit. */
Launch attention_plan(Cuda *cuda, Problem *problem, Needs needs, const Rows *owned, int heads)
{
    problem->slices = (int)divide_up(problem->width, needs.slice_columns);
    problem->panels = problem->slices * needs.slice_columns / PANEL_COLUMNS;

    size_t row_bytes = problem->panels * PANEL_COLUMNS * type_bytes(problem->args.q.type), bytes = 0;
    size_t pair_bytes = 2 * needs.passing_tokens * row_bytes + needs.bytes_per_pair;
    for (int warps = MAX_WARPS; warps > 0; warps /= 2) {
        bytes = warps * (needs.own_tiles * FRAGMENT_ROWS * row_bytes + WARP * needs.bytes_per_thread) + pair_bytes;
        if (bytes > (size_t)cuda->shared_bytes)
            continue;
        problem->ahead = bytes + pair_bytes <= (size_t)cuda->shared_bytes;
        bytes += problem->ahead * pair_bytes;
        problem->slots = (int)owned->tokens / (warps * FRAGMENT_ROWS) + owned->count + 1;
        return {dim3(problem->slots, heads * problem->slices), warps * WARP, MAX(bytes, warps * STAGE_BYTES)};
    }
    if (!cuda->failure)
        fail(&cuda->failure, SPIN_ERROR_INPUT,
             "attention with heads %d wide needs %zu bytes of shared memory here, and this GPU has %d; use narrower "
             "heads or a newer GPU",
             problem->width, bytes, cuda->shared_bytes);
    return {};
}

/* The host's table travels as an argument, which needs no copy to be waited for. */
struct BucketTable {
    uint8_t of_offset[2 * MAX_BUCKET_REACH + 1];
};

static __global__ void spread_bias(OffsetBias *offsets, Matrix bias, float scale, int count, const BucketTable table)
{
    int head = (int)thread_number() / count;

    if (head < bias.columns) {
        int bucket = table.of_offset[thread_number() % count];

        offsets[thread_number()] = {load_element(bias, bucket, head) / scale, bucket};
    }
}

/* They come first in the scratch memory. */
static size_t offsets_bytes(const AttentionArgs &args)
{
    return round_up(sizeof(OffsetBias) * args.shape.heads * (2 * args.buckets.reach + 1), MATRIX_ALIGNMENT);
}

bool attention_prepare_bias(Cuda *cuda, Problem *problem)
{
    const AttentionArgs &args = problem->args;
    int count = 2 * args.buckets.reach + 1;
    BucketTable table;

    if (!args.bias.data)
        return true;

    auto *offsets = static_cast<OffsetBias *>(cuda_scratch(cuda, offsets_bytes(args)));
    g_assert(args.buckets.reach <= MAX_BUCKET_REACH);
    memcpy(table.of_offset, args.buckets.of_offset, count);
    launch_threads(&cuda->device, spread_bias, args.shape.heads * count, offsets, args.bias, args.shape.scale, count,
                   table);
    problem->offsets = offsets;
    return offsets != nullptr;
}

size_t attention_scratch_bytes(const AttentionArgs &args)
{
    return CUDA_SCRATCH_BYTES - offsets_bytes(args);
}

float *attention_scratch(Cuda *cuda, const AttentionArgs &args, size_t bytes)
{
    auto *scratch = static_cast<char *>(cuda_scratch(cuda, offsets_bytes(args) + bytes));

    return scratch ? reinterpret_cast<float *>(scratch + offsets_bytes(args)) : nullptr;
}
