/* One process of `node check`. It loads what a rank would, and goes on after a failure to find all that is missing. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/entry.h"
#include "syncset/protocol/protocol.h"
#include "trainer/device/module.h"
#include "trainer/device/self_test.h"

static json_t *loaded(const char *item, void *library)
{
    g_autofree char *path = realpath(library_path(library), NULL);

    return finding_new(item, FINDING_OK, "%s", path ?: library_path(library));
}

static json_t *find_library(const char *item, const NvidiaLibrary *wanted)
{
    g_autoptr(GError) error = NULL;
    void *library = nvidia_library_load(wanted, &error);

    return library ? loaded(item, library) : finding_new(item, FINDING_FAILED, "%s", error->message);
}

/* Only the module can tell whether it is new enough, and that takes a GPU. */
static json_t *find_nccl(Device *gpu)
{
    g_autoptr(GError) error = NULL;
    void *library = nvidia_library_load(&cuda_nccl, &error);
    Communicator *communicator = library && gpu ? cuda_communicator_open(gpu, &error) : NULL;

    if (communicator)
        communicator->close(communicator);
    return error ? finding_new("NCCL", FINDING_WARNING, "only jobs of one rank can run: %s", error->message)
                 : loaded("NCCL", library);
}

static json_t *find_verbs(void)
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);

    if (library && !strstr(library_path(library), "/" FALLBACK_FOLDER "/"))
        return loaded("libibverbs", library);
    return finding_new(
        "libibverbs", FINDING_WARNING,
        "the node has none, so NCCL uses TCP between nodes; for InfiniBand or RoCE install rdma-core, and "
        "run `spinctl shutdown` to restart the agent");
}

static json_t *test_gpu(Device *gpu, const char *verdicts)
{
    g_autoptr(GError) error = NULL;
    int64_t began_us = g_get_monotonic_time();

    if (!self_test_run(gpu, verdicts, &error))
        return finding_new("GPU", FINDING_FAILED, "%s", error->message);
    return finding_new("GPU", FINDING_OK, "%s passed the self-test in %.1f s%s", gpu->name,
                       (double)(g_get_monotonic_time() - began_us) / G_USEC_PER_SEC,
                       gpu->lacks_bf16 ? "; it has no bf16, so use fp16" : "");
}

void agent_probe_gpu(const char *verdicts)
{
    g_autoptr(json_t) findings = json_array();
    g_autoptr(GError) error = NULL;

    /* A kernel that never ends must not hold the GPU for good, even if the agent has gone. */
    alarm(2 * PROBE_SECONDS);
    if (cuda_module_needs_libraries()) {
        json_array_append_new(findings, find_library("driver", &cuda_driver));
        json_array_append_new(findings, find_library("cuBLAS", &cuda_cublas));
    }

    g_autoptr(Device) gpu = *(g_getenv("CUDA_VISIBLE_DEVICES") ?: "") ? cuda_device_open(1, &error) : NULL;
    json_array_append_new(findings, find_nccl(gpu));
    json_array_append_new(findings, find_verbs());
    if (gpu || error)
        json_array_append_new(findings,
                              gpu ? test_gpu(gpu, verdicts) : finding_new("GPU", FINDING_FAILED, "%s", error->message));

    g_autofree char *line = json_to_line(findings);
    printf("\n%s", line);
}
