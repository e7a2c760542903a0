/* The forward pass of attention. The softmax is online: what has been summed shrinks whenever a larger score appears.
 */
#include <float.h>

#include "trainer/device/cuda/attention.cuh"

namespace
{

/* Of a lane's two queries. */
struct Softmax {
    float top[2] = {-FLT_MAX, -FLT_MAX}; /* the largest exponent so far */
    float sum[2] = {};                   /* of this lane's terms, each over 2^top */
};

/* Turns scores into terms. `top` starts finite, since a window may hide the whole of a query's first tiles. */
template <int TILE, int COLUMNS>
DEVICE void take_in(Softmax &softmax, Fragment<TILE> &scores, float exponent_scale, Fragment<COLUMNS> &result)
{
    float largest[2] = {-INFINITY, -INFINITY}, shrinkage[2];

    scores.each([&](int half, int, float &score) { largest[half] = fmaxf(largest[half], score); });
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float top = fmaxf(softmax.top[half], quad_max(largest[half]) * exponent_scale);

        shrinkage[half] = fast_exp2(softmax.top[half] - top);
        softmax.top[half] = top;
        softmax.sum[half] *= shrinkage[half];
    }
    result.each([&](int half, int, float &value) { value *= shrinkage[half]; });
    scores.each([&](int half, int, float &score) {
        score = fast_exp2(fmaf(score, exponent_scale, -softmax.top[half]));
        softmax.sum[half] += score;
    });
}

template <typename S> DEVICE RandomKey dropout_key_of(const Block<S> &b, int query)
{
    Dropout of_row = dropout_within(b.p.args.dropout, b.p.query_rows.first + b.row);

    return dropout_within(dropout_within(of_row, query), b.head).key;
}

template <typename S>
__global__ __launch_bounds__(MAX_THREADS_OF_BLOCK,
                             S::IS_WIDE ? 2
                                        : 3 + (COPIES_ASYNC && S::IS_NARROW)) void attention_forward(const Problem p)
{
    const AttentionArgs &args = p.args;
    const Block<S> b(p, false);

    if (b.is_padding())
        b.clear_padding(args.y, p.query_rows);
    if (b.count <= 0)
        return;

    auto q = b.first_tile();
    int own = b.first_of_warp();
    RandomKey dropout_keys[2] = {dropout_key_of(b, own + fragment_row(0)), dropout_key_of(b, own + fragment_row(1))};
    Fragment<S::COLUMNS> y = {};
    Softmax softmax;

    q.fetch(b.queries_of(args.q, b.head, b.first), p.is_aligned);
    b.sweep_keys(q.next(S::TILE), [&](int key, auto k, auto v) {
        Fragment<S::TILE> scores = {};

        add_dot_products(scores, q.of_warp(), k);
        b.template bias_and_mask<false>(scores, b.head, key);
        take_in(softmax, scores, b.exponent_scale(), y);
        if (args.dropout.threshold)
            scores.each([&](int half, int column, float &term) {
                term *= b.dropout_factor_at(dropout_keys[half], key + column);
            });
        add_weighted_rows(y, scores, v.from_column(b.first_column));
    });
    await_tiles();

    float inverse_sums[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int query = own + fragment_row(half);
        float sum = quad_sum(softmax.sum[half]);

        inverse_sums[half] = 1 / sum;
        if (args.stats && b.first_column == 0 && lane_number() % 4 == 0 && query < b.queries)
            b.stats_of(b.head, query) = {softmax.top[half] + log2f(sum), 0, dropout_keys[half]};
    }
    y.each([&](int half, int, float &value) { value *= inverse_sums[half]; });
    store_fragment(b.slice_of(b.queries_of(args.y, b.head, b.first)), y);
}

template <typename S> void launch_forward(Cuda *cuda, const AttentionArgs *args)
{
    Problem problem = attention_problem(args);
    Launch plan = attention_plan(cuda, &problem, {S::COLUMNS, S::TILE, 1}, args->query_rows, args->shape.heads);

    if (plan.threads && attention_prepare_bias(cuda, &problem))
        launch(cuda, attention_forward<S>, plan.grid, plan.threads, plan.shared_bytes, problem);
}

} // namespace

void cuda_attention(Device *device, const AttentionArgs *args)
{
    with_shape<1>(args, [&](auto shape) { launch_forward<decltype(shape)>((Cuda *)device, args); });
}
