/* The kernels that give the CPU's bits. This file is compiled without fused multiply-adds. */
#include "trainer/device/cuda/kernels.cuh"
#include "trainer/device/cuda/nccl.h"
#include "trainer/device/dynamic_map.h"
#include "trainer/device/exact.h"

static __global__ void copy(const CopyArgs args)
{
    int64_t column = thread_number() * PACK;

    if (column >= args.from.columns)
        return;

    int length = pack_length(args.from, column);
    /* Words that are no numbers travel this way too, and rounding would change those that look like a NaN. */
    if (args.from.type == args.to.type && args.to.type != TYPE_F32 && !args.to.accumulate)
        store_pairs((uint16_t *)args.to.data + column, length, load_pairs((uint16_t *)args.from.data + column, length));
    else
        store_pack(args.to, 0, column, load_pack(args.from, 0, column));
}

void cuda_copy(Device *device, const CopyArgs *args)
{
    launch_threads(device, copy, divide_up(args->from.columns, PACK), *args);
}

DEVICE Pack load_codes(const int8_t *from, int length)
{
    Pack pack;

    if (length == PACK && (uintptr_t)from % sizeof(uint64_t) == 0) {
        uint64_t codes = *reinterpret_cast<const uint64_t *>(from);

        FOR_PACK (i)
            pack.at[i] = (int8_t)(codes >> 8 * i);
        return pack;
    }
    FOR_PACK (i)
        pack.at[i] = i < length ? from[i] : 0;
    return pack;
}

/* A pack that starts at a multiple of its length lies in one block, and its codes in one word. */
DEVICE Pack load_nf4(const Quantized &q, uint64_t first, int length)
{
    const float *levels = q.tables->levels;
    Pack pack;

    if (first % PACK == 0) {
        uint32_t codes = reinterpret_cast<const uint32_t *>(q.codes)[first / PACK];

        FOR_PACK (i)
            pack.at[i] = levels[(codes >> 4 * (i ^ 1)) % NF4_LEVELS];
        return pack * nf4_absmax(&q, first / NF4_BLOCK);
    }
    FOR_PACK (i) {
        uint64_t at = first + (i < length ? i : 0);

        pack.at[i] = levels[(q.codes[at / 2] >> (at % 2 ? 0 : 4)) % NF4_LEVELS] * nf4_absmax(&q, at / NF4_BLOCK);
    }
    return pack;
}

DEVICE Pack load_int8(const Quantized &q, int64_t row, int64_t column, int length)
{
    Pack codes = load_codes(reinterpret_cast<const int8_t *>(q.codes) + quantized_index(&q, row, column), length);

    return q.by_column ? codes * load_floats(q.scales + q.first_column + column, length)
                       : codes * q.scales[q.first_row + row];
}

/* A block has one row. */
template <bool in_nf4> static __global__ void dequantize(const DequantizeArgs args)
{
    const Quantized from = args.from;
    int64_t row = blockIdx.x;

    FOR_OWN_PACKS (column, args.to.columns) {
        int length = pack_length(args.to, column);

        replace_pack(args.to, row, column,
                     in_nf4 ? load_nf4(from, quantized_index(&from, row, column), length)
                            : load_int8(from, row, column, length));
    }
}

void cuda_dequantize(Device *device, const DequantizeArgs *args)
{
    launch((Cuda *)device, is_nf4(args->from.format) ? dequantize<true> : dequantize<false>, args->to.rows,
           threads_for_row(args->to.columns, BLOCK), 0, *args);
}

static __global__ void fill_normal(const FillNormalArgs args)
{
    int64_t i = thread_number(), place = args.first + i;

    if (i < args.count)
        args.values[i] =
            args.mean + args.deviation * random_normal(random_derive(args.key, place / NORMAL_RUN), place % NORMAL_RUN);
}

void cuda_fill_normal(Device *device, const FillNormalArgs *args)
{
    launch_threads(device, fill_normal, args->count, *args);
}

/* Arrays that share a launch, each with a run of its blocks. They travel as its argument, which holds 4 KB. */
template <typename Array, int CAPACITY> struct Bundle {
    Array arrays[CAPACITY];
    unsigned first_blocks[CAPACITY + 1];
    int count;

    unsigned blocks() const
    {
        return first_blocks[count];
    }

    /* Takes as many as fit. */
    template <typename CountBlocks> Bundle(const Array *list, int length, CountBlocks count_blocks) : first_blocks{}
    {
        for (count = 0; count < MIN(length, CAPACITY); count++) {
            arrays[count] = list[count];
            first_blocks[count + 1] = blocks() + count_blocks(list[count].count);
        }
    }

    struct Share {
        Array array;
        int64_t block; /* among the array's */
    };

    __device__ Share of_this_block() const
    {
        int low = 0;

        for (int high = count; high - low > 1;) {
            int middle = (low + high) / 2;

            if (first_blocks[middle] <= blockIdx.x)
                low = middle;
            else
                high = middle;
        }
        return {arrays[low], blockIdx.x - first_blocks[low]};
    }
};

