/*
 * The backward pass of attention. With p the probabilities and dp their gradient, that of the scores is
 * p * (dp - expected), where a query's `expected` is the sum of p * dp, and also that of y * dy.
 */
#include "trainer/device/cuda/attention.cuh"

namespace
{

/* For a lane's two queries: the diagonal of dy y'. */
template <typename T> DEVICE void find_expected(T dy, T y, float expected[2])
{
    Fragment<FRAGMENT_ROWS> products = {};
    float diagonal[2] = {};

    add_dot_products(products, dy.of_warp(), y.of_warp());
    products.each(
        [&](int half, int column, float &product) { diagonal[half] += column == fragment_row(half) ? product : 0; });
    expected[0] = quad_sum(diagonal[0]);
    expected[1] = quad_sum(diagonal[1]);
}

/* The gradient of the bias within a block: each thread has a sum of its own for each bucket. */
struct BucketSums {
    float *cells; /* [buckets, threads], in shared memory */
    int buckets;  /* 0 if none are wanted */

    METHOD float &own(int bucket) const
    {
        return cells[bucket * blockDim.x + threadIdx.x];
    }

    METHOD void clear() const
    {
#pragma unroll 1
        for (int bucket = 0; bucket < buckets; bucket++)
            own(bucket) = 0;
    }

