/* Norms, and the sums down columns that the gradients of weights and biases are. */
#include "trainer/device/cuda/kernels.cuh"

/*
 * To sum down columns, a block takes a strip of them, and every so many bands of rows: a slice. A thread's x is its
 * pack in the strip, and its y its row in the band.
 */
struct Cut {
    dim3 grid, block;
};

/* Up to this, one slice in narrow strips is quicker than a second launch to add up several. */
#define FEW_ROWS 2048
#define MAX_SLICES 64
/* That fills any GPU, and bounds the slices' sums. */
#define ENOUGH_BLOCKS 4096

static Cut cut_up(const Matrix &x)
{
    dim3 block =
        x.rows <= FEW_ROWS ? dim3(2, CLAMP(round_up(x.rows / 4, WARP / 2), WARP / 2, 256)) : dim3(8, BLOCK / 8);
    int64_t strips = divide_up(x.columns, block.x * PACK);
    int64_t slices = x.rows <= FEW_ROWS ? 1 : MIN(x.rows / (4 * block.y), ENOUGH_BLOCKS / MAX(strips, 1));

    return {dim3(strips, CLAMP(slices, 1, MAX_SLICES)), block};
}

template <typename Kernel, typename... Arguments>
static void launch_cut(Cuda *cuda, Kernel kernel, Cut cut, const Arguments &...arguments)
{
    launch(cuda, kernel, cut.grid, cut.block, cut.block.x * cut.block.y * sizeof(Pack), arguments...);
}

/* The first of this thread's packs. The others lie below it, `rows_between_packs` apart. */
DEVICE Place top_pack()
{
    return {blockIdx.y * blockDim.y + threadIdx.y, thread_number() * PACK};
}

DEVICE int rows_between_packs()
{
    return (int)(gridDim.y * blockDim.y);
}

/* Adds up the block's threads into the slice's row of `sums`. */
DEVICE void store_slice(const Matrix &sums, const Pack &own)
{
    float *band = shared_memory<float>(), sum = 0;
    unsigned strip = blockDim.x * PACK, thread = threadIdx.y * blockDim.x + threadIdx.x;
    int64_t column = blockIdx.x * strip + thread;

    store_floats(band + thread * PACK, PACK, own);
    __syncthreads();
    if (thread < strip && column < sums.columns) {
#pragma unroll 16
        for (unsigned row = 0; row < blockDim.y; row++)
            sum += band[row * strip + thread];
        store_element(sums, blockIdx.y, column, sum);
    }
    __syncthreads();
}

static __global__ void sum_columns(const Matrix x, const Matrix sums)
{
    auto [row, column] = top_pack();
    Pack sum = {};

    for (; row < x.rows && column < x.columns; row += rows_between_packs())
        sum = sum + load_pack(x, row, column);
    store_slice(sums, sum);
}

/* Where the slices' sums go: a lone slice's to the destination itself, others to one of two halves of the scratch. */
static Matrix slice_sums(Cuda *cuda, const Matrix &destination, Cut cut, int half)
{
    int64_t slices = cut.grid.y;

    if (slices == 1 || !destination.data)
        return destination;

    void *scratch = cuda_scratch(cuda, 2 * slices * destination.columns * sizeof(float));
    return matrix_rows(matrix_dense(scratch, TYPE_F32, 2 * slices, destination.columns), half * slices, slices);
}

static void finish_sums(Cuda *cuda, const Matrix &slices, const Matrix &destination)
{
    static_assert(MAX_SLICES <= FEW_ROWS);
    if (slices.data != destination.data)
        launch_cut(cuda, sum_columns, cut_up(slices), slices, destination);
}

void cuda_column_sums(Device *device, const ColumnSumsArgs *args)
{
    Cuda *cuda = (Cuda *)device;
    Cut cut = cut_up(args->x);
    Matrix slices = slice_sums(cuda, args->sums, cut, 0);

    launch_cut(cuda, sum_columns, cut, args->x, slices);
    finish_sums(cuda, slices, args->sums);
}

DEVICE float sum_of(const Pack &pack)
{
    float sum = 0;

    FOR_PACK (i)
        sum += pack.at[i];
    return sum;
}

/* Zero past the row's end too. */
DEVICE Pack load_centred(const Matrix &x, int64_t row, int64_t column, float mean)
{
    Pack pack = load_pack(x, row, column);

    FOR_PACK (i)
        pack.at[i] = i < pack_length(x, column) ? pack.at[i] - mean : 0;
    return pack;
}

