/*
 * The GPU's attention beside the CPU's, on layouts drawn at random: what the table of cases cannot reach through a
 * tape, such as long padding, no rows at all and destinations that accumulate. With `-m thorough` it draws many more.
 */
#include "tests/unit/trainer/support/workbench.h"
#include "trainer/device/loader/cuda_loader.h"
#include "trainer/device/scalar.h"

#define MAX_ROWS 3
#define MAX_REACH 40
#define QUICK_LAYOUTS 9
#define QUICK_WINDOWS 6
#define THOROUGH_LAYOUTS 300
#define DRAW(random, least, most) g_rand_int_range(random, least, (most) + 1)

static Device *gpu;

typedef struct {
    NumberType type;
    AttentionShape shape;
    int width, buckets, reach;
    uint8_t of_offset[2 * MAX_REACH + 1];
    Rows rows[2]; /* of queries and of keys */
    int32_t starts[2][MAX_ROWS + 1];
    double dropout;
    bool accumulates, trains;
} Layout;

/* Lengths crowd round the edges of fragments and tiles. */
static int draw_length(GRand *random, int most)
{
    return g_rand_boolean(random) ? DRAW(random, 1, most) : 16 * DRAW(random, 1, most / 16) + DRAW(random, -1, 1);
}

static void draw_rows(GRand *random, Layout *l, int count)
{
    int most = l->width > 64 ? 80 : 144;

    for (int row = 0; row < count; row++) {
        int queries = draw_length(random, most), keys = g_rand_boolean(random) ? queries : draw_length(random, most);
        int lengths[] = {l->shape.causal ? MIN(queries, keys) : queries, row == 0 ? MAX(keys, 2) : keys};

        for (int side = 0; side < 2; side++) {
            l->starts[side][row + 1] = l->starts[side][row] + lengths[side];
            l->rows[side].longest = MAX(l->rows[side].longest, lengths[side]);
        }
    }
    for (int side = 0; side < 2; side++) {
        l->rows[side].count = count;
        l->rows[side].first = 3;
        l->rows[side].longest += DRAW(random, 0, 1) * 70;
        l->rows[side].tokens = l->starts[side][count] + (count ? DRAW(random, 0, 2) : 1) * 45;
    }
}

/* A width of 0 is drawn too. */
static Layout draw_layout(int seed, int rows, int width)
{
    static const int widths[] = {3, 8, 16, 24, 40, 64, 64, 70, 96, 128, 136, MAX_HEAD_WIDTH};
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    Layout l = {.type = seed % N_NUMBER_TYPES, .width = widths[DRAW(random, 0, G_N_ELEMENTS(widths) - 1)]};

    l.width = width ?: l.width;
    if (l.type == TYPE_BF16 && gpu->lacks_bf16)
        l.type = TYPE_F16;
    l.shape.key_heads = l.width > 64 ? 1 : DRAW(random, 1, 2);
    l.shape.heads = l.shape.key_heads * DRAW(random, 1, 2);
    l.shape.scale = 1 / sqrtf((float)l.width);
    l.shape.causal = g_rand_boolean(random);
    l.dropout = DRAW(random, 0, 1) * 0.2;
    l.accumulates = DRAW(random, 0, 3) == 0;
    l.trains = DRAW(random, 0, 5) > 0;
    l.buckets = l.width < MAX_HEAD_WIDTH && g_rand_boolean(random) ? DRAW(random, 2, 40) : 0;
    l.reach = DRAW(random, 1, MAX_REACH);
    for (int i = 0; l.buckets && i <= 2 * l.reach; i++)
        l.of_offset[i] = i % l.buckets;
    draw_rows(random, &l, rows);
    return l;
}

/* Every matrix is an allocation of its own, so that the emulation sees a step beyond it. */
typedef struct {
    Device *device;
    GArray *matrices;
    Rows rows[2];
    AttentionArgs args;
} Side;

static size_t bytes_of(Matrix m)
{
    return m.rows * m.columns * type_bytes(m.type);
}

