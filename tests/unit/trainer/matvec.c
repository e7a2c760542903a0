/* Small integers sum exactly in any order, so every instruction set and thread count must give the plain result. */
#include <math.h>

#include "trainer/device/cpu/cpu.h"

#define GAP 3

static float entry(int matrix, int64_t i, int64_t k)
{
    return (float)((int)(random_bits(matrix, i * 4099 + k) % 9) - 4);
}

/* Its rows have gaps of NaN between them. */
static Matrix weights_new(int64_t columns, int64_t depth, bool transposed)
{
    Matrix b = matrix_dense(NULL, TYPE_F32, transposed ? columns : depth, transposed ? depth : columns);

    b.stride += GAP;
    b.data = memset(g_new(float, b.rows *b.stride), 0xff, b.rows * b.stride * sizeof(float));
    for (int64_t j = 0; j < columns; j++)
        for (int64_t k = 0; k < depth; k++)
            *(float *)matrix_at(&b, transposed ? j : k, transposed ? k : j) = entry(1, j, k);
    return b;
}

static void check_matmul(Device *device, int64_t columns, int64_t depth, bool transposed, bool adds)
{
    g_autofree float *a = g_new(float, depth), *bias = g_new(float, columns), *c = g_new(float, columns);
    MatmulArgs args = {matrix_dense(a, TYPE_F32, 1, depth), weights_new(columns, depth, transposed),
                       matrix_dense(c, TYPE_F32, 1, columns), .b_transposed = transposed, .bias = adds ? bias : NULL};

    for (int64_t k = 0; k < depth; k++)
        a[k] = entry(0, 0, k);
    for (int64_t j = 0; j < columns; j++) {
        bias[j] = entry(2, j, 0);
        c[j] = adds ? 100 : NAN;
    }
    args.c.accumulate = adds;
    device->kernels->matmul(device, &args);
    for (int64_t j = 0; j < columns; j++) {
        float expected = adds ? 100 + bias[j] : 0;

        for (int64_t k = 0; k < depth; k++)
            expected += a[k] * entry(1, j, k);
        g_assert_cmpfloat(c[j], ==, expected);
    }
    g_free(args.b.data);
}

static void test_matvec(void)
{
    static const int shapes[][2] = {{1, 1}, {3, 70}, {64, 8}, {2051, 37}};
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (char **isa = instruction_sets; *isa; isa++) {
        g_setenv("SPIN_CPU_ISA", *isa, true);
        for (int variant = 0; variant < 4; variant++) {
            g_autoptr(Device) device = cpu_device_open(1 + variant % 3, NULL);

            for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++)
                check_matmul(device, shapes[i][0], shapes[i][1], variant & 1, variant & 2);
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/matvec", test_matvec);
    return g_test_run();
}
