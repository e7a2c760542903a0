#include "trainer/device/cpu/cpu.h"

#include <omp.h>
#ifdef __x86_64__
#include <sys/platform/x86.h>
#endif

#include "syncset/protocol/onednn_names.h"
#include "trainer/device/cpu/onednn.h"

/* In multiplications. */
#define LARGE_BF16_MATMUL (1 << 23)
/* oneDNN gets a quantized matrix dequantized, for this many columns of the result at a time. */
#define SLICE_COLUMNS 512

typedef struct {
    CpuContext context;
    const Kernels *own_kernels;

    Onednn *onednn;                      /* NULL unless it computes some matmuls. */
    Kernels kernels_with_onednn;         /* Our own, but for `matmul`. */
    int64_t onednn_from[N_NUMBER_TYPES]; /* It gets the matmuls with at least this many multiplications. */
    Scratch slice;
} CpuDevice;

static void *cpu_allocate(Device *device, size_t bytes, GError **error)
{
    return pages_map(bytes, error);
}

static void cpu_release(Device *device, void *memory, size_t bytes)
{
    pages_unmap(memory, bytes);
}

static void cpu_zero(Device *device, void *memory, size_t bytes)
{
#pragma omp parallel for if (bytes > HUGE_PAGE_BYTES)
    for (size_t at = 0; at < bytes; at += HUGE_PAGE_BYTES)
        memset((char *)memory + at, 0, MIN(HUGE_PAGE_BYTES, bytes - at));
}

static void cpu_copy(Device *device, void *to, const void *from, size_t bytes)
{
#pragma omp parallel for if (bytes > HUGE_PAGE_BYTES)
    for (size_t at = 0; at < bytes; at += HUGE_PAGE_BYTES)
        memcpy((char *)to + at, (const char *)from + at, MIN(HUGE_PAGE_BYTES, bytes - at));
}

static bool cpu_check(Device *device, GError **error)
{
    const CpuContext *cpu = (CpuContext *)device;

    if (cpu->failure)
        g_propagate_error(error, g_error_copy(cpu->failure));
    return !cpu->failure;
}

static void cpu_close(Device *device)
{
    CpuDevice *cpu = (CpuDevice *)device;

    g_clear_pointer(&cpu->onednn, onednn_close);
    pages_unmap(cpu->context.scratch.data, cpu->context.scratch.bytes);
    pages_unmap(cpu->slice.data, cpu->slice.bytes);
    g_clear_error(&cpu->context.failure);
    g_free(cpu);
}

typedef struct {
    const char *name;
    const Kernels *kernels;
} InstructionSet;

#define MAX_INSTRUCTION_SETS 4

static int usable_instruction_sets(InstructionSet sets[MAX_INSTRUCTION_SETS])
{
    int count = 0;

#ifdef __x86_64__
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");

    if (avx512 && __builtin_cpu_supports("avx512bf16"))
        sets[count++] = (InstructionSet){"avx512_bf16", &kernels_avx512_bf16};
    if (avx512)
        sets[count++] = (InstructionSet){"avx512", &kernels_avx512};
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        sets[count++] = (InstructionSet){"avx2", &kernels_avx2};
#endif
    sets[count++] = (InstructionSet){"baseline", &kernels_baseline};
    return count;
}

char **cpu_instruction_sets(void)
{
    InstructionSet sets[MAX_INSTRUCTION_SETS];
    int count = usable_instruction_sets(sets);
    char **names = g_new0(char *, count + 1);

    for (int i = 0; i < count; i++)
        names[i] = g_strdup(sets[i].name);
    return names;
}

static const Kernels *choose_kernels(GError **error)
{
    const char *wanted = g_getenv("SPIN_CPU_ISA");
    InstructionSet sets[MAX_INSTRUCTION_SETS];
    int count = usable_instruction_sets(sets);

    for (int i = 0; i < count; i++)
        if (!wanted || g_str_equal(wanted, sets[i].name))
            return sets[i].kernels;

    g_auto(GStrv) names = cpu_instruction_sets();
    g_autofree char *list = g_strjoinv(", ", names);
    fail(error, SPIN_ERROR_INPUT, "SPIN_CPU_ISA is \"%s\", but this machine runs only: %s", wanted, list);
    return NULL;
}

/* The controller asks a node the same, with NODE_USES_ONEDNN. */
static bool has_amx(void)
{
#ifdef __x86_64__
    return CPU_FEATURE_ACTIVE(AMX_BF16);
#else
    return false;
#endif
}

