/* Mean pooling: one vector for each row of tokens. */
#include "trainer/device/cuda/kernels.cuh"

/* A warp takes a pack of one mean. Its lanes share the row's tokens, because rows are long and few. */
static __global__ void mean_pool(const PoolArgs args, const Rows rows)
{
    int64_t packs_in_row = divide_up(args.means.columns, PACK), warp = thread_number() / WARP;
    int row = (int)(warp / packs_in_row), lane = (int)(threadIdx.x % WARP);
    int64_t column = warp % packs_in_row * PACK;
    Pack sum = {};

    if (row >= args.means.rows)
        return;

    int length = row < rows.count ? row_length(&rows, row) : 0;
    for (int token = lane; token < length; token += WARP)
        sum = sum + load_pack(args.tokens, rows.starts[row] + token, column);
    FOR_PACK (i)
        sum.at[i] = warp_sum(sum.at[i]) / (float)MAX(length, 1);
    if (lane == 0)
        store_pack(args.means, row, column, sum);
}

void cuda_mean_pool(Device *device, const PoolArgs *args)
{
    launch_threads(device, mean_pool, packs_in(args->means) * WARP, *args, *args->rows);
}

static __global__ void mean_pool_backward(const PoolArgs args, const Rows rows)
{
    auto [token, column] = own_pack(args.tokens.columns);

    if (token >= args.tokens.rows)
        return;

    int row = rows.row_of[token];
    float share = token < rows.starts[rows.count] ? 1 / (float)row_length(&rows, row) : 0;

    store_pack(args.tokens, token, column, load_pack(args.means, row, column) * share);
}

void cuda_mean_pool_backward(Device *device, const PoolArgs *args)
{
    launch_threads(device, mean_pool_backward, packs_in(args->tokens), *args, *args->rows);
}
