/* What the CPU's kernels promise beyond the operations' gradients. */
#include "syncset/base/files.h"
#include "syncset/protocol/onednn_names.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/device/scalar.h"

static Device *open_cpu(const char *isa, int threads)
{
    g_autoptr(GError) error = NULL;

    g_setenv("SPIN_CPU_ISA", isa, TRUE);
    g_setenv("SPIN_CPU_PRODUCTS", "own", TRUE);

    Device *device = cpu_device_open(threads, &error);
    g_assert_no_error(error);
    return device;
}

#define N_WEIGHTS 70001

typedef struct {
    float weights[N_WEIGHTS], exp_avg[N_WEIGHTS], exp_avg_sq[N_WEIGHTS], gradients[N_WEIGHTS];
    uint16_t bf16_weights[N_WEIGHTS];
    double squares;
} Replica;

static Replica *replica_after_updates(const char *isa, int threads)
{
    g_autoptr(Device) device = open_cpu(isa, threads);
    Replica *r = g_new0(Replica, 1);

    device->kernels->fill_normal(device, &(FillNormalArgs){r->weights, N_WEIGHTS, 0, 0.1F, 0.02F});
    for (int step = 1; step <= 3; step++) {
        device->kernels->fill_normal(device, &(FillNormalArgs){r->gradients, N_WEIGHTS, step, 0, 0.3F});
        r->squares = 0;
        device->kernels->sum_squares(device, &(Floats){r->gradients, N_WEIGHTS}, 1, &r->squares);
        device->kernels->adamw(device,
                               &(AdamwArgs){r->weights, r->exp_avg, r->exp_avg_sq, r->gradients,
                                            matrix_dense(r->bf16_weights, TYPE_BF16, 1, N_WEIGHTS), N_WEIGHTS, 0.7F,
                                            0.999F, 0.01F, 30, 0.1F, 0.001F, 1e-8F},
                               1);
    }
    return r;
}

/* The checksum is that of every machine: x86 with each instruction set, and Arm. */
static void test_replicas_agree(void)
{
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (char **isa = instruction_sets; *isa; isa++)
        for (int threads = 1; threads <= 3; threads += 2) {
            g_autofree Replica *replica = replica_after_updates(*isa, threads);
            g_autofree char *checksum = g_compute_checksum_for_data(G_CHECKSUM_MD5, (guchar *)replica, sizeof *replica);

            g_assert_cmpstr(checksum, ==, "d535e23f417ca0e228164c581c60d7f6");
        }
}

static void test_normal_numbers(void)
{
    enum {
        COUNT = 1 << 20
    };
    g_autoptr(Device) device = open_cpu("baseline", 1);
    g_autofree float *x = g_new(float, COUNT);
    double neighbours = 0;

    device->kernels->fill_normal(device, &(FillNormalArgs){x, COUNT, 42, 3, 2});
    for (int deviations = -3; deviations <= 3; deviations++) {
        double expected = erfc(-deviations / M_SQRT2) / 2;
        int below = 0;

        for (int i = 0; i < COUNT; i++)
            below += x[i] < (float)(3 + 2 * deviations);
        g_assert_cmpfloat_with_epsilon((double)below / COUNT, expected, 4 * sqrt(expected * (1 - expected) / COUNT));
    }
    for (int i = 1; i < COUNT; i++)
        neighbours += (x[i - 1] - 3) * (x[i] - 3) / 4;
    g_assert_cmpfloat(fabs(neighbours), <, 4 * sqrt(COUNT));
}

static void test_dropout_is_independent(void)
{
    enum {
        TOKENS = 1000,
        WIDTH = 1000
    };
    Dropout site = dropout_at(random_root(42, RANDOM_DROPOUT), 0.1);
    double kept = 0, along = 0, across = 0;

    for (int token = 0; token < TOKENS; token++)
        for (int i = 0; i < WIDTH; i++) {
            double here = dropout_factor(dropout_within(site, token), i);

            kept += here / (TOKENS * WIDTH);
            along += here * dropout_factor(dropout_within(site, token), i + 1) / (TOKENS * WIDTH);
            across += here * dropout_factor(dropout_within(site, token + 1), i) / (TOKENS * WIDTH);
        }
    g_assert_cmpfloat_with_epsilon(kept, 1, 0.0015);
    g_assert_cmpfloat_with_epsilon(along / (kept * kept), 1, 0.0005);
    g_assert_cmpfloat_with_epsilon(across / (kept * kept), 1, 0.0005);
}