static Matrix normal_matrix(Side *side, NumberType type, int64_t rows, int64_t columns, double mean)
{
    Matrix m = matrix_dense(NULL, type, rows, columns);
    g_autofree double *values = g_new(double, rows *columns);

    for (int64_t i = 0; i < rows * columns; i++)
        values[i] = mean + random_normal(random_derive(1, side->matrices->len), i);
    m.data = side->device->allocate(side->device, bytes_of(m), NULL);
    g_array_append_val(side->matrices, m);
    return upload_exact(side->device, m, (Exact){rows, columns, values});
}

static void side_clear(Side *side)
{
    for (size_t i = 0; i < side->matrices->len; i++) {
        Matrix m = g_array_index(side->matrices, Matrix, i);

        side->device->release(side->device, m.data, bytes_of(m));
    }
    g_array_unref(side->matrices);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Side, side_clear)

static void side_init(Side *side, Device *device, const Layout *l)
{
    AttentionArgs *a = &side->args;

    *side = (Side){device, g_array_new(FALSE, FALSE, sizeof(Matrix)), {l->rows[0], l->rows[1]}};
    *a = (AttentionArgs){l->shape, &side->rows[0], &side->rows[1], .dropout = dropout_at(5, l->dropout),
                         .buckets = {l->reach, l->of_offset}};

    Matrix *matrices[2][4] = {{&a->q, &a->y, &a->dy, &a->dq}, {&a->k, &a->v, &a->dk, &a->dv}};
    for (int i = 0; i < 2; i++) {
        void *starts = normal_matrix(side, TYPE_F32, 1, l->rows[i].count + 1, 0).data;

        device->upload(device, starts, l->starts[i], (l->rows[i].count + 1) * sizeof(int32_t));
        side->rows[i].starts = starts;
        for (int j = 0; j < 4; j++)
            *matrices[i][j] = normal_matrix(side, l->type, l->rows[i].tokens,
                                            (i ? l->shape.key_heads : l->shape.heads) * l->width, 0);
    }
    /* The backward pass reads y. */
    a->y.accumulate = l->accumulates && !l->trains;
    a->dq.accumulate = a->dk.accumulate = a->dv.accumulate = l->accumulates;
    if (l->trains)
        a->stats = normal_matrix(side, TYPE_F32, l->rows[0].tokens, l->shape.heads * ATTENTION_STATS, 0).data;
    /* Scores this high overflow a naive softmax; in fp32 their rounding alone would pass the tolerance. */
    if (l->buckets)
        a->bias = normal_matrix(side, TYPE_F32, l->buckets, l->shape.heads, l->type == TYPE_F32 ? 0 : 100);
}

static void run(Side *side, Device *device, const Layout *l)
{
    g_autoptr(GError) error = NULL;

    side_init(side, device, l);
    device->kernels->attention(device, &side->args);
    if (l->buckets && l->trains)
        side->args.dbias = normal_matrix(side, TYPE_F32, l->buckets, l->shape.heads, 0);
    if (l->trains)
        device->kernels->attention_backward(device, &side->args);
    device->check(device, &error);
    g_assert_no_error(error);
}

static void compare(const char *name, int seed, const Layout *l, Matrix on_gpu, Matrix on_cpu)
{
    g_autofree char *what = g_strdup_printf("%s of layout %d", name, seed);
    g_autofree double *values = download_exact(gpu, on_gpu).values;
    g_autofree double *expected = download_exact(gpu->host, on_cpu).values;

    if (l->rows[0].count == 0)
        g_assert_cmpmem(values, on_gpu.rows * on_gpu.columns * sizeof(double), expected,
                        on_cpu.rows * on_cpu.columns * sizeof(double));
    else
        assert_close(what, values, expected, on_cpu.rows * on_cpu.columns, tolerance_of(l->type));
}

static void check(int seed, Layout l)
{
    g_auto(Side) tested, peer;

    run(&tested, gpu, &l);
    run(&peer, gpu->host, &l);
    compare("y", seed, &l, tested.args.y, peer.args.y);
    compare("dq", seed, &l, tested.args.dq, peer.args.dq);
    compare("dk", seed, &l, tested.args.dk, peer.args.dk);
    compare("dv", seed, &l, tested.args.dv, peer.args.dv);
    if (tested.args.dbias.data)
        compare("dbias", seed, &l, tested.args.dbias, peer.args.dbias);
}

static void check_layout(int seed, int rows, int width)
{
    check(seed, draw_layout(seed, rows, width));
}