/* A slice is small enough for the overhead that the memory estimate allows. */
static void matmul_in_slices(CpuDevice *cpu, const MatmulArgs *args)
{
    Device *device = &cpu->context.device;
    int64_t depth = matmul_depth(args);
    void *room = scratch_reserve(&cpu->slice, SLICE_COLUMNS * depth * type_bytes(args->b.type), &cpu->context.failure);

    for (int64_t first = 0; room && first < args->c.columns; first += SLICE_COLUMNS) {
        int64_t count = MIN(SLICE_COLUMNS, args->c.columns - first);
        MatmulArgs slice = *args;

        slice.b = args->b_transposed ? matrix_dense(room, args->b.type, count, depth)
                                     : matrix_dense(room, args->b.type, depth, count);
        slice.c = matrix_columns(args->c, first, count);
        slice.bias = args->bias ? args->bias + first : NULL;
        slice.quantized_b = NULL;
        cpu->own_kernels->dequantize(
            device, &(DequantizeArgs){quantized_from(*args->quantized_b, args->b_transposed ? first : 0,
                                                     args->b_transposed ? 0 : first),
                                      slice.b});
        if (!onednn_matmul(cpu->onednn, &cpu->context, &slice))
            cpu->own_kernels->matmul(device, &slice);
    }
}

static void matmul_with_onednn(Device *device, const MatmulArgs *args)
{
    CpuDevice *cpu = (CpuDevice *)device;
    bool is_large = args->c.rows * args->c.columns * matmul_depth(args) >= cpu->onednn_from[args->a.type];
    bool is_for_onednn = is_large && !is_matvec(args);

    if (is_for_onednn && args->quantized_b)
        matmul_in_slices(cpu, args);
    else if (!is_for_onednn || !onednn_matmul(cpu->onednn, &cpu->context, args))
        cpu->own_kernels->matmul(device, args);
}

/*
 * oneDNN is for AMX, which our own kernel does not use. It takes a tenth of a second to generate its code, which small
 * matmuls never win back.
 */
static bool choose_matmul(CpuDevice *cpu, GError **error)
{
    const char *wanted = g_getenv(MATMUL_VARIABLE);
    bool is_forced = g_strcmp0(wanted, "onednn") == 0;

    if (wanted && !is_forced)
        return g_str_equal(wanted, "own") ||
               fail(error, SPIN_ERROR_INPUT, MATMUL_VARIABLE " is \"%s\"; it must be onednn or own", wanted);
    if (!is_forced && !has_amx())
        return true;
    cpu->onednn = onednn_open(error);
    if (!cpu->onednn)
        return false;
    if (!is_forced && !onednn_uses_amx(cpu->onednn)) {
        g_clear_pointer(&cpu->onednn, onednn_close);
        return true;
    }
    cpu->onednn_from[TYPE_F32] = is_forced ? 0 : INT64_MAX;
    cpu->onednn_from[TYPE_BF16] = is_forced ? 0 : LARGE_BF16_MATMUL;
    cpu->onednn_from[TYPE_F16] = INT64_MAX;
    cpu->kernels_with_onednn = *cpu->own_kernels;
    cpu->kernels_with_onednn.matmul = matmul_with_onednn;
    cpu->context.device.kernels = &cpu->kernels_with_onednn;
    cpu->context.device.plans_shapes[TYPE_BF16] = true;
    return true;
}

Device *cpu_host_open(int threads, GError **error)
{
    CpuDevice *cpu = g_new0(CpuDevice, 1);
    Device *device = &cpu->context.device;

    cpu->own_kernels = choose_kernels(error);
    *device = (Device){.kernels = cpu->own_kernels,
                       .host = device,
                       .allocate = cpu_allocate,
                       .release = cpu_release,
                       .zero = cpu_zero,
                       .upload = cpu_copy,
                       .download = cpu_copy,
                       .check = cpu_check,
                       .close = cpu_close};
    omp_set_dynamic(false);
    omp_set_num_threads(threads);
    if (!cpu->own_kernels)
        g_clear_pointer(&device, cpu_close);
    return device;
}

Device *cpu_device_open(int threads, GError **error)
{
    Device *device = cpu_host_open(threads, error);

    if (device && !choose_matmul((CpuDevice *)device, error))
        g_clear_pointer(&device, cpu_close);
    return device;
}
