/* NF4 against what tests/reference/make_qlora_fixture.py recorded of bitsandbytes, and matmuls with quantized weights.
 */
#include "tests/unit/trainer/support/trial.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/ops/quantized.h"

static Device *open_cpu(const char *isa, const char *products, int threads)
{
    g_setenv("SPIN_CPU_ISA", isa, TRUE);
    g_setenv("SPIN_CPU_PRODUCTS", products, TRUE);
    return cpu_device_open(threads, NULL);
}

static float *sample_matrix(int64_t rows, int64_t columns)
{
    float *values = g_new(float, rows *columns);
    uint64_t state = 1;

    for (int64_t i = 0; i < rows * columns; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;

        int64_t sum = (int64_t)((state >> 48) + (state >> 32) % 65536) - 65535;
        values[i] = (float)(sum * ((i / columns + 4) % 7)) * 0x1p-21F;
    }
    return values;
}

static bool read_values(const void *source, int64_t first_row, int64_t rows, float *values, GError **error)
{
    const Matrix *stored = source;

    if (first_row + rows > stored->rows)
        return fail(error, SPIN_ERROR_INPUT, "the file is cut short");
    memcpy(values, matrix_at(stored, first_row, 0), rows * stored->columns * sizeof(float));
    return true;
}

static float *quantize(const Weight *weight, float *values)
{
    return quantize_weight(weight, read_values,
                           &(Matrix){values, TYPE_F32, weight->rows, weight->columns, weight->columns}, NULL);
}

static void assert_checksum(const json_t *expected, const char *key, const void *data, int64_t bytes)
{
    g_autofree char *checksum = g_compute_checksum_for_data(G_CHECKSUM_SHA256, data, bytes);

    g_assert_cmpstr(checksum, ==, json_get_string(expected, key));
}

static void check_matrix(Device *device, const json_t *expected, WeightRole role)
{
    int64_t rows = json_get_int(expected, "rows"), columns = json_get_int(expected, "columns");
    int64_t count = rows * columns, blocks = (count + 63) / 64;
    bool in_out = role == ROLE_LINEAR_IN_OUT;
    Weight w = {.rows = in_out ? columns : rows, .columns = in_out ? rows : columns, .role = role};
    g_autofree float *values = sample_matrix(rows, columns), *other = g_new(float, count);

    transpose_floats(rows, columns, values, other);
    w.quantization = QUANTIZATION_NF4;
    g_autofree float *plain_words = quantize(&w, in_out ? other : values);
    Quantized plain = quantized_view(&w, plain_words);
    w.quantization = QUANTIZATION_NF4_DOUBLE;
    g_autofree float *words = quantize(&w, in_out ? other : values);
    Quantized twice = quantized_view(&w, words);

    device->kernels->dequantize(device, &(DequantizeArgs){plain, matrix_dense(values, TYPE_F32, rows, columns)});
    assert_checksum(expected, "codes", plain.codes, (count + 1) / 2);
    assert_checksum(expected, "absmax", plain.scales, blocks * 4);
    assert_checksum(expected, "values", values, count * 4);
    assert_checksum(expected, "codes", twice.codes, (count + 1) / 2);
    assert_checksum(expected, "absmax_codes", twice.absmax_codes, blocks);

    /* PyTorch sums the mean in fp32, in an order that depends on the processor, so its last bit may be another. */
    double offset = json_get_number(expected, "absmax_offset");
    g_assert_cmpfloat_with_epsilon(twice.tables->absmax_offset, offset, offset * 0x1p-22);
    for (int64_t i = 0; i * 256 < blocks; i++)
        g_assert_cmpfloat_with_epsilon(twice.scales[i],
                                       json_number_value(json_array_get(json_object_get(expected, "absmax_scales"), i)),
                                       offset * 0x1p-22);
}

static void test_codes_are_those_of_bitsandbytes(void)
{
    g_autofree char *path = fixture_path("qlora.json");
    g_autoptr(json_t) fixture = json_read_file(path, NULL);
    const json_t *matrices = json_object_get(fixture, "matrices");
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    g_assert_cmpuint(json_array_size(matrices), ==, 2);
    for (int i = 0; instruction_sets[i]; i++) {
        g_autoptr(Device) device = open_cpu(instruction_sets[i], "own", 1 + i % 3);

        for (size_t k = 0; k < json_array_size(matrices); k++)
            for (WeightRole role = ROLE_LINEAR_IN_OUT; role <= ROLE_LINEAR_OUT_IN; role++)
                check_matrix(device, json_array_get(matrices, k), role);
    }
}

static void test_failed_read_is_reported(void)
{
    Weight w = {.rows = 700, .columns = 1000, .role = ROLE_LINEAR_OUT_IN, .quantization = QUANTIZATION_NF4_DOUBLE};
    g_autofree float *values = sample_matrix(200, w.columns);
    g_autoptr(GError) error = NULL;

    g_assert_null(quantize_weight(&w, read_values, &(Matrix){values, TYPE_F32, 200, w.columns, w.columns}, &error));
    g_assert_cmpstr(error->message, ==, "the file is cut short");
}