DEVICE Pack load_weights(const NormArgs &args, int64_t column)
{
    Pack weights = load_floats(args.weight + column, pack_length(args.x, column));

    FOR_PACK (i)
        weights.at[i] += args.weight_offset;
    return weights;
}

/* A block takes a row, which is in the first-level cache after the first pass. */
static __global__ void normalize(const NormArgs args)
{
    int64_t row = blockIdx.x, width = args.x.columns;
    float sum = 0, squares = 0;

    if (args.subtracts_mean) {
        FOR_OWN_PACKS (column, width)
            sum += sum_of(load_pack(args.x, row, column));
        sum = block_reduce(sum, Plus());
    }

    float mean = sum / (float)width;
    FOR_OWN_PACKS (column, width) {
        Pack centred = load_centred(args.x, row, column, mean);

        squares += sum_of(centred * centred);
    }

    float inverse_deviation = 1 / sqrtf(block_reduce(squares, Plus()) / (float)width + args.epsilon);
    FOR_OWN_PACKS (column, width) {
        Pack y = load_centred(args.x, row, column, mean) * inverse_deviation * load_weights(args, column);

        store_pack(args.y, row, column,
                   args.bias ? y + load_floats(args.bias + column, pack_length(args.x, column)) : y);
    }
    if (threadIdx.x == 0) {
        args.moments[2 * row] = mean;
        args.moments[2 * row + 1] = inverse_deviation;
    }
}

void cuda_layer_norm(Device *device, const NormArgs *args)
{
    launch((Cuda *)device, normalize, args->x.rows, threads_for_row(args->x.columns, BLOCK), REDUCTION_BYTES, *args);
}

DEVICE Pack load_normal(const NormArgs &args, int64_t row, int64_t column)
{
    return load_centred(args.x, row, column, args.moments[2 * row]) * args.moments[2 * row + 1];
}

DEVICE Pack load_normal_gradient(const NormArgs &args, int64_t row, int64_t column)
{
    return load_pack(args.dy, row, column) * load_weights(args, column);
}

static __global__ void input_gradient(const NormArgs args)
{
    int64_t row = blockIdx.x, width = args.x.columns;
    float sum = 0, along_normal = 0;

    FOR_OWN_PACKS (column, width) {
        Pack d = load_normal_gradient(args, row, column);

        sum += sum_of(d);
        along_normal += sum_of(d * load_normal(args, row, column));
    }

    float through_mean = args.subtracts_mean ? block_reduce(sum, Plus()) / (float)width : 0;
    float through_deviation = block_reduce(along_normal, Plus()) / (float)width;
    FOR_OWN_PACKS (column, width) {
        Pack d = load_normal_gradient(args, row, column), normal = load_normal(args, row, column);

        FOR_PACK (i)
            d.at[i] -= through_mean + normal.at[i] * through_deviation;
        store_pack(args.dx, row, column, d * args.moments[2 * row + 1]);
    }
}

static __global__ void weight_gradients(const NormArgs args, const Matrix weight_sums, const Matrix bias_sums)
{
    auto [row, column] = top_pack();
    Pack dweight = {}, dbias = {};

    for (; row < args.x.rows && column < args.x.columns; row += rows_between_packs()) {
        Pack dy = load_pack(args.dy, row, column);

        dweight = dweight + dy * load_normal(args, row, column);
        dbias = dbias + dy;
    }
    if (weight_sums.data)
        store_slice(weight_sums, dweight);
    if (bias_sums.data)
        store_slice(bias_sums, dbias);
}

void cuda_layer_norm_backward(Device *device, const NormArgs *args)
{
    Cuda *cuda = (Cuda *)device;
    Cut cut = cut_up(args->x);
    Matrix weight_sums = slice_sums(cuda, args->dweight, cut, 0), bias_sums = slice_sums(cuda, args->dbias, cut, 1);

    if (args->dweight.data || args->dbias.data)
        launch_cut(cuda, weight_gradients, cut, *args, weight_sums, bias_sums);
    finish_sums(cuda, weight_sums, args->dweight);
    finish_sums(cuda, bias_sums, args->dbias);
    launch(cuda, input_gradient, args->x.rows, threads_for_row(args->x.columns, BLOCK), REDUCTION_BYTES, *args);
}
