/*
 * The matmuls of the step benchmark's models, as shares of what the cores can do at most. The peak and the
 * contenders take turns, since a shared machine's speed drifts.
 */
#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>

#include "trainer/device/cpu/cpu.h"
#include "trainer/device/pages.h"

typedef struct {
    const char *model;
    int tokens, inputs, outputs;
    int count; /* in a step */
    bool transposed, frozen;
} Layer;

static const Layer layers[] = {
    {"gpt2", 1016, 768, 2304, 12},
    {"gpt2", 1016, 768, 768, 12},
    {"gpt2", 1016, 768, 3072, 12},
    {"gpt2", 1016, 3072, 768, 12},
    {"gpt2", 508, 768, 50257, 2, true},
    {"t5", 290, 512, 512, 72, true},
    {"t5", 290, 512, 2048, 12, true},
    {"t5", 290, 2048, 512, 12, true},
    {"t5", 290, 512, 32128, 1, true},
    {"bert", 300, 768, 768, 48, true},
    {"bert", 300, 768, 3072, 12, true},
    {"bert", 300, 3072, 768, 12, true},
    {"lora", 800, 576, 576, 60, true, true},
    {"lora", 800, 576, 192, 60, true, true},
    {"lora", 800, 576, 1536, 60, true, true},
    {"lora", 800, 1536, 576, 30, true, true},
    {"lora", 400, 576, 49152, 2, true, true},
    {"qwen3", 1022, 1024, 2048, 28, true, true},
    {"qwen3", 1022, 1024, 1024, 56, true, true},
    {"qwen3", 1022, 2048, 1024, 28, true, true},
    {"qwen3", 1022, 1024, 3072, 56, true, true},
    {"qwen3", 1022, 3072, 1024, 28, true, true},
    {"qwen3", 511, 1024, 151936, 2, true, true},
};

typedef enum {
    FORWARD,
    INPUT_GRADIENT,
    WEIGHT_GRADIENT,
    N_PASSES,
} Pass;

enum {
    PEAK,
    OWN,
    ONEDNN,
    BLAS,
    N_CONTENDERS,
};

typedef void Sgemm(const char *, const char *, const int *, const int *, const int *, const float *, const float *,
                   const int *, const float *, const int *, const float *, float *, const int *);

#define POOL_BYTES (512 << 20)
#define MAX_ROUNDS 99
#define MAX_TOKENS 2048

/* Operands are taken in turn from more memory than a cache holds, as a step's are. */
typedef struct {
    char *memory;
    size_t used;
} Pool;

typedef struct {
    double (*spin)(void);
    Device *own, *onednn;
    Sgemm *blas;
    NumberType type;
    int rounds;
    Pool inputs, outputs;
} Bench;

/* Independent multiply-adds in registers. Returns the operations done. */
#define DEFINE_SPIN(name, lanes, chains, ...)                                                            \
    __VA_ARGS__ static double name(void)                                                                 \
    {                                                                                                    \
        typedef float Vector __attribute__((vector_size((lanes) * sizeof(float))));                      \
        static _Thread_local volatile Vector memory;                                                     \
        Vector sums[chains], term = memory * 0 + 0.25F;                                                  \
        const int turns = 500000;                                                                        \
                                                                                                         \
        _Pragma("GCC unroll 24") for (int i = 0; i < (chains); i++) sums[i] = memory;                    \
        for (int turn = 0; turn < turns; turn++)                                                         \
            _Pragma("GCC unroll 24") for (int i = 0; i < (chains); i++) sums[i] = sums[i] * term + term; \
        _Pragma("GCC unroll 24") for (int i = 0; i < (chains); i++) memory = sums[i];                    \
        return 2.0 * turns * (chains) * (lanes);                                                         \
    }

#ifdef __x86_64__
DEFINE_SPIN(spin_avx512, 16, 24, __attribute__((target("avx512f"))))
DEFINE_SPIN(spin_avx2, 8, 14, __attribute__((target("avx2,fma"))))
DEFINE_SPIN(spin_baseline, 4, 14)
#else
DEFINE_SPIN(spin_baseline, 4, 24)
#endif

static void choose_spin(Bench *bench, const char *isa)
{
    bench->spin = spin_baseline;
#ifdef __x86_64__
    if (!g_str_equal(isa, "baseline"))
        bench->spin = g_str_equal(isa, "avx2") ? spin_avx2 : spin_avx512;
#endif
}