    /* Each bucket starts at another thread's cell, and so in another bank. */
    METHOD void hand_in(const Problem &p, int head) const
    {
#pragma unroll 1
        for (int bucket = threadIdx.x; bucket < buckets; bucket += blockDim.x) {
            float sum = 0;

#pragma unroll 1
            for (unsigned i = 0; i < blockDim.x; i++)
                sum += cells[bucket * blockDim.x + ((i + bucket) & (blockDim.x - 1))];
            p.bucket_sums[(size_t)(bucket * p.args.shape.heads + head) * gridDim.x + blockIdx.x] = sum;
        }
    }
};

/* Turns `slopes` from the gradient of the dropped probabilities into that of the scores, for the keys from `key` on. */
template <typename S>
DEVICE void differentiate_by_query(const Block<S> &b, int key, const float expected[2], Fragment<S::TILE> &scores,
                                   Fragment<S::TILE> &slopes)
{
    const SoftmaxStats *stats[2] = {&b.stats_of(b.head, b.first_of_warp() + fragment_row(0)),
                                    &b.stats_of(b.head, b.first_of_warp() + fragment_row(1))};
    float log_sums[2] = {stats[0]->log_sum, stats[1]->log_sum};

    b.template bias_and_mask<false>(scores, b.head, key);
    if (b.p.args.dropout.threshold) {
        RandomKey keys[2] = {stats[0]->dropout_key, stats[1]->dropout_key};

        slopes.each(
            [&](int half, int column, float &slope) { slope *= b.dropout_factor_at(keys[half], key + column); });
    }
    slopes.zip(scores, [&](int half, int, float &slope, float &score) {
        slope = fast_exp2(fmaf(score, b.exponent_scale(), -log_sums[half])) * (slope - expected[half]);
    });
}

/*
 * Also records `expected` for the other kernel. It comes from y, which at first lies where the queries will. A rounded
 * y errs alike for all of a query's keys, and a bucket sums that up; so if the bias trains, a first sweep over the keys
 * finds by how much the gradients of the scores miss their sum of 0.
 */
template <typename S>
__global__ __launch_bounds__(MAX_THREADS_OF_BLOCK,
                             COPIES_ASYNC && !S::IS_WIDE ? 3 : 2) void attention_query_gradients(const Problem p)
{
    const AttentionArgs &args = p.args;
    const Block<S> b(p, false);

    if (b.is_padding())
        b.clear_padding(args.dq, p.query_rows);
    if (b.count <= 0)
        return;

    auto q = b.first_tile(), dy = q.next(b.capacity()), passing = dy.next(S::TILE);
    bool trains_bias = !S::IS_WIDE && p.bucket_sums;
    BucketSums sums = {(float *)b.passing_tile(passing, p.ahead + 1).start,
                       trains_bias && b.first_column == 0 ? (int)args.dbias.rows : 0};
    int own = b.first_of_warp();
    Fragment<S::COLUMNS> dq = {};
    float expected[2];

    q.fetch(b.queries_of(args.y, b.head, b.first), p.is_aligned);
    dy.fetch(b.queries_of(args.dy, b.head, b.first), p.is_aligned);
    sums.clear();
    await_tiles();
    find_expected(dy, q, expected);
    __syncthreads();
    q.fetch(b.queries_of(args.q, b.head, b.first), p.is_aligned);
#pragma unroll 1
    for (int sweeps = trains_bias && args.y.type != TYPE_F32 ? 2 : 1; sweeps > 0; sweeps--) {
        float missed[2] = {};

        b.sweep_keys(passing, [&](int key, auto k, auto v) {
            Fragment<S::TILE> scores = {}, slopes = {};

            add_dot_products(slopes, dy.of_warp(), v);
            add_dot_products(scores, q.of_warp(), k);
            differentiate_by_query(b, key, expected, scores, slopes);
            if (sweeps > 1) {
                slopes.each([&](int half, int, float &slope) { missed[half] += slope; });
                return;
            }
            if (sums.buckets)
                slopes.each([&](int half, int column, float &slope) {
                    sums.own(b.offset_bias(b.head, own + fragment_row(half), key + column).bucket) += slope;
                });
            add_weighted_rows(dq, slopes, k.from_column(b.first_column));
        });
        expected[0] += quad_sum(missed[0]);
        expected[1] += quad_sum(missed[1]);
    }
#pragma unroll
    for (int half = 0; half < 2; half++)
        if (b.first_column == 0 && lane_number() % 4 == 0 && own + fragment_row(half) < b.queries)
            b.stats_of(b.head, own + fragment_row(half)).expected = expected[half];
    await_tiles();
    sums.hand_in(p, b.head);
    __syncthreads();
    dq.each([&](int, int, float &value) { value *= args.shape.scale; });
    store_fragment(b.slice_of(b.queries_of(args.dq, b.head, b.first)), dq);
}

/* The statistics of a tile's queries pass with it. With floats, the widest heads leave them no room. */
template <typename S> constexpr int PASSING_STATS = sizeof(typename S::Element) == 2 ? S::TILE : 0;

/*
 * The fragments are transposed, with a row for each key and a column for each query from `query` on. Turns `slopes`
 * into the gradient of the scores, and `scores` into the probabilities after dropout.
 */
template <typename S>
DEVICE void differentiate_by_key(const Block<S> &b, int head, int query, const SoftmaxStats *passing,
                                 Fragment<S::TILE> &scores, Fragment<S::TILE> &slopes)
{
    auto with_dropout = [&](auto factor_of) {
        slopes.zip(scores, [&](int half, int column, float &slope, float &score) {
            const SoftmaxStats stats = PASSING_STATS<S> ? passing[column] : b.stats_of(head, query + column);
            float probability = fast_exp2(fmaf(score, b.exponent_scale(), -stats.log_sum));
            float factor = factor_of(stats.dropout_key, b.first_of_warp() + fragment_row(half));

            slope = probability * fmaf(slope, factor, -stats.expected);
            score = probability * factor;
        });
    };

    b.template bias_and_mask<true>(scores, head, query);
    if (b.p.args.dropout.threshold)
        with_dropout([&](RandomKey of_query, int key) { return b.dropout_factor_at(of_query, key); });
    else
        with_dropout([](RandomKey, int) { return 1.F; });
}

/*
 * A block has one key head, and takes `heads_per_block` of its group's query heads in turn. If that is only a part of
 * the group, dk and dv have the columns of all key heads once for each part.
 */
template <typename S>
__global__ __launch_bounds__(MAX_THREADS_OF_BLOCK, 2) void attention_key_gradients(const Problem p)
{
    const AttentionArgs &args = p.args;
    const Block<S> b(p, true);

    if (b.is_padding()) {
        b.clear_padding(args.dk, p.key_rows);
        b.clear_padding(args.dv, p.key_rows);
    }
    if (b.count <= 0)
        return;

    auto k = b.first_tile(), v = k.next(b.capacity()), passing = v.next(S::TILE);
    auto *stats = (SoftmaxStats *)b.passing_tile(passing, p.ahead + 1).start;
    int key_head = b.head % args.shape.key_heads;
    int first_head = key_head * b.group() + b.head / args.shape.key_heads * p.heads_per_block;
    int end_head = min(first_head + p.heads_per_block, (key_head + 1) * b.group());
    Fragment<S::COLUMNS> dk = {}, dv = {};

    k.fetch(b.keys_of(args.k, key_head, b.first), p.is_aligned);
    v.fetch(b.keys_of(args.v, key_head, b.first), p.is_aligned);
    for (int head = first_head; head < end_head; head++)
        b.sweep(
            queries_seeing(b.mask(), b.first, b.capacity()),
            [&](int query, int stage) {
                auto q = b.passing_tile(passing, stage);

                for (int i = threadIdx.x; i < PASSING_STATS<S>; i += blockDim.x)
                    copy_async(stats + stage * S::TILE + i, &b.stats_of(head, query + i), true);
                q.fetch(b.queries_of(args.q, head, query), p.is_aligned);
                q.next(S::TILE).fetch(b.queries_of(args.dy, head, query), p.is_aligned);
            },
            [&](int query, int stage) {
                auto q = b.passing_tile(passing, stage), dy = q.next(S::TILE);
                Fragment<S::TILE> scores = {}, slopes = {};

                if (b.template warp_skips<true>(query))
                    return;
                add_dot_products(scores, k.of_warp(), q);
                add_dot_products(slopes, v.of_warp(), dy);
                differentiate_by_key(b, head, query, stats + stage * S::TILE, scores, slopes);
                add_weighted_rows(dk, slopes, q.from_column(b.first_column));
                /* Interleaved, the two matmuls would not fit Turing's registers. */
                if (!COPIES_ASYNC)
                    __syncwarp();
                add_weighted_rows(dv, scores, dy.from_column(b.first_column));
            });
    await_tiles();
    dk.each([&](int, int, float &value) { value *= args.shape.scale; });
    store_fragment(b.slice_of(b.keys_of(args.dk, b.head, b.first)), dk);
    store_fragment(b.slice_of(b.keys_of(args.dv, b.head, b.first)), dv);
}

/* A warp for each bucket of each head. */
__global__ void add_bucket_sums(Matrix dbias, const float *sums, unsigned blocks)
{
    const float *own = sums + (size_t)(blockIdx.x * gridDim.y + blockIdx.y) * blocks;
    float sum = 0;

    for (unsigned block = threadIdx.x; block < blocks; block += WARP)
        sum += own[block];
    sum = warp_sum(sum);
    if (threadIdx.x == 0)
        *(float *)matrix_at(&dbias, blockIdx.x, blockIdx.y) += sum;
}

/* Of one launch. It takes at least a thousand blocks to make this many. */
constexpr int MAX_BUCKET_SUMS = 1 << 18;

template <typename S> void launch_query_gradients(Cuda *cuda, Problem problem)
{
    const AttentionArgs &args = problem.args;
    int buckets = args.dbias.data ? (int)args.dbias.rows : 0, heads = args.shape.heads;
    Launch plan =
        attention_plan(cuda, &problem, {S::COLUMNS, S::TILE, 2, buckets * sizeof(float)}, args.query_rows, heads);
    int at_once = buckets ? MAX(MAX_BUCKET_SUMS / (buckets * heads), 1) : problem.slots;

    for (; problem.first_slot < problem.slots && !cuda->failure; problem.first_slot += at_once) {
        plan.grid.x = MIN(at_once, problem.slots - problem.first_slot);

        size_t bytes = sizeof(float) * buckets * heads * plan.grid.x;
        problem.bucket_sums = buckets ? attention_scratch(cuda, args, bytes) : nullptr;
        if (problem.bucket_sums)
            cuda->device.zero(&cuda->device, problem.bucket_sums, bytes);
        launch(cuda, attention_query_gradients<S>, plan.grid, plan.threads, plan.shared_bytes, problem);
        if (buckets)
            launch(cuda, add_bucket_sums, dim3(buckets, heads), WARP, 0, args.dbias, (const float *)problem.bucket_sums,
                   plan.grid.x);
    }
}

/* `parts` has several matrices of the shape of `to`, side by side. They are added in order. */
__global__ void add_parts(const Matrix to, const Matrix parts)
{
    auto [row, column] = own_pack(to.columns);
    Pack sum = {};

    if (row >= to.rows)
        return;
    for (int64_t first = 0; first < parts.columns; first += to.columns)
        sum = sum + load_pack(matrix_columns(parts, first, to.columns), row, column);
    store_pack(to, row, column, sum);
}

/*
 * Under a causal mask blocks differ in length, so a large GPU needs this many to stay evenly busy. It is a constant, so
 * that the shapes alone decide the order of sums.
 */
constexpr int64_t FILLING_BLOCKS = 2048;

/* A whole group, unless the blocks would then be too few and the scratch memory holds the parts' sums. */
int choose_heads_per_block(const AttentionArgs &args, Launch plan)
{
    int64_t group = args.shape.heads / args.shape.key_heads, tokens_per_block = plan.threads / WARP * FRAGMENT_ROWS;
    int64_t blocks = MAX(args.key_rows->tokens / tokens_per_block, args.key_rows->count) * plan.grid.y;
    int64_t parts_that_fit = attention_scratch_bytes(args) / MAX(2 * sizeof(float) * args.dk.rows * args.dk.columns, 1);
    int64_t parts = MIN(divide_up(FILLING_BLOCKS, MAX(blocks, 1)), parts_that_fit);

    return (int)divide_up(group, MAX(parts, 1));
}

template <typename S> void launch_key_gradients(Cuda *cuda, Problem problem)
{
    const AttentionArgs args = problem.args;
    Launch plan = attention_plan(cuda, &problem, {S::COLUMNS, S::TILE, 2, 0, PASSING_STATS<S> * sizeof(SoftmaxStats)},
                                 args.key_rows, args.shape.key_heads);

    if (cuda->failure)
        return;
    problem.heads_per_block = choose_heads_per_block(args, plan);

    int64_t parts = divide_up(args.shape.heads / args.shape.key_heads, problem.heads_per_block);
    if (parts > 1) {
        int64_t rows = args.dk.rows, columns = parts * args.dk.columns;
        Matrix both = matrix_dense(attention_scratch(cuda, args, 2 * rows * columns * sizeof(float)), TYPE_F32,
                                   2 * rows, columns);

        problem.args.dk = matrix_rows(both, 0, rows);
        problem.args.dv = matrix_rows(both, rows, rows);
        plan.grid.y *= parts;
    }
    launch(cuda, attention_key_gradients<S>, plan.grid, plan.threads, plan.shared_bytes, problem);
    if (parts > 1) {
        launch_threads(&cuda->device, add_parts, packs_in(args.dk), args.dk, problem.args.dk);
        launch_threads(&cuda->device, add_parts, packs_in(args.dv), args.dv, problem.args.dv);
    }
}

} // namespace

void cuda_attention_backward(Device *device, const AttentionArgs *args)
{
    Cuda *cuda = (Cuda *)device;
    Problem problem = attention_problem(args);

    g_assert(args->stats);
    if (!attention_prepare_bias(cuda, &problem))
        return;
    with_shape<1>(args, [&](auto shape) { launch_query_gradients<decltype(shape)>(cuda, problem); });
    with_shape<2>(args, [&](auto shape) { launch_key_gradients<decltype(shape)>(cuda, problem); });
}
