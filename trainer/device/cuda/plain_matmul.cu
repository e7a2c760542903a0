/* Matmuls without cuBLASLt: the thin ends of those with an odd side, and layouts for which it has no algorithm. */
#include "trainer/device/cuda/kernels.cuh"

#define SIDE 16

struct Squares {
    float a[SIDE][SIDE], b[SIDE][SIDE];
};

DEVICE float element_or_zero(const Matrix &m, bool transposed, int64_t i, int64_t j)
{
    int64_t row = transposed ? j : i, column = transposed ? i : j;

    return row < m.rows && column < m.columns ? load_element(m, row, column) : 0;
}

DEVICE void store_sum(const MatmulArgs &args, int64_t row, int64_t column, float sum)
{
    store_element(args.c, row, column, args.bias ? sum + args.bias[column] : sum);
}

/* A block takes a square of c, and a thread an element. */
static __global__ void multiply_squares(const MatmulArgs args)
{
    Squares &squares = *shared_memory<Squares>();
    int64_t across = divide_up(args.c.columns, SIDE), depth = matmul_depth(&args);
    unsigned i = threadIdx.y, j = threadIdx.x;
    int64_t row = blockIdx.x / across * SIDE + i, column = blockIdx.x % across * SIDE + j;
    float sum = 0;

    for (int64_t first = 0; first < depth; first += SIDE) {
        squares.a[i][j] = element_or_zero(args.a, args.a_transposed, row, first + j);
        squares.b[i][j] = element_or_zero(args.b, args.b_transposed, first + i, column);
        __syncthreads();
        for (int k = 0; k < SIDE; k++)
            sum += squares.a[i][k] * squares.b[k][j];
        __syncthreads();
    }
    if (row < args.c.rows && column < args.c.columns)
        store_sum(args, row, column, sum);
}

/* A warp takes an element, since a few rows or columns make too few squares to fill the GPU. */
static __global__ void multiply_thin(const MatmulArgs args)
{
    int64_t element = thread_number() / WARP, row = element / args.c.columns, column = element % args.c.columns;
    float sum = 0;

    if (row >= args.c.rows)
        return;
#pragma unroll 4
    for (int64_t k = threadIdx.x % WARP; k < matmul_depth(&args); k += WARP)
        sum +=
            element_or_zero(args.a, args.a_transposed, row, k) * element_or_zero(args.b, args.b_transposed, k, column);
    sum = warp_sum(sum);
    if (threadIdx.x % WARP == 0)
        store_sum(args, row, column, sum);
}

void cuda_plain_matmul(Device *device, const MatmulArgs *args)
{
    const Matrix &c = args->c;

    if (MIN(c.rows, c.columns) < PACK && matmul_depth(args) >= WARP)
        launch_threads(device, multiply_thin, c.rows * c.columns * WARP, *args);
    else
        launch((Cuda *)device, multiply_squares, divide_up(c.rows, SIDE) * divide_up(c.columns, SIDE), dim3(SIDE, SIDE),
               sizeof(Squares), *args);
}