static void test_random_layouts(void)
{
    for (int seed = 0; seed < (g_test_thorough() ? THOROUGH_LAYOUTS : QUICK_LAYOUTS) && !g_test_failed(); seed++)
        check_layout(seed, 1 + seed / N_NUMBER_TYPES % MAX_ROWS, 0);
}

/* Every query has to see a key, so there are never more queries than keys. */
static void test_random_windows(void)
{
    for (int seed = 0; seed < (g_test_thorough() ? THOROUGH_LAYOUTS : QUICK_WINDOWS) && !g_test_failed(); seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        Layout l = draw_layout(seed, 0, 0);

        l.shape.causal = true;
        draw_rows(random, &l, 1 + seed % 2);
        l.shape.causal = seed / N_NUMBER_TYPES % 2;
        l.shape.window = 1 + draw_length(random, 64);
        check(seed, l);
    }
}

/* Those of ModernBERT, Phi-3, Qwen3 and Gemma 3, with grouped keys and a row of several windows. */
static void test_common_heads(void)
{
    static const int widths[] = {64, 96, 128, 256};

    for (size_t i = 0; i < G_N_ELEMENTS(widths); i++)
        check(widths[i], (Layout){gpu->lacks_bf16 ? TYPE_F16 : TYPE_BF16,
                                  {2, 1, 1 / sqrtf((float)widths[i]), i > 0, 19},
                                  widths[i],
                                  .rows = {{1, 70, 70}, {1, 70, 70}},
                                  .starts = {{0, 70}, {0, 70}},
                                  .trains = true});
}

/* In bf16, the rounding of y alone would put this one's far bucket out by more than the tolerance. */
static void test_bias_gradient(void)
{
    check_layout(64, 1, 0);
}

static void test_no_rows(void)
{
    for (int seed = 0; seed < QUICK_LAYOUTS; seed++)
        check_layout(seed, 0, 0);
}

static void test_widest_head(void)
{
    for (int seed = 0; seed < 2; seed++)
        check_layout(seed, 1, MAX_HEAD_WIDTH);
}

/* GPT-2's heads have no limit, and these leave room for no warpgroup. */
static void test_fewer_warps(void)
{
    check_layout(TYPE_F16, 1, 2 * MAX_HEAD_WIDTH + 8);
}

static void test_too_wide(void)
{
    Layout l = {TYPE_F32, {1, 1, 1}, 4096, .rows = {{1, 1, 1}, {1, 1, 1}}, .starts = {{0, 1}, {0, 1}}};
    g_autoptr(GError) error = NULL;
    g_auto(Side) side;

    side_init(&side, gpu, &l);
    gpu->kernels->attention(gpu, &side.args);
    g_assert_false(gpu->check(gpu, &error));
    g_assert_nonnull(strstr(error->message, "heads 4096 wide"));
}

typedef struct {
    const char *path;
    const char *capability; /* if the GPU is emulated: 75 has the least shared memory, and no bf16 */
    void (*run)(void);
} Test;

static void run_on_gpu(const void *data)
{
    const Test *test = data;
    g_autoptr(GError) error = NULL;

    g_setenv("SPIN_EMULATED_GPU", test->capability, TRUE);
    gpu = cuda_device_open(1, &error);
    g_assert_no_error(error);
    test->run();
    device_close(gpu);
}

int main(int argc, char **argv)
{
    static const Test tests[] = {{"/attention/random-layouts", "86", test_random_layouts},
                                 {"/attention/random-layouts-on-hopper", "90", test_random_layouts},
                                 {"/attention/random-windows", "86", test_random_windows},
                                 {"/attention/random-windows-on-hopper", "90", test_random_windows},
                                 {"/attention/common-heads-on-turing", "75", test_common_heads},
                                 {"/attention/common-heads-on-hopper", "90", test_common_heads},
                                 {"/attention/fewer-warps-on-hopper", "90", test_fewer_warps},
                                 {"/attention/bias-gradient", "86", test_bias_gradient},
                                 {"/attention/no-rows", "75", test_no_rows},
                                 {"/attention/widest-head", "75", test_widest_head},
                                 {"/attention/too-wide", "90", test_too_wide}};

    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(tests); i++)
        g_test_add_data_func(tests[i].path, &tests[i], run_on_gpu);
    return g_test_run();
}