static void test_scalar_functions(void)
{
    for (int i = -6000; i <= 8000; i++) {
        float x = (float)i / 100, power = expf(x);

        g_assert_cmpfloat_with_epsilon(scalar_exp(x) / exp((double)x), 1, 2.4e-7);
        g_assert_cmpfloat_with_epsilon(scalar_log(power), log((double)power), 2.4e-7 * fmaxf(1, fabsf(x)));
    }
    for (int i = 1; i <= 20000; i++) {
        float angle = (float)i * (float)i / 300, x = (float)(i - 10000) / 997;

        g_assert_cmpfloat_with_epsilon(scalar_turn(angle).sine, sin((double)angle), 1.2e-7);
        g_assert_cmpfloat_with_epsilon(scalar_turn(angle).cosine, cos((double)angle), 1.2e-7);
        g_assert_cmpfloat(fabs(scalar_tanh(x).value - tanh((double)x)), <=, 3e-7 * fabs(tanh((double)x)));
    }
    g_assert_cmpfloat(scalar_exp(-INFINITY), ==, 0);
    g_assert_true(isnan(scalar_exp(NAN)));
    g_assert_cmpfloat(scalar_gelu_tanh(1e4F).value, ==, 1e4F);
    g_assert_cmpfloat(scalar_gelu_tanh(1e4F).slope, ==, 1);
    g_assert_cmpfloat(fabsf(scalar_gelu_tanh(-1e4F).slope), <, 1e-10);
}

static void test_bf16_rounding(void)
{
    g_assert_cmphex(bf16_round(float_from_bits(0x3f808000)), ==, 0x3f80);
    g_assert_cmphex(bf16_round(float_from_bits(0x3f818000)), ==, 0x3f82);
    g_assert_cmphex(bf16_round(float_from_bits(0x3f808001)), ==, 0x3f81);
    g_assert_cmphex(bf16_round(-INFINITY), ==, 0xff80);
    g_assert_true(isnan(bf16_widen(bf16_round(float_from_bits(0x7f800001)))));
    g_assert_true(isnan(bf16_widen(bf16_round(float_from_bits(0xffffffff)))));
}

#define HALVES 65536
#define LARGEST_HALF 0x7bff

static double value_of_half(int half)
{
    int exponent = half >> 10 & 0x1f, fraction = half & 0x3ff;
    double size = exponent == 0x1f ? (fraction ? NAN : INFINITY)
                                   : ldexp(exponent ? 1024 + fraction : fraction, MAX(exponent, 1) - 25);

    return half & 0x8000 ? -size : size;
}

static void copy_row(Device *device, void *to, NumberType to_type, void *from, NumberType from_type, int64_t count)
{
    device->kernels->copy(device,
                          &(CopyArgs){matrix_dense(from, from_type, 1, count), matrix_dense(to, to_type, 1, count)});
}

static void check_every_half(Device *device)
{
    static uint16_t halves[HALVES], again[HALVES];
    static float floats[HALVES];

    for (int half = 0; half < HALVES; half++)
        halves[half] = half;
    copy_row(device, floats, TYPE_F32, halves, TYPE_F16, HALVES);
    copy_row(device, again, TYPE_F16, floats, TYPE_F32, HALVES);
    for (int half = 0; half < HALVES; half++)
        if (isnan(value_of_half(half)))
            g_assert_true(isnan(floats[half]) && isnan(value_of_half(again[half])));
        else
            g_assert_true(floats[half] == value_of_half(half) && again[half] == half);
}

/* Just below, at and just above the middle of every gap between two halves. The last gap ends at infinity. */
static void check_every_tie(Device *device)
{
    static float floats[LARGEST_HALF + 1][4];
    static uint16_t halves[LARGEST_HALF + 1][4];

    for (int half = 0; half <= LARGEST_HALF; half++) {
        float middle = (float)(value_of_half(half) + (half == LARGEST_HALF ? 65536 : value_of_half(half + 1))) / 2;

        memcpy(floats[half], (float[]){nextafterf(middle, 0), middle, nextafterf(middle, INFINITY), middle * -1e30F},
               sizeof floats[half]);
    }
    copy_row(device, halves, TYPE_F16, floats, TYPE_F32, sizeof floats / sizeof(float));
    for (int half = 0; half <= LARGEST_HALF; half++) {
        uint16_t expected[] = {half, half + half % 2, half + 1, 0xfc00};

        g_assert_cmpmem(halves[half], sizeof expected, expected, sizeof expected);
    }
}