static Matrix pool_take(Pool *pool, NumberType type, int64_t rows, int64_t columns)
{
    Matrix m = {NULL, type, rows, columns, round_up(columns, 64)};
    size_t bytes = rows * m.stride * type_bytes(type);

    if (pool->used + bytes > POOL_BYTES)
        pool->used = 0;
    m.data = pool->memory + pool->used;
    pool->used += bytes;
    return m;
}

static MatmulArgs matmul_of(Bench *bench, const Layer *layer, Pass pass)
{
    int rows = layer->transposed ? layer->outputs : layer->inputs, columns = layer->inputs + layer->outputs - rows;
    Pool *in = &bench->inputs, *out = &bench->outputs;
    Matrix x = pool_take(pass == INPUT_GRADIENT ? out : in, bench->type, layer->tokens, layer->inputs);
    Matrix y = pool_take(pass == FORWARD ? out : in, bench->type, layer->tokens, layer->outputs);
    Matrix w =
        pass == WEIGHT_GRADIENT ? pool_take(out, TYPE_F32, rows, columns) : pool_take(in, bench->type, rows, columns);

    if (pass == FORWARD)
        return (MatmulArgs){x, w, y, .b_transposed = layer->transposed};
    if (pass == INPUT_GRADIENT)
        return (MatmulArgs){y, w, x, .b_transposed = !layer->transposed};
    return (MatmulArgs){layer->transposed ? y : x, layer->transposed ? x : y, w, .a_transposed = true};
}

/* Fortran's matrices lie by columns, so it computes the transpose. */
static void blas_matmul(Sgemm *sgemm, const MatmulArgs *p)
{
    int m = (int)p->c.rows, n = (int)p->c.columns, k = (int)(p->a_transposed ? p->a.rows : p->a.columns);

    sgemm(p->b_transposed ? "T" : "N", p->a_transposed ? "T" : "N", &n, &m, &k, &(float){1}, p->b.data,
          &(int){(int)p->b.stride}, p->a.data, &(int){(int)p->a.stride}, &(float){0}, p->c.data,
          &(int){(int)p->c.stride});
}

static double operations_of(const Layer *layer)
{
    return 2.0 * layer->tokens * layer->inputs * layer->outputs;
}

static double peak_rate(const Bench *bench)
{
    double rate = 0;

#pragma omp parallel reduction(+ : rate)
    {
        double start = omp_get_wtime(), operations = bench->spin();

        rate += operations / (omp_get_wtime() - start);
    }
    return rate;
}

