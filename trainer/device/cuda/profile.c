/* Times each call of the Kernels between two events. While the GPU is ahead of the host, that includes the launch. */
#include <stdio.h>

#include "trainer/device/cuda/cuda_device.h"

typedef struct {
    char *name;
    cudaEvent_t start, end;
    int calls;
    float ms;
} Timing;

static cudaEvent_t record_event(Cuda *cuda)
{
    cudaEvent_t event = NULL;

    cuda_succeeded(cuda, cudaEventCreateWithFlags(&event, cudaEventDefault) ?: cudaEventRecord(event, cuda->stream));
    return event;
}

#define TIME(name, call)                                  \
    Timing timing = {name, record_event((Cuda *)device)}; \
                                                          \
    cuda_kernels.call;                                    \
    timing.end = record_event((Cuda *)device);            \
    g_array_append_val(((Cuda *)device)->timings, timing)

// clang-format off
#define PLAIN_KERNELS(F) \
    F(mean_pool, PoolArgs) F(mean_pool_backward, PoolArgs) \
    F(preference, PreferenceArgs) F(scale_rows, ScaleRowsArgs) \
    F(embed, EmbedArgs) F(embed_backward, EmbedArgs) F(column_sums, ColumnSumsArgs) F(add_dropout, AddDropoutArgs) \
    F(layer_norm, NormArgs) F(layer_norm_backward, NormArgs) F(activate, ActivateArgs) \
    F(activate_backward, ActivateArgs) F(rope, RopeArgs) F(attention, AttentionArgs) \
    F(head_norm, HeadNormArgs) F(head_norm_backward, HeadNormArgs) \
    F(attention_backward, AttentionArgs) F(cross_entropy, CrossEntropyArgs) F(copy, CopyArgs) \
    F(value_loss, ValueLossArgs) F(dequantize, DequantizeArgs) F(fill_normal, FillNormalArgs)
// clang-format on

#define DEFINE(name, Args)                                     \
    static void timed_##name(Device *device, const Args *args) \
    {                                                          \
        TIME(g_strdup(#name), name(device, args));             \
    }
PLAIN_KERNELS(DEFINE)

static void timed_matmul(Device *device, const MatmulArgs *args)
{
    TIME(cuda_matmul_name(args), matmul(device, args));
}

static void timed_sum_squares(Device *device, const Floats *arrays, int count, double *sum)
{
    TIME(g_strdup("sum_squares"), sum_squares(device, arrays, count, sum));
}

static void timed_adamw(Device *device, const AdamwArgs *updates, int count)
{
    TIME(g_strdup("adamw"), adamw(device, updates, count));
}

#define LIST(name, Args) .name = timed_##name,
static const Kernels timed_kernels = {
    .matmul = timed_matmul, .sum_squares = timed_sum_squares, .adamw = timed_adamw, PLAIN_KERNELS(LIST)};

/* The three that are listed by name, and one for each of the others. */
#define COUNT(name, Args) 1 + // NOLINT(bugprone-macro-parentheses)
G_STATIC_ASSERT(PLAIN_KERNELS(COUNT) 3 == sizeof(Kernels) / sizeof(void (*)(void)));

static int longest_first(const void *a, const void *b)
{
    return (((const Timing *)a)->ms < ((const Timing *)b)->ms) - (((const Timing *)a)->ms > ((const Timing *)b)->ms);
}

/* Adds each timing to the first of its name, and returns the sum of all. */
static float add_up(Cuda *cuda, GArray *timings)
{
    g_autoptr(GHashTable) firsts = g_hash_table_new(g_str_hash, g_str_equal);
    float total_ms = 0;

    for (guint i = 0; i < timings->len; i++) {
        Timing *timing = &g_array_index(timings, Timing, i),
               *first = g_hash_table_lookup(firsts, timing->name) ?: timing;
        float ms = 0;

        cuda_succeeded(cuda,
                       cudaEventSynchronize(timing->end) ?: cudaEventElapsedTime(&ms, timing->start, timing->end));
        g_hash_table_insert(firsts, first->name, first);
        first->calls++;
        first->ms += ms;
        total_ms += ms;
    }
    return total_ms;
}

static void print_table(Cuda *cuda, GArray *timings)
{
    float total_ms = add_up(cuda, timings);

    g_array_sort(timings, longest_first);
    printf("profile: %9s %6s %6s  kernel\n", "ms", "share", "calls");
    for (guint i = 0; i < timings->len; i++) {
        const Timing *timing = &g_array_index(timings, Timing, i);

        if (timing->calls)
            printf("profile: %9.3f %5.1f%% %6d  %s\n", timing->ms, 100 * timing->ms / total_ms, timing->calls,
                   timing->name);
    }
    printf("profile: %9.3f %6s %6u  all\n", total_ms, "", timings->len);
    fflush(stdout);
}

static void timing_clear(void *data)
{
    Timing *timing = data;

    g_free(timing->name);
    g_clear_pointer(&timing->start, cudaEventDestroy);
    g_clear_pointer(&timing->end, cudaEventDestroy);
}

void cuda_profile(Device *device, bool on)
{
    Cuda *cuda = (Cuda *)device;

    device->kernels = on ? &timed_kernels : &cuda_kernels;
    if (on) {
        cuda->timings = g_array_new(FALSE, FALSE, sizeof(Timing));
        g_array_set_clear_func(cuda->timings, timing_clear);
    } else {
        print_table(cuda, cuda->timings);
        g_clear_pointer(&cuda->timings, g_array_unref);
    }
}