static void test_f16_rounding(void)
{
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (char **isa = instruction_sets; *isa; isa++) {
        g_autoptr(Device) device = open_cpu(*isa, 1);

        check_every_half(device);
        check_every_tie(device);
    }
}

/* Small integers, whose products sum exactly in any order. */
static int entry(int matrix, int64_t i, int64_t k)
{
    return (int)(random_bits(matrix, i * 4099 + k) % 9) - 4;
}

static void set_element(const Matrix *m, int64_t row, int64_t column, float value)
{
    if (m->type == TYPE_F32)
        *(float *)matrix_at(m, row, column) = value;
    else
        *(uint16_t *)matrix_at(m, row, column) = bf16_round(value);
}

/* Element (i, k) is entry(matrix, i, k); `turned` stores it at (k, i). The rows have gaps of NaN between them. */
static Matrix operand_new(int matrix, NumberType type, int64_t length, int64_t depth, bool turned)
{
    Matrix m = {NULL, type, turned ? depth : length, turned ? length : depth};

    m.stride = m.columns + 3;

    size_t bytes = (m.rows * m.stride - 3) * type_bytes(type);
    m.data = memset(g_malloc(bytes), 0xff, bytes);
    for (int64_t i = 0; i < length; i++)
        for (int64_t k = 0; k < depth; k++)
            set_element(&m, turned ? k : i, turned ? i : k, (float)entry(matrix, i, k));
    return m;
}

enum {
    OF_A,
    OF_B,
    OF_C,
    OF_BIAS,
};

static float *plain_matmul(int64_t m, int64_t n, int64_t depth)
{
    Matrix a = operand_new(OF_A, TYPE_F32, m, depth, false), b = operand_new(OF_B, TYPE_F32, n, depth, false);
    float *c = g_new0(float, m *n);

    for (int64_t i = 0; i < m * n; i++)
        for (int64_t k = 0; k < depth; k++)
            c[i] += *(float *)matrix_at(&a, i / n, k) * *(float *)matrix_at(&b, i % n, k);
    g_free(a.data);
    g_free(b.data);
    return c;
}

/* Each bit of `form` makes one choice. The gaps of c must stay as they were. */
static void check_matmul(Device *device, int form, int64_t m, int64_t n, int64_t depth, const float *plain)
{
    bool a_transposed = form & 1, b_transposed = form & 2, accumulate = form & 4, has_bias = form & 8;
    NumberType type = form & 16 ? TYPE_BF16 : TYPE_F32, c_type = form & 32 ? type : TYPE_F32;
    Matrix bias = operand_new(OF_BIAS, TYPE_F32, 1, n, false), expected = operand_new(OF_C, c_type, m, n, false);
    MatmulArgs args = {operand_new(OF_A, type, m, depth, a_transposed),
                       operand_new(OF_B, type, n, depth, !b_transposed),
                       operand_new(OF_C, c_type, m, n, false),
                       a_transposed,
                       b_transposed,
                       has_bias ? bias.data : NULL};
    size_t bytes = (m * expected.stride - 3) * type_bytes(c_type);

    args.c.accumulate = accumulate;
    device->kernels->matmul(device, &args);
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++)
            set_element(&expected, i, j,
                        plain[i * n + j] + (float)(accumulate * entry(OF_C, i, j) + has_bias * entry(OF_BIAS, 0, j)));
    g_assert_cmpmem(args.c.data, bytes, expected.data, bytes);
    g_free(args.a.data);
    g_free(args.b.data);
    g_free(args.c.data);
    g_free(bias.data);
    g_free(expected.data);
}

/* Between them the shapes cross every edge of the blocking, and the forms have every pair of choices. */
static void test_packed_matmul(void)
{
    static const int shapes[][3] = {{1, 1, 1},      {1061, 5, 390}, {9, 1552, 385},
                                    {211, 205, 33}, {56, 416, 784}, {13, 70, 771}};
    static const int forms[] = {000, 003, 015, 016, 026, 031, 061, 067, 072, 074};
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
        g_autofree float *plain = plain_matmul(shapes[i][0], shapes[i][1], shapes[i][2]);

        for (char **isa = instruction_sets; *isa; isa++)
            for (size_t j = 0; j < G_N_ELEMENTS(forms); j++) {
                g_autoptr(Device) device = open_cpu(*isa, 1 + (int)j % 3);

                check_matmul(device, forms[j], shapes[i][0], shapes[i][1], shapes[i][2], plain);
            }
    }
}

