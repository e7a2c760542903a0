/*
 * What the table of cases leaves out: every layout of a matmul, inputs long enough to cross each limit of a kernel,
 * and the CPU's very bits. A case runs on both devices. All its matrices must then agree, and the gaps between their
 * rows.
 */
#include "tests/unit/trainer/support/workbench.h"
#include "trainer/device/comparison.h"
#include "trainer/device/loader/cuda_loader.h"
#include "trainer/device/scalar.h"

/* A thousand products of these add up to less than 256, so even bf16 holds each part of a sum exactly. */
static float draw_sign_or_zero(RandomKey key, uint32_t index)
{
    return (float)(random_bits(key, index) % 3) - 1;
}

static Matrix operand(Operands *o, int rows, int columns, bool transposed, int skew)
{
    return operands_matrix(o, MAX(rows, columns) > 1024 ? draw_sign_or_zero : draw_small_integer, o->type,
                           transposed ? columns : rows, transposed ? rows : columns, skew);
}

/* The bits of `variant` choose the transposes, a bias, accumulation, and a result in fp32. */
static void multiply(Operands *o, int m, int n, int depth, int variant, int skew)
{
    MatmulArgs args = {.a_transposed = variant & 1, .b_transposed = variant & 2};

    args.a = operand(o, m, depth, args.a_transposed, skew);
    args.b = operand(o, depth, n, args.b_transposed, skew);
    args.c = operands_matrix(o, draw_small_integer, variant & 16 ? TYPE_F32 : o->type, m, n, skew);
    args.c.accumulate = variant & 8;
    args.bias = variant & 4 ? operands_matrix(o, draw_small_integer, TYPE_F32, 1, n, skew).data : NULL;
    RUN_KERNEL(o, matmul, &args);
}

static void matmuls(Operands *o)
{
    for (int variant = 0; variant < 32; variant++) {
        multiply(o, 8, 24, 16, variant, 0);
        multiply(o, 18, 5, 21, variant, 1 + variant % 3);
    }
    multiply(o, 1, 1, 1, 4, 0);
}

static void matmuls_without_the_library(Operands *o)
{
    for (int variant = 0; variant < 32; variant++)
        multiply(o, variant & 1 ? 17 : 3, 19, 33, variant, variant % 3);
}

/* The gradient of a head's input with a grown vocabulary, and the shortest sum that an H100 is known to get wrong. */
static void deep_matmuls(Operands *o)
{
    multiply(o, 8, 8, 32008, 16, 0);
    multiply(o, 32, 32, 11528, 16, 0);
}

/* The three matmuls of a head whose vocabulary is odd, in both orientations of its weights. */
static void long_odd_matmuls(Operands *o)
{
    for (int variant = 0; variant < 4; variant++) {
        int more = variant == 0 ? 0 : variant == 1 ? 4 : variant == 2 ? 4 + 8 : 8 + 16;

        multiply(o, 16, 1027, 16, variant | more, 0);
        multiply(o, 16, 16, 1029, variant | more, 0);
        multiply(o, 1031, 16, 16, variant | more, 0);
    }
}

/* Groups of every length from 1 to thousands, some cut by the limit of a sort. */
static void embed_backward(Operands *o)
{
    enum {
        TOKENS = 4500,
        IDS = 600
    };
    int32_t ids[TOKENS];
    EmbedArgs args = {.has_padding = true, .padding_id = 3};

    for (int i = 0; i < TOKENS; i++)
        ids[i] = IDS / (int32_t)(1 + random_bits(1, i) % IDS) - 1;
    args.table = operands_matrix(o, draw_small_integer, TYPE_F32, IDS, 11, 0);
    args.table.accumulate = true;
    args.vectors = operands_matrix(o, draw_small_integer, TYPE_F32, TOKENS, 11, 0);
    args.ids = operands_place(o, ids, sizeof ids);
    RUN_KERNEL(o, embed_backward, &args);
}

