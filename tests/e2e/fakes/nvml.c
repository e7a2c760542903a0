/*
 * A libnvidia-ml with four GPUs, whose UUIDs are GPU-fake-N-$FAKE_GPUS, since locks on them reach all tests. GPU 1 is
 * not ours to use, GPU 2 has 80 GiB, and the others have 24, of which the driver reserves half a GiB. Each line of the
 * file $FAKE_GPUS/N is a process on GPU N: its pid, and then its MiB and its percentage of the GPU's time, which are
 * large if they are left out. $FAKE_GPUS/exclusive puts all in exclusive mode, and $FAKE_GPUS/mismatch keeps the
 * library from starting.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum {
    GPUS = 4,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    VERSION_MISMATCH = 18,
    WRONG_ARGUMENT_VERSION = 25,
    MOST_PROCESSES = 8,
};

typedef struct {
    char short_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
} PciInfo;

typedef struct {
    unsigned pid;
    unsigned long long memory_bytes;
    unsigned gpu_instance, compute_instance;
} Process;

typedef struct {
    unsigned pid;
    unsigned long long time_us;
    unsigned compute_percent, memory_percent, encoder_percent, decoder_percent;
} Sample;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

static int has_file(const char *name)
{
    char path[4096];

    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_GPUS") ?: "", name);
    return access(path, F_OK) == 0;
}

int nvmlInit_v2(void)
{
    return has_file("mismatch") ? VERSION_MISMATCH : 0;
}

const char *nvmlErrorString(int result)
{
    return result == VERSION_MISMATCH ? "version mismatch" : "another error";
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = GPUS;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned **gpu)
{
    static const unsigned indexes[GPUS] = {0, 1, 2, 3};

    *gpu = &indexes[index];
    return index == 1 ? NO_PERMISSION : 0;
}

int nvmlDeviceGetName(const unsigned *gpu, char *name, unsigned bytes)
{
    snprintf(name, bytes, "Fake-H100");
    return 0;
}

int nvmlDeviceGetUUID(const unsigned *gpu, char *uuid, unsigned bytes)
{
    snprintf(uuid, bytes, "GPU-fake-%u-%s", *gpu, getenv("FAKE_GPUS") ?: "");
    return 0;
}

/* They are listed against the order of the bus. */
int nvmlDeviceGetPciInfo_v3(const unsigned *gpu, PciInfo *pci)
{
    *pci = (PciInfo){.bus = GPUS - *gpu};
    return 0;
}

int nvmlDeviceGetMemoryInfo_v2(const unsigned *gpu, Memory *memory)
{
    memory->total = (*gpu == 2 ? 80ULL : 24ULL) << 30;
    memory->reserved = 512 << 20;
    return memory->version == 0x02000028 ? 0 : WRONG_ARGUMENT_VERSION;
}

int nvmlDeviceGetComputeMode(const unsigned *gpu, int *mode)
{
    *mode = has_file("exclusive") ? 3 : 0;
    return 0;
}

static unsigned read_processes(unsigned gpu, Process *processes, Sample *samples)
{
    char path[4096], line[64], *rest;
    unsigned count = 0;

    snprintf(path, sizeof path, "%s/%u", getenv("FAKE_GPUS"), gpu);

    FILE *file = fopen(path, "re");
    for (; file && count < MOST_PROCESSES && fgets(line, sizeof line, file); count++) {
        unsigned pid = (unsigned)strtoul(line, &rest, 10);
        int is_described = *rest == ' ';

        processes[count] = (Process){pid, (is_described ? strtoull(rest, &rest, 10) : 9000) << 20};
        samples[count] = (Sample){pid, .compute_percent = is_described ? (unsigned)strtoul(rest, NULL, 10) : 100};
    }
    if (file)
        fclose(file);
    return count;
}

int nvmlDeviceGetComputeRunningProcesses_v2(const unsigned *gpu, unsigned *count, Process *processes)
{
    *count = read_processes(*gpu, processes, (Sample[MOST_PROCESSES]){{0}});
    return 0;
}

int nvmlDeviceGetProcessUtilization(const unsigned *gpu, Sample *samples, unsigned *count, unsigned long long since_us)
{
    *count = read_processes(*gpu, (Process[MOST_PROCESSES]){{0}}, samples);
    return *count ? 0 : NOT_FOUND;
}
