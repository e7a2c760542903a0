#include "agent/host/gpus.h"

#include <dlfcn.h>
#include <unistd.h>

#include "agent/host/pinning.h"
#include "agent/process/processes.h"
#include "syncset/protocol/gpu_names.h"
#include "syncset/spec/spec.h"

/* NVML's binary interface, declared here so that building needs no CUDA. */
enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_DRIVER_NOT_LOADED = 9,
    NVML_ERROR_GPU_IS_LOST = 15,
    NVML_COMPUTEMODE_DEFAULT = 0,
    NVML_NAME_BYTES = 96,
};

typedef struct {
    char short_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
} NvmlPciInfo;

typedef struct {
    unsigned pid;
    unsigned long long memory_bytes;
    unsigned gpu_instance, compute_instance;
} NvmlProcess;

typedef struct {
    unsigned pid;
    unsigned long long time_us;
    unsigned compute_percent, memory_percent, encoder_percent, decoder_percent;
} NvmlSample;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} NvmlMemory;

enum {
    MOST_PROCESSES = 256, /* A GPU with more is busy, whoever they belong to. */
    /* A remote desktop holds a context of a few hundred MiB, and computes a little for each frame. */
    IDLE_BYTES = 1 << 30,
    IDLE_PERCENT = 10,
    IDLE_SECONDS = 60,
};

/* Another program's process on a GPU. */
typedef struct {
    unsigned pid;
    int64_t new_until_us; /* It is monotonic. */
} Tenant;

typedef struct {
    void *handle; /* It is NULL if we may not use the GPU; then CUDA does not count it either. */
    char uuid[NVML_NAME_BYTES];
    int64_t memory_bytes;
    uint64_t pci_address;
    int numa_node;
    Tenant tenants[MOST_PROCESSES]; /* These were found at the last look. */
    unsigned n_tenants;
} Gpu;

struct Gpus {
    int (*list_processes)(void *handle, unsigned *count, NvmlProcess *processes);
    int (*list_samples)(void *handle, NvmlSample *samples, unsigned *count, unsigned long long since_us);
    int (*get_compute_mode)(void *handle, int *mode);
    Gpu all[MAX_GPUS];
    int count;
    bool has_looked;
    char model[NVML_NAME_BYTES];
};

static void describe(void *nvml, Gpu *gpu)
{
    int (*get_uuid)(void *, char *, unsigned) = dlsym(nvml, "nvmlDeviceGetUUID");
    int (*get_memory)(void *, NvmlMemory *) = dlsym(nvml, "nvmlDeviceGetMemoryInfo_v2");
    int (*get_pci)(void *, NvmlPciInfo *) = dlsym(nvml, "nvmlDeviceGetPciInfo_v3");
    NvmlMemory memory = {.version = sizeof memory | 2 << 24};
    NvmlPciInfo pci;

    if (get_uuid && get_uuid(gpu->handle, gpu->uuid, sizeof gpu->uuid) != NVML_SUCCESS)
        *gpu->uuid = '\0';
    if (get_memory && get_memory(gpu->handle, &memory) == NVML_SUCCESS)
        gpu->memory_bytes = (int64_t)(memory.total - memory.reserved);
    gpu->numa_node = -1;
    if (get_pci && get_pci(gpu->handle, &pci) == NVML_SUCCESS) {
        gpu->pci_address = (uint64_t)pci.domain << 16 | pci.bus << 8 | pci.device;
        gpu->numa_node = pci_numa_node("/", pci.domain, pci.bus, pci.device);
    }
}