static double time_once(Bench *bench, int contender, const Layer *layer, Pass pass)
{
    if (contender == PEAK)
        return operations_of(layer) / peak_rate(bench);

    MatmulArgs args = matmul_of(bench, layer, pass);
    Device *device = contender == OWN ? bench->own : bench->onednn;
    double start = omp_get_wtime();

    if (contender == BLAS)
        blas_matmul(bench->blas, &args);
    else
        device->kernels->matmul(device, &args);
    return omp_get_wtime() - start;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int contenders_of(const Bench *bench)
{
    return bench->blas ? N_CONTENDERS : BLAS;
}

static void print_figures(const Bench *bench, double operations, const double seconds[N_CONTENDERS])
{
    printf(" %.0f |", operations / seconds[PEAK] / 1e9);
    for (int i = OWN; i < contenders_of(bench); i++)
        printf(" %.0f, %.0f%% |", operations / seconds[i] / 1e9, 100 * seconds[PEAK] / seconds[i]);
    putchar('\n');
    fflush(stdout);
}

/* Adds the medians, as often as a step has the matmul, to `totals`. */
static void measure(Bench *bench, const Layer *layer, Pass pass, double totals[N_CONTENDERS])
{
    static const char *const names[N_PASSES] = {"forward", "input gradient", "weight gradient"};
    double seconds[N_CONTENDERS][MAX_ROUNDS], medians[N_CONTENDERS] = {0};

    for (int round = 0; round < bench->rounds; round++)
        for (int i = 0; i < contenders_of(bench); i++)
            seconds[i][round] = time_once(bench, i, layer, pass);
    for (int i = 0; i < contenders_of(bench); i++) {
        qsort(seconds[i], bench->rounds, sizeof(double), compare_doubles);
        medians[i] = seconds[i][bench->rounds / 2];
        totals[i] += medians[i] * layer->count;
    }
    printf("| %s | %d x %d x %d, %s |", layer->model, layer->tokens, layer->inputs, layer->outputs, names[pass]);
    print_figures(bench, operations_of(layer), medians);
}

static void measure_model(Bench *bench, const char *model, int tokens)
{
    double operations = 0, totals[N_CONTENDERS] = {0};

    for (size_t i = 0; i < G_N_ELEMENTS(layers); i++) {
        Layer layer = layers[i];

        layer.tokens = tokens ? tokens : layer.tokens;
        for (Pass pass = 0; g_str_equal(layer.model, model) && pass < (layer.frozen ? WEIGHT_GRADIENT : N_PASSES);
             pass++) {
            measure(bench, &layer, pass, totals);
            operations += operations_of(&layer) * layer.count;
        }
    }
    printf("| **%s** | all %.0f GFLOP of a step |", model, operations / 1e9);
    print_figures(bench, operations, totals);
}

static Device *open_cpu(const char *matmuls, int threads, GError **error)
{
    g_setenv("SPIN_CPU_PRODUCTS", matmuls, TRUE);
    return cpu_device_open(threads, error);
}

static bool bench_open(Bench *bench, int threads, const char *blas, GError **error)
{
    void *library = blas ? dlopen(blas, RTLD_LAZY) : NULL;

    if (blas && !(library && (bench->blas = dlsym(library, "sgemm_"))))
        return fail(error, SPIN_ERROR_INPUT, "%s", dlerror());
    if (!(bench->own = open_cpu("own", threads, error)) || !(bench->onednn = open_cpu("onednn", threads, error)) ||
        !(bench->inputs.memory = pages_map(POOL_BYTES, error)) ||
        !(bench->outputs.memory = pages_map(POOL_BYTES, error)))
        return false;
    for (size_t i = 0; i < POOL_BYTES / sizeof(uint32_t); i++)
        /* Ordinary numbers, read as one fp32 or as two bf16. */
        ((uint32_t *)bench->inputs.memory)[i] = (random_bits(0, i) & 0x80ff80ffU) | 0x3c003c00U;
    bench->own->zero(bench->own, bench->outputs.memory, POOL_BYTES);
    return true;
}

int main(int argc, char **argv)
{
    static const char *const models[] = {"gpt2", "t5", "bert", "lora", "qwen3", NULL};
    Bench bench = {.rounds = 5};
    int threads = omp_get_num_procs(), tokens = 0;
    gboolean bf16 = FALSE;
    g_autofree char *only = NULL, *blas = NULL;
    g_autoptr(GError) error = NULL;
    g_autoptr(GOptionContext) context = g_option_context_new("- time matmuls beside the cores' peak");
    const GOptionEntry options[] = {
        {"row", 0, 0, G_OPTION_ARG_STRING, &only, "Only gpt2, t5, bert, lora or qwen3", "NAME"},
        {"tokens", 0, 0, G_OPTION_ARG_INT, &tokens, "Instead of each model's own; at most 2048", "N"},
        {"threads", 0, 0, G_OPTION_ARG_INT, &threads, "Instead of one for each core", "N"},
        {"rounds", 0, 0, G_OPTION_ARG_INT, &bench.rounds, "Whose median is taken; at most 99", "N"},
        {"bf16", 0, 0, G_OPTION_ARG_NONE, &bf16, "Instead of fp32. The peak is still fp32's", NULL},
        {"blas", 0, 0, G_OPTION_ARG_FILENAME, &blas, "Also its sgemm; PyTorch's is in libtorch_cpu.so", "LIBRARY"},
        {NULL},
    };

    g_option_context_add_main_entries(context, options, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error) || argc > 1 || threads < 1 || tokens < 0 ||
        tokens > MAX_TOKENS || bench.rounds < 1 || bench.rounds > MAX_ROUNDS || (bf16 && blas) ||
        (only && !g_strv_contains(models, only)) || !bench_open(&bench, threads, blas, &error)) {
        g_autofree char *help = g_option_context_get_help(context, TRUE, NULL);

        g_printerr("%s\n", error ? error->message : help);
        return 2;
    }

    g_auto(GStrv) instruction_sets = cpu_instruction_sets();
    const char *isa = g_getenv("SPIN_CPU_ISA") ?: instruction_sets[0];
    bench.type = bf16 ? TYPE_BF16 : TYPE_F32;
    choose_spin(&bench, isa);
    printf("GFLOP/s and share of the peak: %s, %s, threads: %d\n\n", isa, bf16 ? "bf16" : "fp32", threads);
    printf("| Row | Tokens x inputs x outputs | Peak | Spin | oneDNN |%s\n", blas ? " BLAS |" : "");
    printf("|---|---|---|---|---|%s\n", blas ? "---|" : "");
    for (const char *const *model = models; *model; model++)
        if (!only || g_str_equal(only, *model))
            measure_model(&bench, *model, tokens);
    return 0;
}