static void column_sums(Operands *o)
{
    static const int shapes[][2] = {{0, 3}, {1, 64}, {300, 131}, {1100, 17}, {8400, 9}};

    for (int i = 0; i < (int)G_N_ELEMENTS(shapes); i++) {
        ColumnSumsArgs args = {operands_matrix(o, draw_small_integer, o->type, shapes[i][0], shapes[i][1], i % 2)};

        args.sums = operands_matrix(o, draw_small_integer, TYPE_F32, 1, shapes[i][1], i % 2);
        args.sums.accumulate = i >= 2;
        RUN_KERNEL(o, column_sums, &args);
    }
}

static void normalize(Operands *o, int rows, int width, bool trains_weight)
{
    NormArgs args = {.subtracts_mean = true, .epsilon = 1e-5F};

    args.x = operands_matrix(o, random_normal, TYPE_F32, rows, width, 1);
    args.y = operands_matrix(o, random_normal, TYPE_F32, rows, width, 2);
    args.weight = operands_matrix(o, random_normal, TYPE_F32, 1, width, 3).data;
    args.bias = operands_matrix(o, random_normal, TYPE_F32, 1, width, 0).data;
    args.moments = operands_matrix(o, random_normal, TYPE_F32, 1, 2 * rows, 0).data;
    args.dy = operands_matrix(o, random_normal, o->type, rows, width, 0);
    args.dx = operands_matrix(o, random_normal, TYPE_F32, rows, width, 0);
    args.dbias = operands_matrix(o, random_normal, TYPE_F32, 1, width, 1);
    args.dweight = trains_weight ? operands_matrix(o, random_normal, TYPE_F32, 1, width, 0) : (Matrix){0};
    args.dx.accumulate = true;
    RUN_KERNEL(o, layer_norm, &args);
    RUN_KERNEL(o, layer_norm_backward, &args);
}

static void norm(Operands *o)
{
    normalize(o, 70, 75, false);
}

static void norm_in_slices(Operands *o)
{
    normalize(o, 2050, 9, true);
}

static void attend(Operands *o, AttentionArgs args, const Rows *rows, int head_width)
{
    Matrix *operands[] = {&args.q, &args.y, &args.dy, &args.dq, &args.k, &args.v, &args.dk, &args.dv};

    for (int i = 0; i < 8; i++)
        *operands[i] = operands_matrix(o, random_normal, TYPE_F32, (int)rows->tokens,
                                       (i < 4 ? args.shape.heads : args.shape.key_heads) * head_width, 0);
    args.query_rows = args.key_rows = rows;
    args.dropout = dropout_at(1, 0.1);
    args.stats = operands_place(o, NULL, sizeof(float) * rows->tokens * args.shape.heads * ATTENTION_STATS);
    RUN_KERNEL(o, attention, &args);
    RUN_KERNEL(o, attention_backward, &args);
}

/* Many rows, heads and buckets make the gradient of the bias take several launches. */
static void attention_in_parts(Operands *o)
{
    enum {
        ROWS = 70,
        HEADS = 16
    };
    static const uint8_t buckets[] = {255, 0, 100};
    AttentionArgs args = {{HEADS, HEADS, 0.3F}, .buckets = {1, buckets}};
    int32_t starts[ROWS + 1] = {0};

    for (int row = 0; row < ROWS; row++)
        starts[row + 1] = starts[row] + 1 + row % 3;
    args.bias = operands_matrix(o, random_normal, TYPE_F32, MAX_BUCKETS, HEADS, 0);
    args.dbias = operands_matrix(o, random_normal, TYPE_F32, MAX_BUCKETS, HEADS, 0);
    args.dbias.accumulate = true;
    attend(o, args, &(Rows){ROWS, 3, starts[ROWS] + 3, .starts = operands_place(o, starts, sizeof starts)}, 4);
}