/* Unless it is sliced, the product must have the very bits that the dequantized weight gives. */
static void check_product(Device *device, Quantized weight, Matrix plain, bool transposed, int64_t tokens,
                          bool is_sliced)
{
    NumberType type = plain.type;
    int64_t depth = transposed ? plain.columns : plain.rows, outputs = transposed ? plain.rows : plain.columns;
    g_autofree float *inputs = sample_matrix(1, tokens * depth), *a = g_new(float, tokens *depth);
    g_autofree float *bias = sample_matrix(1, outputs);
    g_autofree float *expected = g_new0(float, tokens *outputs), *result = g_new0(float, tokens *outputs);
    MatmulArgs args = {matrix_dense(a, type, tokens, depth), plain, matrix_dense(expected, TYPE_F32, tokens, outputs),
                       .b_transposed = transposed, .bias = bias};

    device->kernels->copy(device, &(CopyArgs){matrix_dense(inputs, TYPE_F32, 1, tokens * depth),
                                              matrix_dense(a, type, 1, tokens * depth)});
    device->kernels->matmul(device, &args);
    args.b.data = NULL;
    args.quantized_b = &weight;
    args.c.data = result;
    device->kernels->matmul(device, &args);
    g_assert_true(device->check(device, NULL));
    for (int64_t i = 0; i < tokens * outputs; i++)
        g_assert_cmpfloat(fabsf(result[i] - expected[i]), <=, is_sliced ? 1e-6 : 0);
}

/* Both sides of the larger weights span several blocks of the matmul, and several slices for oneDNN. */
static void check_products(Device *device, NumberType type, bool is_sliced)
{
    static const Weight weights[] = {
        {.rows = 37, .columns = 5, .role = ROLE_LINEAR_OUT_IN, .quantization = QUANTIZATION_NF4},
        {.rows = 771, .columns = 832, .role = ROLE_LINEAR_OUT_IN, .quantization = QUANTIZATION_NF4_DOUBLE},
        {.rows = 201, .columns = 790, .role = ROLE_LINEAR_IN_OUT, .quantization = QUANTIZATION_NF4_DOUBLE},
        {.rows = 201, .columns = 790, .role = ROLE_LINEAR_IN_OUT, .quantization = QUANTIZATION_INT8},
        {.rows = 790, .columns = 201, .role = ROLE_LINEAR_OUT_IN, .quantization = QUANTIZATION_INT8},
    };

    for (const Weight *w = weights; w < weights + G_N_ELEMENTS(weights); w++) {
        g_autofree float *values = sample_matrix(w->rows, w->columns), *words = quantize(w, values);
        Quantized view = quantized_view(w, words);
        Matrix plain = matrix_dense(values, type, weight_elements(w) / view.columns, view.columns);

        device->kernels->dequantize(device, &(DequantizeArgs){view, plain});
        for (int transposed = 0; transposed < 2; transposed++) {
            check_product(device, view, plain, transposed, 1, is_sliced);
            check_product(device, view, plain, transposed, 19, is_sliced);
        }
    }
}

static void test_matmul_dequantizes(void)
{
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (char **isa = instruction_sets; *isa; isa++)
        for (NumberType type = 0; type < N_NUMBER_TYPES; type++) {
            g_autoptr(Device) device = open_cpu(*isa, "own", type == TYPE_F16 ? 1 : 2);

            check_products(device, type, false);
        }
}

static void test_onednn_gets_slices(void)
{
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();
    g_autoptr(Device) device = open_cpu(instruction_sets[0], "onednn", 1);

    check_products(device, TYPE_F32, true);
    check_products(device, TYPE_BF16, true);
}

static int64_t resident_bytes(void)
{
    g_autofree char *sizes = NULL;

    g_assert_true(g_file_get_contents("/proc/self/statm", &sizes, NULL, NULL));
    return g_ascii_strtoll(strchr(sizes, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* The memory estimate has no room for a whole weight, which here would take 128 MiB. */
static void test_onednn_gets_no_whole_weight(void)
{
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (Quantization format = QUANTIZATION_INT8; format <= QUANTIZATION_NF4; format++) {
        g_autoptr(Device) device = open_cpu(instruction_sets[0], "onednn", 1);
        Weight w = {.rows = 32768, .columns = 1024, .role = ROLE_LINEAR_OUT_IN, .quantization = format};
        g_autofree float *words = g_new0(float, weight_held_elements(&w));
        g_autofree float *a = g_new0(float, 2 * w.columns), *c = g_new0(float, 2 * w.rows);
        Quantized view = quantized_view(&w, words);
        int64_t before = resident_bytes();

        device->kernels->matmul(device, &(MatmulArgs){matrix_dense(a, TYPE_F32, 2, w.columns),
                                                      matrix_dense(NULL, TYPE_F32, w.rows, w.columns),
                                                      matrix_dense(c, TYPE_F32, 2, w.rows), .b_transposed = true,
                                                      .quantized_b = &view});
        g_assert_true(device->check(device, NULL));
        g_assert_cmpint(resident_bytes() - before, <, 96 << 20);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/nf4/codes", test_codes_are_those_of_bitsandbytes);
    g_test_add_func("/nf4/failed-read", test_failed_read_is_reported);
    g_test_add_func("/nf4/matmul", test_matmul_dequantizes);
    g_test_add_func("/nf4/onednn", test_onednn_gets_slices);
    g_test_add_func("/nf4/onednn-memory", test_onednn_gets_no_whole_weight);
    return g_test_run();
}
