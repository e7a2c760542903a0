/* What the node offers. */
#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/agent.h"

/* The first number in a cgroup's file, divided by the second if there is one; "max" or no file gives infinity. */
static double cgroup_value(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    char *rest;

    if (!g_file_get_contents(path, &text, NULL, NULL) || !g_ascii_isdigit(*text))
        return G_MAXDOUBLE;

    double value = g_ascii_strtod(text, &rest), divisor = g_ascii_strtod(rest, NULL);
    return divisor > 0 ? value / divisor : value;
}

/* The least that our cgroup, or any above it, allows. */
static double cgroup_limit(const char *name)
{
    g_autofree char *text = NULL;
    const char *line = g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL) ? strstr(text, "0::/") : NULL;
    g_autofree char *folder =
        line ? g_strdup_printf("/sys/fs/cgroup%.*s", (int)strcspn(line + 3, "\n"), line + 3) : NULL;
    double least = G_MAXDOUBLE;

    for (; folder && g_str_has_prefix(folder, "/sys/fs/cgroup"); *strrchr(folder, '/') = '\0')
        least = MIN(least, cgroup_value(folder, name));
    return least;
}

static unsigned count_gpus(void)
{
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*start)(void) = nvml ? dlsym(nvml, "nvmlInit_v2") : NULL;
    int (*count)(unsigned *) = nvml ? dlsym(nvml, "nvmlDeviceGetCount_v2") : NULL;
    int (*stop)(void) = nvml ? dlsym(nvml, "nvmlShutdown") : NULL;
    unsigned gpus = 0;

    if (start && count && stop && start() == 0) {
        count(&gpus);
        stop();
    }
    return gpus;
}

json_t *take_inventory(void)
{
    cpu_set_t allowed;
    double cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : g_get_num_processors();
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);

    return json_pack("{s:I, s:I, s:i}", "millicpus", (json_int_t)(1000 * MIN(cpus, cgroup_limit("cpu.max"))),
                     "memory_bytes", (json_int_t)MIN(memory, cgroup_limit("memory.max")), "gpus", (int)count_gpus());
}
