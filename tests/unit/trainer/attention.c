/* The CPU's attention gives the same bits however its rows are cut among threads. */
#include "tests/unit/trainer/support/workbench.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/device/scalar.h"

#define HEADS 3
#define WIDTH 21
#define QUERIES 280
#define KEYS 430

typedef struct {
    NumberType type;
    AttentionShape shape;
} Case;

static Matrix normal_matrix(Workbench *bench, NumberType type, int rows, int columns)
{
    g_autofree double *values = g_new(double, rows *columns);

    for (int i = 0; i < rows * columns; i++)
        values[i] = random_normal(bench->used, i);
    return upload_exact(bench->device, workbench_matrix(bench, type, rows, columns), (Exact){rows, columns, values});
}

/* All that both passes leave. Under a window, no query sees the long row's first keys. */
static GByteArray *run(const Case *c, int threads)
{
    static const int32_t query_starts[] = {0, 9, QUERIES}, key_starts[] = {0, 9, KEYS};
    Device *device = cpu_device_open(threads, NULL);
    Workbench bench = workbench_open(device);
    Rows queries = {2, QUERIES, QUERIES, .starts = query_starts}, keys = {2, KEYS, KEYS, .starts = key_starts};
    AttentionArgs args = {c->shape, &queries, &keys, .dropout = dropout_at(1, 0.1)};
    Matrix *of_queries[] = {&args.y, &args.dq, &args.q, &args.dy}, *of_keys[] = {&args.dk, &args.dv, &args.k, &args.v};
    GByteArray *results = g_byte_array_new();

    for (int i = 0; i < 4; i++) {
        *of_queries[i] = normal_matrix(&bench, c->type, QUERIES, HEADS * WIDTH);
        *of_keys[i] = normal_matrix(&bench, c->type, KEYS, WIDTH);
    }
    args.stats = workbench_take(&bench, sizeof(float) * QUERIES * HEADS * ATTENTION_STATS);
    device->kernels->attention(device, &args);
    device->kernels->attention_backward(device, &args);
    for (int i = 0; i < 4; i++) {
        const Matrix *m = i < 2 ? of_queries[i] : of_keys[i - 2];

        g_byte_array_append(results, m->data, m->rows * m->columns * type_bytes(m->type));
    }
    workbench_close(&bench);
    device_close(device);
    return results;
}

static void test_threads(const void *data)
{
    g_auto(GStrv) instruction_sets = cpu_instruction_sets();

    for (char **isa = instruction_sets; *isa; isa++) {
        g_setenv("SPIN_CPU_ISA", *isa, TRUE);

        g_autoptr(GByteArray) alone = run(data, 1), shared = run(data, 5);
        g_assert_cmpmem(shared->data, shared->len, alone->data, alone->len);
    }
}

int main(int argc, char **argv)
{
    static const Case whole = {TYPE_F32, {HEADS, 1, 0.2F}}, causal = {TYPE_F32, {HEADS, 1, 0.2F, true, 70}};
    static const Case in_bf16 = {TYPE_BF16, {HEADS, 1, 0.2F, false, 27}};

    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/attention/threads/no-mask", &whole, test_threads);
    g_test_add_data_func("/attention/threads/causal-window", &causal, test_threads);
    g_test_add_data_func("/attention/threads/window-in-bf16", &in_bf16, test_threads);
    return g_test_run();
}
