/* Matrix products. oneDNN does them; where it has no quick bf16, the operands are widened to fp32 a tile at a time. */
#include "trainer/device/cpu/kernels/kernels.h"

#define TILE 3072

/* Rows [row, row + rows) and columns [column, column + columns) of the matrix that `m` stands for. */
static Matrix tile_of(Matrix m, bool transposed, int64_t row, int64_t rows, int64_t column, int64_t columns)
{
    return transposed ? matrix_columns(matrix_rows(m, column, columns), row, rows)
                      : matrix_columns(matrix_rows(m, row, rows), column, columns);
}

static Matrix widened(Device *device, Matrix m, float *buffer)
{
    Matrix wide = matrix_dense(buffer, TYPE_F32, m.rows, m.columns);

    FOR_ISA(add_dropout)(device, &(AddDropoutArgs){.x = m, .y = wide});
    return wide;
}

/* The bias as a matrix whose rows are all the same memory. */
static Matrix bias_rows(const float *bias, int64_t column, const Matrix *c)
{
    return (Matrix){bias ? (float *)bias + column : NULL, TYPE_F32, c->rows, c->columns};
}

static void widening_product(Device *device, const ProductArgs *args)
{
    int64_t m = args->c.rows, n = args->c.columns, depth = args->a_transposed ? args->a.rows : args->a.columns;
    float *buffers = cpu_scratch((Cpu *)device, 3 * sizeof(float) * TILE * TILE);

    for (int64_t i = 0; buffers && i < m; i += TILE)
        for (int64_t j = 0; j < n; j += TILE) {
            Matrix c = tile_of(args->c, false, i, MIN(TILE, m - i), j, MIN(TILE, n - j));
            bool direct = c.type == TYPE_F32 && !args->bias;
            ProductArgs tile = *args;

            tile.c = direct ? c : matrix_dense(buffers, TYPE_F32, c.rows, c.columns);
            for (int64_t k = 0; k < depth; k += TILE) {
                int64_t count = MIN(TILE, depth - k);

                tile.a =
                    widened(device, tile_of(args->a, args->a_transposed, i, c.rows, k, count), buffers + TILE * TILE);
                tile.b = widened(device, tile_of(args->b, args->b_transposed, k, count, j, c.columns),
                                 buffers + 2 * TILE * TILE);
                onednn_product_f32((Cpu *)device, &tile);
                tile.c.accumulate = true;
            }
            if (!direct)
                FOR_ISA(add_dropout)(device, &(AddDropoutArgs){bias_rows(args->bias, j, &c), tile.c, c});
        }
}

void FOR_ISA(product)(Device *device, const ProductArgs *args)
{
    Cpu *cpu = (Cpu *)device;

    g_assert(args->a.type == args->b.type);
    if (args->a.type == TYPE_F32) {
        ProductArgs after_bias = *args;

        g_assert(args->c.type == TYPE_F32);
        if (args->bias) {
            FOR_ISA(add_dropout)(device, &(AddDropoutArgs){.x = bias_rows(args->bias, 0, &args->c), .y = args->c});
            after_bias.c.accumulate = true;
        }
        onednn_product_f32(cpu, &after_bias);
    } else if (cpu->widen_bf16 || !onednn_product_bf16(cpu, args)) {
        widening_product(device, args);
    }
}