Gpus *gpus_open(GError **error)
{
    void *nvml = dlopen(NVML_LIBRARY, RTLD_NOW);

    if (!nvml)
        return NULL;

    int (*start)(void) = dlsym(nvml, "nvmlInit_v2");
    int (*get_count)(unsigned *) = dlsym(nvml, "nvmlDeviceGetCount_v2");
    int (*get_handle)(unsigned, void **) = dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2");
    int (*get_name)(void *, char *, unsigned) = dlsym(nvml, "nvmlDeviceGetName");
    const char *(*explain)(int) = dlsym(nvml, "nvmlErrorString");
    if (!start || !get_count || !get_handle || !get_name || !explain)
        return NULL;

    unsigned count = 0;
    int result = start() ?: get_count(&count);
    /* Machines without a GPU often have the library too. */
    if (result != NVML_SUCCESS && result != NVML_ERROR_DRIVER_NOT_LOADED)
        fail(error, SPIN_ERROR_SYSTEM,
             "NVIDIA's driver does not start (%s); see nvidia-smi, and reboot if the driver was updated",
             explain(result));
    if (result != NVML_SUCCESS || count == 0)
        return NULL;

    Gpus *gpus = g_new0(Gpus, 1);
    gpus->count = (int)MIN(count, MAX_GPUS);
    /* The older call is tried first, since some drivers of the 535 series gave the newer a longer record. */
    gpus->list_processes = dlsym(nvml, "nvmlDeviceGetComputeRunningProcesses_v2")
                               ?: dlsym(nvml, "nvmlDeviceGetComputeRunningProcesses_v3");
    gpus->list_samples = dlsym(nvml, "nvmlDeviceGetProcessUtilization");
    gpus->get_compute_mode = dlsym(nvml, "nvmlDeviceGetComputeMode");
    for (int id = 0; id < gpus->count; id++) {
        void *handle;

        if (get_handle(id, &handle) != NVML_SUCCESS)
            continue;
        gpus->all[id].handle = handle;
        describe(nvml, &gpus->all[id]);
        if (!*gpus->model && get_name(handle, gpus->model, sizeof gpus->model) != NVML_SUCCESS)
            *gpus->model = '\0';
    }
    return gpus;
}

int gpus_count(const Gpus *gpus)
{
    return gpus->count;
}

const char *gpus_model(const Gpus *gpus)
{
    return *gpus->model ? gpus->model : NULL;
}

int64_t gpus_memory_bytes(const Gpus *gpus, int id)
{
    return gpus->all[id].memory_bytes;
}

const char *gpus_uuid(const Gpus *gpus, int id)
{
    return gpus->all[id].uuid;
}

/* `name` is CUDA's number, or enough of a UUID's start to tell. Returns UNSET if it names no single GPU. */
static int find_gpu(const Gpus *gpus, const char *name)
{
    gint64 number;
    bool is_number = g_ascii_string_to_signed(name, 10, 0, MAX_GPUS, &number, NULL);
    int found = UNSET, matches = 0;

    for (int id = 0; id < gpus->count; id++)
        if (is_number ? gpus->all[id].handle && gpus_cuda_number(gpus, id) == number
                      : *name && g_ascii_strncasecmp(gpus->all[id].uuid, name, strlen(name)) == 0) {
            found = id;
            matches++;
        }
    return matches == 1 ? found : UNSET;
}

/* As in CUDA, the list ends at the first entry that names no GPU. */
uint64_t gpus_withheld(const Gpus *gpus, const char *visible)
{
    g_auto(GStrv) names = g_strsplit(visible ?: "", ",", -1);
    uint64_t withheld = visible ? UINT64_MAX >> (64 - gpus->count) : 0;

    for (int i = 0, id; names[i] && (id = find_gpu(gpus, g_strstrip(names[i]))) != UNSET; i++)
        withheld &= ~(UINT64_C(1) << id);
    return withheld;
}

int gpus_cuda_number(const Gpus *gpus, int id)
{
    int number = 0;

    if (!gpus || id >= gpus->count)
        return id;
    for (const Gpu *ours = &gpus->all[id], *other = gpus->all; other < gpus->all + gpus->count; other++)
        number += other->handle &&
                  (other->pci_address < ours->pci_address || (other->pci_address == ours->pci_address && other < ours));
    return number;
}

char *gpus_cuda_name(const Gpus *gpus, int id)
{
    return gpus && *gpus->all[id].uuid ? g_strdup(gpus->all[id].uuid)
                                       : g_strdup_printf("%d", gpus_cuda_number(gpus, id));
}

int gpus_numa_node(const Gpus *gpus, int id)
{
    return gpus && gpus->all[id].handle ? gpus->all[id].numa_node : -1;
}

