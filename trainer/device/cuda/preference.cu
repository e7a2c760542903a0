/* DPO's loss, from the cross-entropies of a batch's answers. */
#include "trainer/device/cuda/kernels.cuh"
#include "trainer/device/preference.h"

DEVICE float log_probability(const PreferenceArgs &args, int64_t answer, int lane)
{
    double sum = 0;

    for (int32_t token = args.starts[answer] + lane; token < args.starts[answer + 1]; token += WARP)
        sum -= args.token_scores[token].loss;
    sum = warp_sum(sum);
    if (args.logps && lane == 0)
        args.logps[answer] = (float)sum;
    return (float)sum;
}

/* It is one block, in which a warp takes a pair at a time. All its lanes get the same terms, and the first counts. */
static __global__ void __launch_bounds__(BLOCK) score_pairs(const PreferenceArgs args)
{
    int lane = (int)(threadIdx.x % WARP);
    double loss = 0;
    PreferenceScore score = {};

    for (int64_t pair = threadIdx.x / WARP; pair < args.pairs; pair += BLOCK / WARP) {
        const int32_t *starts = args.starts + 2 * pair;
        float chosen = log_probability(args, 2 * pair, lane), rejected = log_probability(args, 2 * pair + 1, lane);
        PairTerms terms = pair_terms(&args, pair, chosen, rejected);

        for (int32_t token = starts[0] + lane; token < starts[2]; token += WARP)
            args.factors[token] = token < starts[1] ? terms.chosen_factor : terms.rejected_factor;
        if (lane == 0) {
            loss += terms.loss;
            preference_score_add(&score, &terms.score);
        }
    }
    loss = block_reduce(loss, Plus());
#pragma unroll
    for (double &sum : score.of)
        sum = block_reduce(sum, Plus());
    if (threadIdx.x == 0) {
        args.total->loss += loss;
        preference_score_add(args.score, &score);
    }
}

void cuda_preference(Device *device, const PreferenceArgs *args)
{
    launch((Cuda *)device, score_pairs, 1, BLOCK, REDUCTION_BYTES, *args);
}

static __global__ void scale_rows(const ScaleRowsArgs args)
{
    auto [row, column] = own_pack(args.m.columns);

    if (row < args.m.rows)
        replace_pack(args.m, row, column, load_pack(args.m, row, column) * args.factors[row]);
}

void cuda_scale_rows(Device *device, const ScaleRowsArgs *args)
{
    launch_threads(device, scale_rows, packs_in(args->m), *args);
}