/* With more tokens a block takes more of a group's three heads: one, then two or the last, then all. */
static void grouped_heads(Operands *o)
{
    static const int32_t starts[] = {0, 5, 75};
    static const int tokens[] = {80, 4096, 8192};

    for (int i = 0; i < 3; i++)
        attend(o, (AttentionArgs){{12, 4, 0.3F, true}},
               &(Rows){2, 70, tokens[i], .starts = operands_place(o, starts, sizeof starts)}, 1);
}

/* Far below zero, so that the zeros which fill a last pack would win if they counted. */
static float low_logit(RandomKey key, uint32_t i)
{
    return 3 * random_normal(key, i) - 200;
}

static Score score(Operands *o, Matrix logits, const int32_t *targets)
{
    Score total = {0};
    CrossEntropyArgs args = {logits, operands_place(o, targets, logits.rows * sizeof *targets), 100};

    args.row_scores = operands_place(o, NULL, logits.rows * sizeof(Score));
    args.total = operands_place(o, &total, sizeof total);
    RUN_KERNEL(o, cross_entropy, &args);
    o->device->download(o->device, &total, args.total, sizeof total);
    return total;
}

static void long_loss(Operands *o)
{
    static const int32_t targets[] = {0, 9002, NO_TARGET, 4096};

    o->score = score(o, operands_matrix(o, low_logit, TYPE_F32, G_N_ELEMENTS(targets), 9003, 0), targets);
}

/* The loss scaler relies on it. */
static void overflow_shows(Operands *o)
{
    double values[40] = {0};
    Matrix logits = matrix_dense(operands_place(o, NULL, sizeof values), o->type, 1, G_N_ELEMENTS(values));

    for (int i = 0; i < 2; i++) {
        values[33] = i ? NAN : INFINITY;
        upload_exact(o->device, logits, (Exact){1, logits.columns, values});
        g_assert_true(isnan(score(o, logits, (int32_t[]){1}).loss));

        g_autofree double *gradient = download_exact(o->device, logits).values;
        g_assert_true(isnan(gradient[0]));
    }
}

/* More weights than one launch takes: some empty, some of several blocks, and each with its own decay. */
static void adamw(Operands *o)
{
    enum {
        WEIGHTS = 35,
        COUNT = 9000
    };
    Matrix rounded = operands_matrix(o, random_normal, o->type, 1, COUNT, 0);
    AdamwArgs updates[WEIGHTS];
    float *sections[4];

    for (int i = 0; i < 4; i++)
        sections[i] = operands_matrix(o, random_normal, TYPE_F32, 1, COUNT, i == 3).data;
    for (int i = 0, at = 0; i < WEIGHTS; at += (int)updates[i++].count) {
        int count = i == 0 ? 5003 : i == 20 ? 2048 : i % 3 * i;

        updates[i] = (AdamwArgs){sections[0] + at,
                                 sections[1] + at,
                                 sections[2] + at,
                                 sections[3] + at,
                                 i % 4 < 3 ? matrix_columns(rounded, at, count) : (Matrix){0},
                                 count,
                                 0.7F,
                                 1 - 0.001F * (float)i,
                                 0.01F,
                                 30,
                                 0.1F,
                                 0.001F,
                                 1e-8F,
                                 0.03F};
    }
    o->device->zero(o->device, sections[2], COUNT * sizeof(float));
    for (int step = 0; step < 2; step++) {
        RUN_KERNEL(o, fill_normal, &(FillNormalArgs){sections[3], COUNT, step, 0.1F, 0.3F, 1000 * step});
        RUN_KERNEL(o, adamw, updates, WEIGHTS);
    }
}

/* Its codes are not compared, but they show in the next step's weights. */
static BlockMoment zero_moment(Operands *o, int count, int skew)
{
    Matrix absmax = operands_matrix(o, random_normal, TYPE_F32, 1, count / MOMENT_BLOCK + 1, 0);

    o->device->zero(o->device, absmax.data, absmax.columns * sizeof(float));
    return (BlockMoment){(uint8_t *)operands_place(o, NULL, count + skew) + skew, absmax.data};
}