static const Tenant *find_tenant(const Gpu *gpu, unsigned pid)
{
    for (unsigned i = 0; i < gpu->n_tenants; i++)
        if (gpu->tenants[i].pid == pid)
            return &gpu->tenants[i];
    return NULL;
}

/* On a GPU that does not tell, they are taken to be computing. */
static bool tenants_have_computed(const Gpus *gpus, const Gpu *gpu)
{
    NvmlSample samples[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES;
    int64_t since_us = g_get_real_time() - IDLE_SECONDS * G_TIME_SPAN_SECOND;
    int result = gpus->list_samples ? gpus->list_samples(gpu->handle, samples, &count, since_us) : -1;

    for (unsigned i = 0; result == NVML_SUCCESS && i < count; i++)
        if (samples[i].compute_percent > IDLE_PERCENT && find_tenant(gpu, samples[i].pid))
            return true;
    return result != NVML_SUCCESS && result != NVML_ERROR_NOT_FOUND;
}

static bool is_exclusive(const Gpus *gpus, const Gpu *gpu)
{
    int mode;

    return gpus->get_compute_mode && gpus->get_compute_mode(gpu->handle, &mode) == NVML_SUCCESS &&
           mode != NVML_COMPUTEMODE_DEFAULT;
}

/* At the first look, only its age can tell how long a process may have been on the GPU. */
static int64_t new_until_us(const Gpus *gpus, const Gpu *gpu, unsigned pid)
{
    const Tenant *known = find_tenant(gpu, pid);

    if (known)
        return known->new_until_us;
    return gpus->has_looked || process_is_younger_than((pid_t)pid, IDLE_SECONDS)
               ? g_get_monotonic_time() + IDLE_SECONDS * G_TIME_SPAN_SECOND
               : 0;
}

static void note_tenants(const Gpus *gpus, Gpu *gpu, const NvmlProcess *others, unsigned count)
{
    Tenant tenants[MOST_PROCESSES];

    for (unsigned i = 0; i < count; i++)
        tenants[i] = (Tenant){others[i].pid, new_until_us(gpus, gpu, others[i].pid)};
    memcpy(gpu->tenants, tenants, count * sizeof *tenants);
    gpu->n_tenants = count;
}

/* A process that has just come is small and idle too, but is about to train. */
static bool is_busy(const Gpus *gpus, const Gpu *gpu, const NvmlProcess *others)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < gpu->n_tenants; i++) {
        bytes += MIN(others[i].memory_bytes, IDLE_BYTES);
        if (bytes >= IDLE_BYTES || g_get_monotonic_time() < gpu->tenants[i].new_until_us)
            return true;
    }
    return gpu->n_tenants > 0 && (tenants_have_computed(gpus, gpu) || is_exclusive(gpus, gpu));
}

GpuUse gpus_look(Gpus *gpus)
{
    GpuUse use = {0};

    for (int id = 0; id < gpus->count; id++) {
        Gpu *gpu = &gpus->all[id];
        NvmlProcess processes[MOST_PROCESSES];
        unsigned count = MOST_PROCESSES, others = 0;
        uint64_t bit = UINT64_C(1) << id;
        int result = !gpu->handle           ? NVML_ERROR_GPU_IS_LOST
                     : gpus->list_processes ? gpus->list_processes(gpu->handle, &count, processes)
                                            : -1;

        /* Any other error only means that this GPU does not tell, and must not keep every job off it. */
        use.lost |= result == NVML_ERROR_GPU_IS_LOST ? bit : 0;
        use.seen |= result == NVML_ERROR_INSUFFICIENT_SIZE ? bit : 0;
        for (unsigned i = 0; result == NVML_SUCCESS && i < count; i++) {
            pid_t pid = (pid_t)processes[i].pid;

            if (process_descends_from(pid, getpid()))
                continue;
            *(process_parent(pid) ? &use.seen : &use.hidden) |= bit;
            processes[others++] = processes[i];
        }
        note_tenants(gpus, gpu, processes, others);
        use.busy |= result == NVML_ERROR_INSUFFICIENT_SIZE || is_busy(gpus, gpu, processes) ? bit : 0;
    }
    gpus->has_looked = true;
    return use;
}
