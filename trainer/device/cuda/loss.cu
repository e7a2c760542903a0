/* The loss of a chunk of logits, which it reads twice and replaces by their gradient. */
#include <float.h>

#include "trainer/device/cuda/kernels.cuh"
#include "trainer/device/value_loss.h"

#define LOSS_BLOCK 512

/* Of the logits that a thread has seen. */
struct Seen {
    float largest = -FLT_MAX;
    float sum = 0; /* of exp(logit - largest) */
    float largest_before_target = -INFINITY;
};

DEVICE void look_at(Seen &seen, Pack logits, int length, int before_target)
{
    float largest = seen.largest;

    FOR_PACK (i) {
        logits.at[i] = i < length ? logits.at[i] : -INFINITY;
        largest = fmaxf(largest, logits.at[i]);
        if (i < before_target)
            seen.largest_before_target = fmaxf(seen.largest_before_target, logits.at[i]);
    }
    seen.sum *= scalar_exp(seen.largest - largest);
    seen.largest = largest;
    FOR_PACK (i)
        seen.sum += scalar_exp(logits.at[i] - largest);
}

/* A block takes a row. */
static __global__ void __launch_bounds__(LOSS_BLOCK) score_rows(const CrossEntropyArgs args)
{
    const Matrix &logits = args.logits;
    int64_t row = blockIdx.x;
    int32_t target = args.targets[row];
    Seen seen;

    if (target == NO_TARGET) {
        if (threadIdx.x == 0)
            args.row_scores[row] = {};
        if (args.gradient_scale)
            FOR_OWN_PACKS (column, logits.columns)
                replace_pack(logits, row, column, Pack{});
        return;
    }

    float chosen = load_element(logits, row, target);
    FOR_OWN_PACKS (column, logits.columns)
        look_at(seen, load_pack(logits, row, column), pack_length(logits, column), target - (int)column);

    float largest = block_reduce(seen.largest, Larger());
    float sum = block_reduce(seen.sum * scalar_exp(seen.largest - largest), Plus());
    /* Of equal logits the first is the prediction. */
    bool correct = block_reduce(seen.largest_before_target, Larger()) < largest && chosen == largest;
    if (threadIdx.x == 0)
        args.row_scores[row] = {log((double)sum) + ((double)largest - chosen), (double)correct};
    if (!args.gradient_scale)
        return;

    float scale = args.gradient_scale / sum;
    FOR_OWN_PACKS (column, logits.columns) {
        Pack p = load_pack(logits, row, column);

        FOR_PACK (i)
            p.at[i] = scalar_exp(p.at[i] - largest) * scale - (i == target - (int)column ? args.gradient_scale : 0);
        replace_pack(logits, row, column, p);
    }
}

/* A warp takes a row. */
static __global__ void score_values(const ValueLossArgs args)
{
    const Matrix &logits = args.rows.logits;
    int64_t row = blockIdx.x;
    bool has_target = args.rows.targets[row] != NO_TARGET;
    double loss = 0, mistakes = 0;

    for (int64_t i = threadIdx.x; i < logits.columns; i += WARP) {
        LossTerm term = {};

        if (has_target)
            term = value_loss_term(args.loss, load_element(logits, row, i), args.values[row * logits.columns + i]);
        loss += term.loss;
        mistakes += !term.is_correct;
        if (args.rows.gradient_scale)
            store_element(logits, row, i, term.slope * (args.rows.gradient_scale / (float)logits.columns));
    }
    loss = warp_sum(loss);
    mistakes = warp_sum(mistakes);
    if (threadIdx.x == 0)
        args.rows.row_scores[row] = {loss / (double)logits.columns, (double)(mistakes == 0)};
}

/* A thread takes a pair. */
static __global__ void score_reward_pairs(const CrossEntropyArgs args)
{
    const Matrix &logits = args.logits;
    int64_t row = 2 * thread_number();
    LossTerm term = {};

    if (row >= logits.rows)
        return;
    if (args.targets[row] != NO_TARGET)
        term = value_loss_term(LOSS_PAIRWISE, load_element(logits, row, 0) - load_element(logits, row + 1, 0), 1);
    args.row_scores[row / 2] = {term.loss, (double)term.is_correct};
    if (args.gradient_scale) {
        store_element(logits, row, 0, term.slope * args.gradient_scale);
        store_element(logits, row + 1, 0, -term.slope * args.gradient_scale);
    }
}

static __global__ void add_scores(const Score *scores, int64_t count, Score *total)
{
    double loss = 0, correct = 0;

    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
        loss += scores[i].loss;
        correct += scores[i].correct;
    }
    loss = block_reduce(loss, Plus());
    correct = block_reduce(correct, Plus());
    if (threadIdx.x == 0) {
        total->loss += loss;
        total->correct += correct;
    }
}

void cuda_value_loss(Device *device, const ValueLossArgs *args)
{
    Cuda *cuda = (Cuda *)device;
    int64_t scores = args->rows.logits.rows / (args->loss == LOSS_PAIRWISE ? 2 : 1);

    if (args->loss == LOSS_PAIRWISE)
        launch_threads(device, score_reward_pairs, scores, args->rows);
    else
        launch(cuda, score_values, scores, WARP, 0, *args);
    launch(cuda, add_scores, 1, BLOCK, REDUCTION_BYTES, args->rows.row_scores, scores, args->rows.total);
}

void cuda_cross_entropy(Device *device, const CrossEntropyArgs *args)
{
    Cuda *cuda = (Cuda *)device;
    const Matrix &logits = args->logits;

    launch(cuda, score_rows, logits.rows, threads_for_row(logits.columns, LOSS_BLOCK), REDUCTION_BYTES, *args);
    launch(cuda, add_scores, 1, BLOCK, REDUCTION_BYTES, args->row_scores, logits.rows, args->total);
}
