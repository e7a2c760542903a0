/* What kernels do outside any operation of the tape, each beside its definition. */
#include "tests/unit/trainer/support/exact_ops.h"
#include "trainer/device/scalar.h"

/* Odd, and enough to be shared among threads. */
#define COUNT 17003
#define KERNEL(bench, name, ...) (bench)->device->kernels->name((bench)->device, __VA_ARGS__)

static double normal(RandomKey key, int64_t i, NumberType type)
{
    return round_to_type(random_normal(key, i), type);
}

/* One row of normal(key, i, type). A shard may start anywhere, so it starts `misalignment` elements into its memory. */
static Matrix normal_row(Workbench *bench, RandomKey key, NumberType type, int misalignment)
{
    g_autofree double *values = g_new(double, COUNT);
    Matrix row = matrix_columns(workbench_matrix(bench, type, 1, COUNT + misalignment), misalignment, COUNT);

    for (int i = 0; i < COUNT; i++)
        values[i] = normal(key, i, type);
    return upload_exact(bench->device, row, (Exact){1, COUNT, values});
}

static void assert_holds(Workbench *bench, const char *what, Matrix m, const double *expected, double tolerance)
{
    g_autofree double *values = download_exact(bench->device, m).values;

    assert_close(what, values, expected, m.rows * m.columns, tolerance);
}

static void check_copy(Workbench *bench, NumberType type)
{
    g_autofree double *expected = g_new(double, COUNT);

    for (int variant = 0; variant < 4; variant++) {
        NumberType from_type = variant & 1 ? type : TYPE_F32, to_type = variant & 1 ? TYPE_F32 : type;
        CopyArgs args = {normal_row(bench, 1, from_type, variant / 3), normal_row(bench, 2, to_type, variant / 2)};

        args.to.accumulate = variant & 2;
        KERNEL(bench, copy, &args);
        for (int i = 0; i < COUNT; i++)
            expected[i] = round_to_type(normal(1, i, from_type) + (variant & 2 ? normal(2, i, to_type) : 0), to_type);
        assert_holds(bench, "the copy", args.to, expected, 0);
    }
}

static void check_copy_keeps_bits(Workbench *bench, NumberType type)
{
    g_autofree uint32_t *words = g_new(uint32_t, COUNT), *copied = g_new(uint32_t, COUNT);
    size_t bytes = COUNT * type_bytes(type);

    for (int i = 0; i < COUNT; i++)
        words[i] = random_bits(1, i);

    CopyArgs args = {matrix_dense(workbench_copy(bench, words, bytes), type, 1, COUNT),
                     workbench_matrix(bench, type, 1, COUNT)};
    KERNEL(bench, copy, &args);
    bench->device->download(bench->device, copied, args.to.data, bytes);
    g_assert_cmpmem(copied, bytes, words, bytes);
}

static void check_dequantize_shape(Workbench *bench, NumberType type, int rows, int columns, bool by_column)
{
    int count = rows * columns, n_scales = by_column ? columns : rows;
    g_autofree int8_t *codes = g_new(int8_t, count);
    g_autofree float *scales = g_new(float, n_scales);
    g_autofree double *expected = g_new(double, count);

    for (int i = 0; i < n_scales; i++)
        scales[i] = random_normal(2, i);
    for (int i = 0; i < count; i++) {
        codes[i] = (int8_t)(random_bits(1, i) % 255 - 127);
        expected[i] = round_to_type((double)codes[i] * scales[by_column ? i % columns : i / columns], type);
    }

    DequantizeArgs args = {{QUANTIZATION_INT8, workbench_copy(bench, codes, count),
                            workbench_copy(bench, scales, n_scales * sizeof(float)), by_column, .columns = columns},
                           workbench_matrix(bench, type, rows, columns)};
    KERNEL(bench, dequantize, &args);
    assert_holds(bench, "the weights", args.to, expected, 0);
}