using SumBundle = Bundle<Floats, 192>;
using AdamwBundle = Bundle<AdamwArgs, 26>;

static_assert(sizeof(AdamwBundle) <= 4096, "a launch takes no larger arguments");
static_assert(SUM_LANES == WARP, "a warp sums a slice");

/* The square is exact, so fusing changes no bit. Most GPUs are slow at doubles. */
DEVICE double add_square(double sum, float value)
{
    return fma((double)value, (double)value, sum);
}

/* Adds each lane's value in turn. Zeros change nothing. */
DEVICE double add_lanes(double sum, double own)
{
#pragma unroll
    for (int lane = 0; lane < WARP; lane++)
        sum += __shfl_sync(WHOLE_WARP, own, lane);
    return sum;
}

/* The order of the sum leaves work for one warp only. So the whole block fetches for it, a tile ahead. */
static __global__ void sum_slices(const __grid_constant__ SumBundle bundle, double *sums)
{
    auto [array, block] = bundle.of_this_block();
    int64_t slice = sum_slice_length(array.count), first = block * slice, length = MIN(slice, array.count - first);
    int64_t in_rounds = length / WARP * WARP, tile_length = blockDim.x * PACK, own = threadIdx.x * PACK;
    const float *values = array.values + first;
    float *tile = shared_memory<float>();
    Pack next = load_floats(values + own, own < in_rounds ? PACK : 0);
    double lane_sum = 0, sum = 0;

    for (int64_t at = 0; at < in_rounds; at += tile_length) {
        int count = (int)MIN(tile_length, in_rounds - at);

        store_floats(tile + own, PACK, next);
        __syncthreads();
        next = load_floats(values + at + tile_length + own, at + tile_length + own < in_rounds ? PACK : 0);
        if (threadIdx.x < WARP)
#pragma unroll 16
            for (int i = 0; i < count; i += WARP)
                lane_sum = add_square(lane_sum, tile[i + threadIdx.x]);
        __syncthreads();
    }
    if (threadIdx.x >= WARP)
        return;
    if (in_rounds < length)
        sum = add_lanes(0, in_rounds + threadIdx.x < length ? add_square(0, values[in_rounds + threadIdx.x]) : 0);
    sum = add_lanes(sum, lane_sum);
    if (threadIdx.x == 0)
        sums[blockIdx.x] = sum;
}

/* By one warp, which fetches a round ahead. Only the first lane's sum counts. */
static __global__ void add_slices(const double *sums, unsigned count, double *total)
{
    double sum = threadIdx.x == 0 ? *total : 0, next = threadIdx.x < count ? sums[threadIdx.x] : 0;

    for (unsigned end = WARP; end < count + WARP; end += WARP) {
        double own = next;

        next = end + threadIdx.x < count ? sums[end + threadIdx.x] : 0;
        sum = add_lanes(sum, own);
    }
    if (threadIdx.x == 0)
        *total = sum;
}

void cuda_sum_squares(Device *device, const Floats *arrays, int count, double *sum)
{
    Cuda *cuda = (Cuda *)device;
    int64_t longest = 0;

    for (int i = 0; i < count; i++)
        longest = MAX(longest, arrays[i].count);

    int threads = threads_for_row(sum_slice_length(longest), BLOCK);
    for (int done = 0; done < count;) {
        SumBundle bundle(arrays + done, count - done, [](int64_t n) { return divide_up(n, sum_slice_length(n)); });
        auto *sums = (double *)cuda_scratch(cuda, bundle.blocks() * sizeof(double));

        launch(cuda, sum_slices, bundle.blocks(), threads, threads * sizeof(Pack), bundle, sums);
        launch(cuda, add_slices, 1, WARP, 0, sums, bundle.blocks(), sum);
        done += bundle.count;
    }
}

static_assert(MOMENT_BLOCK == WARP * PACK, "a warp updates a block of the moments");
static_assert(DYNAMIC_CODES == BLOCK, "each thread computes one value of each map");

/* Past the array's end it has zeros, which leave the block's absmax as it is. */
DEVICE Pack load_moment(const BlockMoment &moment, int64_t at, int length, const float *table)
{
    const uint8_t *from = moment.codes + at;
    float absmax = moment.absmax[at / MOMENT_BLOCK];
    uint64_t codes = 0;
    Pack pack;

    if (length == PACK && (uintptr_t)from % sizeof codes == 0)
        codes = *reinterpret_cast<const uint64_t *>(from);
    else
        FOR_PACK (i)
            codes |= i < length ? (uint64_t)from[i] << 8 * i : 0;
    FOR_PACK (i)
        pack.at[i] = i < length ? table[(uint8_t)(codes >> 8 * i)] * absmax : 0;
    return pack;
}