/* Threads take blocks from each other as chance has it, which must not show. The sums here are not exact. */
static void check_threads_ignored(NumberType type)
{
    enum {
        M = 61,
        N = 1000,
        DEPTH = 1200
    };
    static float normal[DEPTH * N], a[M * DEPTH], b[DEPTH * N], first[M * N], c[M * N];
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (int round = 0; round < 16; round++) {
        g_autoptr(Device) device = open_cpu(instruction_sets[0], 1 + round % 4);
        MatmulArgs args = {matrix_dense(a, type, M, DEPTH), matrix_dense(b, type, DEPTH, N),
                           matrix_dense(round ? c : first, TYPE_F32, M, N)};

        if (round == 0) {
            device->kernels->fill_normal(device, &(FillNormalArgs){normal, G_N_ELEMENTS(normal), OF_A, 0, 1});
            copy_row(device, a, type, normal, TYPE_F32, G_N_ELEMENTS(a));
            copy_row(device, b, type, normal, TYPE_F32, G_N_ELEMENTS(b));
        }
        device->kernels->fill_normal(device, &(FillNormalArgs){args.c.data, G_N_ELEMENTS(c), OF_C, 0, 1});
        args.c.accumulate = true;
        device->kernels->matmul(device, &args);
        g_assert_cmpmem(args.c.data, sizeof c, first, sizeof first);
    }
}

static void test_matmul_ignores_threads(void)
{
    check_threads_ignored(TYPE_F32);
    check_threads_ignored(TYPE_BF16);
}

static void test_unknown_instruction_set(void)
{
    g_autoptr(GError) error = NULL;

    g_setenv("SPIN_CPU_ISA", "mmx", TRUE);
    g_assert_null(cpu_device_open(1, &error));
    g_assert_error(error, SPIN_ERROR, SPIN_ERROR_INPUT);
    g_assert_nonnull(strstr(error->message, "baseline"));
}

/* A file that is no library hides the real one from the loader, as if it were not installed. */
static void test_onednn_is_needed_only_where_it_is_used(void)
{
    static const char *const choices[] = {NULL, "own", "onednn"};

    if (!g_test_subprocess()) {
        g_autofree char *folder = g_dir_make_tmp("spin-test-XXXXXX", NULL);
        g_autofree char *library = g_build_filename(folder, ONEDNN_LIBRARY, NULL);
        g_autofree char *path = g_strconcat(folder, ":", g_getenv("LD_LIBRARY_PATH"), NULL);

        g_assert_true(g_file_set_contents(library, "", 0, NULL));
        g_setenv("LD_LIBRARY_PATH", path, TRUE);
        g_test_trap_subprocess(NULL, 0, G_TEST_SUBPROCESS_INHERIT_STDERR);
        g_assert_true(remove_tree(folder, NULL));
        g_test_trap_assert_passed();
        return;
    }
    g_unsetenv("SPIN_CPU_ISA");
    for (size_t i = 0; i < G_N_ELEMENTS(choices); i++) {
        g_autoptr(GError) error = NULL;
        int status = 0;

        if (choices[i])
            g_setenv(MATMUL_VARIABLE, choices[i], TRUE);
        else
            g_unsetenv(MATMUL_VARIABLE);
        g_assert_true(g_spawn_sync(NULL, (char *[]){"/bin/sh", "-c", NODE_USES_ONEDNN, NULL}, NULL, 0, NULL, NULL, NULL,
                                   NULL, &status, NULL));
        g_assert_true(status == 0 || g_strcmp0(choices[i], "onednn") != 0);

        g_autoptr(Device) device = cpu_device_open(1, &error);

        g_assert_cmpint(device != NULL, ==, status != 0 || g_strcmp0(choices[i], "own") == 0);
        g_assert_true(device || strstr(error->message, "install " ONEDNN_LIBRARY));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/kernels/normal-numbers", test_normal_numbers);
    g_test_add_func("/kernels/dropout-is-independent", test_dropout_is_independent);
    g_test_add_func("/kernels/scalar-functions", test_scalar_functions);
    g_test_add_func("/kernels/bf16-rounding", test_bf16_rounding);
    g_test_add_func("/kernels/f16-rounding", test_f16_rounding);
    g_test_add_func("/kernels/packed-matmul", test_packed_matmul);
    g_test_add_func("/kernels/matmul-ignores-threads", test_matmul_ignores_threads);
    g_test_add_func("/kernels/unknown-instruction-set", test_unknown_instruction_set);
    g_test_add_func("/kernels/onednn-is-needed-only-where-it-is-used", test_onednn_is_needed_only_where_it_is_used);
    g_test_add_func("/kernels/replicas-agree", test_replicas_agree);
    return g_test_run();
}
