#include "agent/host/gpu_probe.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "syncset/protocol/messages.h"
#include "trainer/device/loader/cuda_loader.h"
#include "trainer/device/self_test.h"

static Finding *loaded(const char *item, void *library)
{
    g_autofree char *path = realpath(library_path(library), NULL);

    return finding_printf(item, FINDING_OK, "%s", path ?: library_path(library));
}

static Finding *find_library(const char *item, const NvidiaLibrary *wanted)
{
    g_autoptr(GError) error = NULL;
    void *library = nvidia_library_load(wanted, &error);

    return library ? loaded(item, library) : finding_printf(item, FINDING_FAILED, "%s", error->message);
}

/* Only the module can tell whether it is new enough, and that takes a GPU. */
static Finding *find_nccl(Device *gpu)
{
    g_autoptr(GError) error = NULL;
    void *library = nvidia_library_load(&cuda_nccl, &error);
    Communicator *communicator = library && gpu ? cuda_communicator_open(gpu, &error) : NULL;

    if (communicator)
        communicator->close(communicator);
    return error ? finding_printf("NCCL", FINDING_WARNING, "only jobs of one rank can run: %s", error->message)
                 : loaded("NCCL", library);
}

static Finding *find_verbs(void)
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);

    if (library)
        return loaded("libibverbs", library);
    return finding_printf(
        "libibverbs", FINDING_WARNING,
        "the node has none, so NCCL uses TCP between nodes; for InfiniBand or RoCE install rdma-core, and "
        "run `spinctl shutdown` to restart the agent");
}

static Finding *test_gpu(Device *gpu, const char *verdicts)
{
    g_autoptr(GError) error = NULL;
    int64_t began_us = g_get_monotonic_time();

    if (!self_test_run(gpu, verdicts, &error))
        return finding_printf("GPU", FINDING_FAILED, "%s", error->message);
    return finding_printf("GPU", FINDING_OK, "%s passed the self-test in %.1f s%s", gpu->name,
                          (double)(g_get_monotonic_time() - began_us) / G_USEC_PER_SEC,
                          gpu->lacks_bf16 ? "; it has no bf16, so use fp16" : "");
}

void gpu_probe_run(const char *verdicts)
{
    g_autoptr(CheckResult) result = codec_new(&check_result_codec);
    g_autoptr(GError) error = NULL;

    /* A kernel that never ends must not hold the GPU for good, even if the agent has gone. */
    alarm(2 * PROBE_SECONDS);
    if (cuda_module_needs_libraries()) {
        g_ptr_array_add(result->findings, find_library("driver", &cuda_driver));
        g_ptr_array_add(result->findings, find_library("cuBLAS", &cuda_cublas));
    }

    g_autoptr(Device) gpu = *(g_getenv("CUDA_VISIBLE_DEVICES") ?: "") ? cuda_device_open(1, &error) : NULL;
    g_ptr_array_add(result->findings, find_nccl(gpu));
    g_ptr_array_add(result->findings, find_verbs());
    if (gpu || error)
        g_ptr_array_add(result->findings,
                        gpu ? test_gpu(gpu, verdicts) : finding_printf("GPU", FINDING_FAILED, "%s", error->message));

    g_autoptr(json_t) json = check_result_encode(&(CheckResult){"", result->findings});
    g_autofree char *line = json_to_line(json);
    printf("\n%s", line);
}