/* The view leaves out the first `skipped` rows and columns. */
static void check_nf4_shape(Workbench *bench, NumberType type, Quantization format, int rows, int columns, int skipped)
{
    int blocks = (int)round_up((int64_t)rows * columns, NF4_BLOCK) / NF4_BLOCK, width = columns - skipped;
    g_autofree uint8_t *codes = g_malloc((size_t)blocks * NF4_BLOCK / 2), *absmax_codes = g_malloc(blocks);
    g_autofree float *scales = g_new(float, blocks);
    g_autofree double *expected = g_new(double, (size_t)rows *columns);
    Nf4Tables tables = {.absmax_offset = 0.3F};

    for (int i = 0; i < 256; i++)
        tables.levels[i % NF4_LEVELS] = tables.absmax_levels[i] = random_normal(3, i);
    for (int i = 0; i < blocks * NF4_BLOCK / 2; i++)
        codes[i] = absmax_codes[i % blocks] = (uint8_t)random_bits(1, i);
    for (int i = 0; i < blocks; i++)
        scales[i] = random_normal(2, i);
    for (int i = 0; i < (rows - skipped) * width; i++) {
        int at = (i / width + skipped) * columns + i % width + skipped, block = at / 64;
        volatile float centered = tables.absmax_levels[absmax_codes[block]] * scales[block / 256];
        float absmax = format == QUANTIZATION_NF4 ? scales[block] : centered + tables.absmax_offset;

        expected[i] = round_to_type(tables.levels[at % 2 ? codes[at / 2] % 16 : codes[at / 2] / 16] * absmax, type);
    }

    Quantized whole = {format,
                       workbench_copy(bench, codes, (size_t)blocks * NF4_BLOCK / 2),
                       workbench_copy(bench, scales, blocks * sizeof(float)),
                       .absmax_codes = workbench_copy(bench, absmax_codes, blocks),
                       .tables = workbench_copy(bench, &tables, sizeof tables),
                       .columns = columns};
    DequantizeArgs args = {quantized_from(whole, skipped, skipped),
                           workbench_matrix(bench, type, rows - skipped, width)};
    KERNEL(bench, dequantize, &args);
    assert_holds(bench, "the weights", args.to, expected, 0);
}

static void check_dequantize(Workbench *bench, NumberType type)
{
    for (int by_column = 0; by_column < 2; by_column++) {
        check_dequantize_shape(bench, type, 5, 37, by_column);
        check_dequantize_shape(bench, type, 17, 1104, by_column);
    }
    for (Quantization format = QUANTIZATION_NF4; format <= QUANTIZATION_NF4_DOUBLE; format++) {
        check_nf4_shape(bench, type, format, 5, 37, 0);
        check_nf4_shape(bench, type, format, 17, 1104, 0);
        check_nf4_shape(bench, type, format, 6, 192, 3);
    }
}

/* A shard holds the same numbers as its part of the whole. */
static void check_fill_normal(Workbench *bench, NumberType type)
{
    enum {
        FIRST = 1501,
        RUN = 1024
    }; /* numbers of one derived key */
    g_autofree double *expected = g_new(double, COUNT);
    Matrix values = normal_row(bench, 1, TYPE_F32, 1);

    KERNEL(bench, fill_normal, &(FillNormalArgs){values.data, COUNT, 9, 3, 2, FIRST});
    for (int i = 0; i < COUNT; i++)
        expected[i] = 3 + 2 * random_normal(random_derive(9, (FIRST + i) / RUN), (FIRST + i) % RUN);
    assert_holds(bench, "the numbers", values, expected, 0);
}

static void check_sum_squares(Workbench *bench, NumberType type)
{
    double expected = 5, sum;
    double *total = workbench_copy(bench, &expected, sizeof expected);

    for (int misalignment = 0; misalignment < 2; misalignment++) {
        KERNEL(bench, sum_squares, &(Floats){normal_row(bench, 1, TYPE_F32, misalignment).data, COUNT}, 1, total);
        for (int i = 0; i < COUNT; i++)
            expected += normal(1, i, TYPE_F32) * normal(1, i, TYPE_F32);
    }
    bench->device->download(bench->device, &sum, total, sizeof sum);
    assert_close("the sum", &sum, &expected, 1, 1e-12);
}

static double define_adamw(const AdamwArgs *a, double weight, double given, int steps)
{
    double avg = 0, avg_sq = 0;

    for (int step = 0; step < steps; step++) {
        double gradient = given * a->gradient_scale + weight * a->l2_penalty;

        avg += (gradient - avg) * a->avg_rate;
        avg_sq += (gradient * gradient - avg_sq) * a->avg_sq_rate;
        weight = weight * a->retention - a->step_size * avg / (sqrt(avg_sq) * a->deviation_scale + a->epsilon);
    }
    return weight;
}

static void check_adamw(Workbench *bench, NumberType type)
{
    enum {
        STEPS = 2
    };
    g_autofree double *expected = g_new(double, COUNT);

    for (int misalignment = 0; misalignment < 2; misalignment++) {
        Matrix weights = normal_row(bench, 1, TYPE_F32, misalignment);
        AdamwArgs args = {weights.data,
                          normal_row(bench, 1, TYPE_F32, misalignment).data,
                          normal_row(bench, 1, TYPE_F32, misalignment).data,
                          normal_row(bench, 2, TYPE_F32, misalignment).data,
                          type == TYPE_F32 ? (Matrix){0} : normal_row(bench, 3, type, misalignment),
                          COUNT,
                          0.7F,
                          0.9F,
                          0.3F,
                          3,
                          0.1F,
                          0.01F,
                          0.02F,
                          0.05F};

        bench->device->zero(bench->device, args.exp_avg, COUNT * sizeof(float));
        bench->device->zero(bench->device, args.exp_avg_sq, COUNT * sizeof(float));
        for (int step = 0; step < STEPS; step++)
            KERNEL(bench, adamw, &args, 1);
        for (int i = 0; i < COUNT; i++)
            expected[i] = define_adamw(&args, normal(1, i, TYPE_F32), normal(2, i, TYPE_F32), STEPS);
        assert_holds(bench, "the weights", weights, expected, 1e-6);

        g_autofree double *rounded = download_exact(bench->device, weights).values;
        for (int i = 0; i < COUNT; i++)
            rounded[i] = round_to_type(rounded[i], type);
        if (args.rounded.data)
            assert_holds(bench, "the rounded weights", args.rounded, rounded, 0);
    }
}