/* Blocks that are whole, short or absent, at any alignment, in one launch with fp32 moments. */
static void adamw_8bit(Operands *o)
{
    static const int counts[] = {4096, 4370, 0, 7, 257, 2048 + 255};
    AdamwArgs updates[G_N_ELEMENTS(counts)];

    for (int i = 0; i < (int)G_N_ELEMENTS(counts); i++) {
        AdamwArgs *a = &updates[i];
        int room = MAX(counts[i], 1);

        *a = (AdamwArgs){.count = counts[i], 0.7F, 0.999F, 0.01F, 30, 0.1F, 0.001F, 1e-8F};
        a->weights = operands_matrix(o, random_normal, TYPE_F32, 1, room, i % 2).data;
        a->gradients = operands_matrix(o, random_normal, TYPE_F32, 1, room, 0).data;
        a->rounded = matrix_columns(operands_matrix(o, random_normal, o->type, 1, room, 0), 0, counts[i]);
        if (i == 3) {
            a->exp_avg = operands_place(o, NULL, room * sizeof(float));
            a->exp_avg_sq = operands_place(o, NULL, room * sizeof(float));
        } else {
            a->avg_8bit = zero_moment(o, room, i % 2);
            a->avg_sq_8bit = zero_moment(o, room, i % 2);
        }
    }
    for (int step = 0; step < 4; step++) {
        for (size_t i = 0; i < G_N_ELEMENTS(counts); i++)
            RUN_KERNEL(o, fill_normal, &(FillNormalArgs){(float *)updates[i].gradients, counts[i], step, 0, 0.3F});
        RUN_KERNEL(o, adamw, updates, G_N_ELEMENTS(counts));
    }
}

/* Slices of less than a round, of one tile, and of more, the last one ragged; then more arrays than one launch takes.
 */
static void sum_squares(Operands *o)
{
    enum {
        ARRAYS = 200
    };
    static const int counts[] = {0, 7, 70001, 600003};
    const float *values = operands_matrix(o, random_normal, TYPE_F32, 1, counts[3] + 3, 0).data;
    double *sums = operands_place(o, &o->score, sizeof(Score));
    Floats arrays[ARRAYS];

    for (int i = 0; i < 4; i++)
        arrays[i] = (Floats){values + (3 - i), counts[i]};
    RUN_KERNEL(o, sum_squares, arrays, 4, sums);
    for (int i = 0; i < ARRAYS; i++)
        arrays[i] = (Floats){values + i, i % 3 * (i % 50)};
    RUN_KERNEL(o, sum_squares, arrays, ARRAYS, sums + 1);
    o->device->download(o->device, &o->score, sums, sizeof(Score));
}

/* Of every size that fp16 holds, down through its subnormal numbers. Many lie halfway between two of them. */
static float any_size(RandomKey key, uint32_t i)
{
    uint32_t bits = random_bits(key, i);

    return float_from_bits((bits & 0x807ff000U) | (100 + i % 42) << 23 | (bits & 3 ? 0 : bits & 0xfffU));
}

static void rounding(Operands *o)
{
    CopyArgs args = {operands_matrix(o, any_size, TYPE_F32, 1, 20000, 0)};

    args.to = operands_matrix(o, draw_small_integer, o->type, 1, 20000, 0);
    RUN_KERNEL(o, copy, &args);
    RUN_KERNEL(o, copy, &(CopyArgs){args.to, args.from});
}

typedef struct {
    const char *name;
    void (*run)(Operands *);
    bool in_every_type;
    double tolerance;
    const char *emulated_matmuls;
} Case;