/* The whole warp calls it. */
DEVICE void store_moment(const BlockMoment &moment, int64_t at, int length, bool is_signed, const Pack &pack)
{
    uint8_t *to = moment.codes + at;
    float absmax = 0;
    uint64_t codes = 0;

    FOR_PACK (i)
        absmax = fmaxf(absmax, fabsf(pack.at[i]));
    absmax = warp_max(absmax);
    /* Every lane has read the old one by then. */
    __syncwarp();
    if (threadIdx.x % WARP == 0)
        moment.absmax[at / MOMENT_BLOCK] = absmax;

    float scale = inverse_of_absmax(absmax);
    FOR_PACK (i)
        codes |= (uint64_t)dynamic_code(pack.at[i] * scale, is_signed) << 8 * i;
    if (length == PACK && (uintptr_t)to % sizeof codes == 0)
        *reinterpret_cast<uint64_t *>(to) = codes;
    else
        FOR_PACK (i)
            if (i < length)
                to[i] = (uint8_t)(codes >> 8 * i);
}

static __global__ void adamw(const __grid_constant__ AdamwBundle bundle)
{
    auto [args, block] = bundle.of_this_block();
    int64_t at = (block * BLOCK + threadIdx.x) * PACK;
    float *tables = shared_memory<float>(); /* the unsigned map, then the signed */

    if (!args.exp_avg) {
        tables[threadIdx.x] = dynamic_value((int)threadIdx.x, false);
        tables[DYNAMIC_CODES + threadIdx.x] = dynamic_value((int)threadIdx.x, true);
        __syncthreads();
    }
    if (at / MOMENT_BLOCK * MOMENT_BLOCK >= args.count)
        return;

    int length = (int)CLAMP(args.count - at, 0, PACK);
    Pack weights = load_floats(args.weights + at, length), gradients = load_floats(args.gradients + at, length);
    Pack exp_avg, exp_avg_sq;
    if (args.exp_avg) {
        exp_avg = load_floats(args.exp_avg + at, length);
        exp_avg_sq = load_floats(args.exp_avg_sq + at, length);
    } else {
        exp_avg = load_moment(args.avg_8bit, at, length, tables + DYNAMIC_CODES);
        exp_avg_sq = load_moment(args.avg_sq_8bit, at, length, tables);
    }
    FOR_PACK (i)
        adamw_element(&args, gradients.at[i], &weights.at[i], &exp_avg.at[i], &exp_avg_sq.at[i]);
    store_floats(args.weights + at, length, weights);
    if (args.rounded.data && length > 0)
        store_pack(args.rounded, 0, at, weights);
    if (args.exp_avg) {
        store_floats(args.exp_avg + at, length, exp_avg);
        store_floats(args.exp_avg_sq + at, length, exp_avg_sq);
    } else {
        store_moment(args.avg_8bit, at, length, true, exp_avg);
        store_moment(args.avg_sq_8bit, at, length, false, exp_avg_sq);
    }
}

void cuda_adamw(Device *device, const AdamwArgs *updates, int count)
{
    for (int done = 0; done < count;) {
        AdamwBundle bundle(updates + done, count - done, [](int64_t n) { return divide_up(n, BLOCK * PACK); });

        launch((Cuda *)device, adamw, bundle.blocks(), BLOCK, 2 * DYNAMIC_CODES * sizeof(float), bundle);
        done += bundle.count;
    }
}

DEVICE Pack load_term(const Terms &terms, int rank, int64_t at, int length)
{
    return load_floats((rank == terms.rank ? terms.sums : terms.others + rank * terms.pitch) + at, length);
}

static __global__ void add_terms(const Terms terms)
{
    int64_t at = thread_number() * PACK;

    if (at >= terms.count)
        return;

    int length = (int)MIN(PACK, terms.count - at);
    Pack sum = load_term(terms, 0, at, length);
    for (int rank = 1; rank < terms.world_size; rank++)
        sum = sum + load_term(terms, rank, at, length);
    store_floats(terms.sums + at, length, sum);
}

cudaError_t cuda_add_terms(cudaStream_t stream, const Terms *terms)
{
    cudaLaunchConfig_t config = {(unsigned)divide_up(terms->count, BLOCK * PACK), BLOCK, 0, stream};

    return terms->count > 0 ? cudaLaunchKernelEx(&config, add_terms, *terms) : cudaSuccess;
}