/* Of equal logits the first is the prediction. Without a gradient, the logits stay. */
static void check_accuracy(Workbench *bench, NumberType type)
{
    enum {
        ROWS = 5,
        CLASSES = 1100
    };
    static const int32_t targets[ROWS] = {3, 1090, 1090, NO_TARGET, 0};
    g_autofree double *logits = g_new0(double, ROWS *CLASSES);
    Score total = {0, 10};

    for (int row = 0; row < ROWS; row++) {
        logits[row * CLASSES + 3] = 2;
        logits[row * CLASSES + 1090] = row == 2 ? 3 : 2;
    }

    CrossEntropyArgs args = {
        upload_exact(bench->device, workbench_matrix(bench, type, ROWS, CLASSES), (Exact){ROWS, CLASSES, logits}),
        workbench_copy(bench, targets, sizeof targets), 0, workbench_take(bench, ROWS * sizeof(Score)),
        workbench_copy(bench, &total, sizeof total)};
    KERNEL(bench, cross_entropy, &args);
    bench->device->download(bench->device, &total, args.total, sizeof total);
    g_assert_cmpfloat(total.correct, ==, 12);
    assert_holds(bench, "the logits", args.logits, logits, 0);
}

/* Zeros, but for one token of NaNs. */
static Matrix marked_at(Workbench *bench, NumberType type, int tokens, int width, int token)
{
    g_autofree double *values = g_new0(double, tokens *width);

    for (int i = 0; i < width; i++)
        values[token * width + i] = NAN;
    return upload_exact(bench->device, workbench_matrix(bench, type, tokens, width), (Exact){tokens, width, values});
}

static int count_marked(Workbench *bench, Matrix m)
{
    g_autofree double *values = download_exact(bench->device, m).values;
    int count = 0;

    for (int64_t token = 0; token < m.rows; token++)
        count += isnan(values[token * m.columns]) != 0;
    return count;
}

/*
 * A masked score weighs 0, and 0 times a NaN is a NaN. So a NaN in one token's values, or gradients, marks every token
 * of the other side that shares a visited tile with it. Without skipping, that would be half the row or all of it.
 */
static void check_window_skips_tiles(Workbench *bench, NumberType type)
{
    enum {
        TOKENS = 448,
        WIDTH = 4,
        WINDOW = 10,
        TWO_TILES = 128
    };
    static const int32_t starts[] = {0, TOKENS};
    Rows rows = {1, TOKENS, TOKENS, .starts = workbench_copy(bench, starts, sizeof starts)};
    AttentionArgs args = {{1, 1, 1, .window = WINDOW}, &rows, &rows};
    Matrix *results[] = {&args.y, &args.dq, &args.dv, &args.dk};

    args.q = args.k = workbench_matrix(bench, type, TOKENS, WIDTH);
    bench->device->zero(bench->device, args.q.data, type_bytes(type) * TOKENS * WIDTH);
    args.v = args.dy = marked_at(bench, type, TOKENS, WIDTH, TOKENS / 2);
    args.stats = workbench_take(bench, sizeof(float) * TOKENS * ATTENTION_STATS);
    for (size_t i = 0; i < G_N_ELEMENTS(results); i++)
        *results[i] = workbench_matrix(bench, type, TOKENS, WIDTH);
    for (int causal = 0; causal < 2; causal++) {
        int seen = causal ? WINDOW : 2 * WINDOW - 1;

        args.shape.causal = causal;
        KERNEL(bench, attention, &args);
        KERNEL(bench, attention_backward, &args);
        /* The marks reach dk by way of y, and so spread further. */
        for (int i = 0; i < 3; i++) {
            g_assert_cmpint(count_marked(bench, *results[i]), >=, seen);
            g_assert_cmpint(count_marked(bench, *results[i]), <=, seen + TWO_TILES);
        }
    }
}

const KernelCase kernel_cases[] = {
    {"copy", check_copy},
    {"copy-keeps-bits", check_copy_keeps_bits},
    {"dequantize", check_dequantize},
    {"fill-normal", check_fill_normal},
    {"sum-squares", check_sum_squares},
    {"adamw", check_adamw},
    {"accuracy", check_accuracy},
    {"window-skips-tiles", check_window_skips_tiles},
};
const size_t n_kernel_cases = G_N_ELEMENTS(kernel_cases);