static const Case cases[] = {
    {"matmuls", matmuls, true},
    {"matmuls-without-the-library", matmuls_without_the_library, true, .emulated_matmuls = "none"},
    {"matmuls-that-the-library-refuses", matmuls_without_the_library, .emulated_matmuls = "refusing"},
    {"deep-matmuls", deep_matmuls, true},
    {"long-odd-matmuls", long_odd_matmuls, true, .emulated_matmuls = "fast"},
    {"embed-backward", embed_backward},
    {"column-sums", column_sums, true},
    {"norm", norm, true, 1e-5},
    {"norm-in-slices", norm_in_slices, false, 1e-5},
    {"attention-in-parts", attention_in_parts, false, 1e-5},
    {"grouped-heads", grouped_heads, false, 1e-5},
    {"long-loss", long_loss, false, 1e-6},
    {"overflow-shows", overflow_shows, true},
    {"adamw", adamw, true},
    {"adamw-8bit", adamw_8bit, true},
    {"sum-squares", sum_squares},
    {"rounding", rounding, true},
};

static void compare(Device *gpu, const Case *c, NumberType type)
{
    g_autoptr(GError) error = NULL;

    g_test_message("in %s", type_name(type));
    compare_with_host(gpu, c->run, type, (double[]){c->tolerance, c->tolerance, c->tolerance}, &error);
    g_assert_no_error(error);
}

static void test_case(const void *data)
{
    const Case *c = data;
    g_autoptr(GError) error = NULL;
    /* One for each case, since a GPU keeps its plans. */
    g_autoptr(Device) gpu = cuda_device_open(1, &error);

    g_assert_no_error(error);
    g_setenv("SPIN_EMULATED_MATMULS", c->emulated_matmuls ?: "", TRUE);
    for (NumberType type = 0; type < (c->in_every_type ? N_NUMBER_TYPES : 1); type++)
        if (type != TYPE_BF16 || !gpu->lacks_bf16)
            compare(gpu, c, type);
}

static void multiply_normal_numbers(Operands *o)
{
    MatmulArgs args = {0};

    args.a = operands_matrix(o, random_normal, TYPE_F32, 256, 256, 0);
    args.b = operands_matrix(o, random_normal, TYPE_F32, 256, 256, 0);
    args.c = operands_matrix(o, random_normal, TYPE_F32, 256, 256, 0);
    RUN_KERNEL(o, matmul, &args);
}

/* The same shape comes first in full precision, as it may in the self-test. GPUs without bf16 have no TF32 either. */
static void test_tf32(void)
{
    const Case *full = &(Case){.run = multiply_normal_numbers, .tolerance = 1e-5};
    g_autoptr(GError) error = NULL;
    g_autoptr(Device) gpu = cuda_device_open(1, &error);

    g_assert_no_error(error);
    g_unsetenv("SPIN_EMULATED_MATMULS");
    compare(gpu, full, TYPE_F32);
    gpu->allows_tf32 = true;
    compare(gpu, &(Case){.run = full->run, .tolerance = 2e-3}, TYPE_F32);
    g_assert_cmpint(compare_with_host(gpu, full->run, TYPE_F32, (double[N_NUMBER_TYPES]){full->tolerance}, NULL), ==,
                    gpu->lacks_bf16);
}

static void multiply_twice(Operands *o)
{
    for (int i = 0; i < 2; i++)
        multiply(o, 8, 24, 16, 2, 0);
}

static void test_fallback_is_logged(void)
{
    static const char *const settings[] = {"second", "none", "refusing"};

    if (g_test_subprocess()) {
        for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
            g_print("%s: ", settings[i]);
            test_case(&(Case){"", multiply_twice, .emulated_matmuls = settings[i]});
        }
        return;
    }
    g_test_trap_subprocess(NULL, 0, 0);
    g_test_trap_assert_passed();
    g_test_trap_assert_stdout(
        "second: none: cuBLASLt has no algorithm for the matmul 8 x 16 x 24 (NT, fp32), so a slow kernel computes it\n"
        "refusing: cuBLASLt has no algorithm for the matmul 8 x 16 x 24 (NT, fp32), so a slow kernel computes it\n");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_strconcat("/kernels/", cases[i].name, NULL);

        g_test_add_data_func(path, &cases[i], test_case);
    }
    g_test_add_func("/kernels/tf32", test_tf32);
    g_test_add_func("/emulated/fallback-is-logged", test_fallback_is_logged);
    return g_test_run();
}
