/* The dynamic 8-bit maps, and AdamW's kernel on moments that are kept in them. */
#include "trainer/device/cpu/cpu.h"
#include "trainer/device/dynamic_map.h"

/* The last block is short. */
#define COUNT 20011
#define BLOCKS (COUNT / MOMENT_BLOCK + 1)

/* The checksums are of the floats that create_dynamic_map() of bitsandbytes returns. */
static void test_values(void)
{
    for (int is_signed = 0; is_signed <= 1; is_signed++) {
        float values[256];

        for (int code = 0; code < 256; code++)
            values[code] = dynamic_value(code, is_signed);

        g_autofree char *checksum = g_compute_checksum_for_data(G_CHECKSUM_MD5, (guchar *)values, sizeof values);
        g_assert_cmpstr(checksum, ==,
                        is_signed ? "82b0fdea5e1a26dc1f5214bbab7360f9" : "511c56042772457f7c057b8673e265b2");
    }
}

static void test_codes_are_the_nearest(void)
{
    for (int is_signed = 0; is_signed <= 1; is_signed++)
        for (int code = 1; code < 256; code++) {
            float below = dynamic_value(code - 1, is_signed), above = dynamic_value(code, is_signed);
            float halfway = (below + above) / 2, margin = fabsf(halfway) * 1e-6F;

            g_assert_cmpint(dynamic_code(below, is_signed), ==, code - 1);
            g_assert_cmpint(dynamic_code(halfway - margin, is_signed), ==, code - 1);
            g_assert_cmpint(dynamic_code(halfway + margin, is_signed), ==, code);
            g_assert_cmpint(dynamic_code(above, is_signed), ==, code);
        }
    g_assert_cmpint(dynamic_code(-1, true), ==, 0);
}

typedef struct {
    float weights[COUNT], gradients[COUNT], absmax[2][BLOCKS];
    uint8_t codes[2][COUNT];
    uint16_t rounded[COUNT];
} State;

static Device *open_cpu(const char *isa, int threads)
{
    g_setenv("SPIN_CPU_ISA", isa, TRUE);
    return cpu_device_open(threads, NULL);
}

/* The gradients span eight decades, and the second block has none. */
static AdamwArgs next_update(State *s, int step)
{
    float size = 1;

    for (int i = 0; i < COUNT; i++) {
        size = i % 27 ? size / 2 : 1;
        s->gradients[i] = i / MOMENT_BLOCK == 1 ? 0 : (float)(int32_t)random_bits(step, i) * 0x1p-31F * size;
    }
    return (AdamwArgs){s->weights,
                       NULL,
                       NULL,
                       s->gradients,
                       matrix_dense(s->rounded, TYPE_BF16, 1, COUNT),
                       COUNT,
                       0.7F,
                       0.999F,
                       0.01F,
                       30,
                       0.1F,
                       0.001F,
                       1e-8F,
                       .avg_8bit = {s->codes[0], s->absmax[0]},
                       .avg_sq_8bit = {s->codes[1], s->absmax[1]}};
}

static void assert_is_rounded(const float *values, const uint8_t *codes, const float *absmax, bool is_signed)
{
    float largest[BLOCKS] = {0};

    for (int i = 0; i < COUNT; i++) {
        double scale = absmax[i / MOMENT_BLOCK], error = fabs(dynamic_value(codes[i], is_signed) * scale - values[i]);

        largest[i / MOMENT_BLOCK] = fmaxf(largest[i / MOMENT_BLOCK], fabsf(values[i]));
        for (int other = MAX(codes[i] - 1, 0); other <= MIN(codes[i] + 1, 255); other++)
            g_assert_cmpfloat(error, <=,
                              fabs(dynamic_value(other, is_signed) * scale - values[i]) + 4e-6 * fabsf(values[i]));
    }
    g_assert_cmpmem(absmax, sizeof largest, largest, sizeof largest);
}

/* Each update is fp32 AdamW's from the moments that the codes stand for, and only then are those rounded. */
static void test_update(void)
{
    g_autoptr(Device) device = open_cpu("baseline", 1);
    g_autofree State *s = g_new0(State, 1);
    g_autofree float *weights = g_new0(float, COUNT), *avg = g_new(float, COUNT), *avg_sq = g_new(float, COUNT);

    for (int step = 1; step <= 3; step++) {
        AdamwArgs in_8_bits = next_update(s, step), in_fp32 = in_8_bits;

        for (int i = 0; i < COUNT; i++) {
            avg[i] = dynamic_value(s->codes[0][i], true) * s->absmax[0][i / MOMENT_BLOCK];
            avg_sq[i] = dynamic_value(s->codes[1][i], false) * s->absmax[1][i / MOMENT_BLOCK];
        }
        in_fp32.weights = weights;
        in_fp32.exp_avg = avg;
        in_fp32.exp_avg_sq = avg_sq;
        in_fp32.rounded = (Matrix){0};
        device->kernels->adamw(device, (AdamwArgs[]){in_8_bits, in_fp32}, 2);
        g_assert_cmpmem(s->weights, sizeof s->weights, weights, sizeof s->weights);
        assert_is_rounded(avg, s->codes[0], s->absmax[0], true);
        assert_is_rounded(avg_sq, s->codes[1], s->absmax[1], false);
    }
    for (int i = 0; i < COUNT; i++)
        g_assert_cmpuint(s->rounded[i], ==, bf16_round(s->weights[i]));
}

static void test_replicas_agree(void)
{
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (char **isa = instruction_sets; *isa; isa++)
        for (int threads = 1; threads <= 3; threads += 2) {
            g_autoptr(Device) device = open_cpu(*isa, threads);
            g_autofree State *s = g_new0(State, 1);

            for (int step = 1; step <= 5; step++)
                device->kernels->adamw(device, (AdamwArgs[]){next_update(s, step)}, 1);

            g_autofree char *checksum = g_compute_checksum_for_data(G_CHECKSUM_MD5, (guchar *)s, sizeof *s);
            g_assert_cmpstr(checksum, ==, "8dd304cd8fe99a9f7ac3206f2b051f6a");
        }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/block-moments/values", test_values);
    g_test_add_func("/block-moments/codes-are-the-nearest", test_codes_are_the_nearest);
    g_test_add_func("/block-moments/update", test_update);
    g_test_add_func("/block-moments/replicas-agree", test_replicas_agree);
    return g_test_run();
}
