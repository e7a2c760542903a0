#include "agent/process/usage.h"

#include <linux/kcmp.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/process/processes.h"

enum {
    /* In /proc/PID/stat, counting from the state: the process's user and system time, then its reaped children's. */
    FIRST_TIME_FIELD = 11,
    TIME_FIELDS = 4,
};

/* Returns the number of a line "KEY: NUMBER kB" that is not the first, or 0 without one. */
static int64_t bytes_of(const char *text, const char *key)
{
    g_autofree char *label = g_strconcat("\n", key, ":", NULL);
    const char *line = text ? strstr(text, label) : NULL;

    return line ? 1024 * g_ascii_strtoll(line + strlen(label), NULL, 10) : 0;
}

static int64_t cpu_ms_of(pid_t pid)
{
    int64_t ticks = process_stat_sum(pid, FIRST_TIME_FIELD, TIME_FIELDS);

    return 1000 * MAX(ticks, 0) / sysconf(_SC_CLK_TCK);
}

static int64_t reaped_cpu_ms(const struct rusage *reaped)
{
    return 1000 * (reaped->ru_utime.tv_sec + reaped->ru_stime.tv_sec) +
           (reaped->ru_utime.tv_usec + reaped->ru_stime.tv_usec) / 1000;
}

/* Returns a process's part of the `mapped_bytes` that it may share. The kernel walks all its pages for this. */
static int64_t share_of(pid_t pid, int64_t mapped_bytes)
{
    pid_t parent = process_parent(pid);

    /* Between vfork and exec, it only borrows its parent's memory. */
    if (!parent || syscall(SYS_kcmp, pid, parent, KCMP_VM, 0, 0) == 0)
        return 0;

    g_autofree char *rollup = process_file(pid, "smaps_rollup", NULL);
    if (!rollup)
        return errno == ESRCH ? 0 : mapped_bytes;
    /* Before Linux 5.3, the pages of files are not told apart. */
    if (!strstr(rollup, "\nPss_Anon:"))
        return MIN(mapped_bytes, bytes_of(rollup, "Pss") + bytes_of(rollup, "SwapPss"));
    return bytes_of(rollup, "Pss_Anon") + bytes_of(rollup, "Pss_Shmem") + bytes_of(rollup, "SwapPss");
}

void usage_sample(ProcessUsage *usage, int64_t limit_bytes)
{
    g_autoptr(GArray) pids = process_descendants(getpid());
    g_autofree int64_t *mapped_bytes = g_new(int64_t, pids->len);
    bool may_share = pids->len > 1;
    struct rusage reaped;

    getrusage(RUSAGE_CHILDREN, &reaped);

    int64_t cpu_ms = reaped_cpu_ms(&reaped), total_bytes = 0;
    for (guint i = 0; i < pids->len; i++) {
        g_autofree char *status = process_file(g_array_index(pids, pid_t, i), "status", NULL);
        int64_t shared_bytes = bytes_of(status, "RssShmem");

        mapped_bytes[i] = bytes_of(status, "RssAnon") + shared_bytes + bytes_of(status, "VmSwap");
        total_bytes += mapped_bytes[i];
        may_share |= shared_bytes > 0;
        usage->most_borrowed_bytes = MAX(usage->most_borrowed_bytes, bytes_of(status, "RssFile") + shared_bytes);
        cpu_ms += cpu_ms_of(g_array_index(pids, pid_t, i));
    }
    if (may_share && total_bytes > MIN(usage->peak_memory_bytes, limit_bytes)) {
        total_bytes = 0;
        for (guint i = 0; i < pids->len; i++)
            total_bytes += share_of(g_array_index(pids, pid_t, i), mapped_bytes[i]);
    }
    usage->memory_bytes = total_bytes;
    usage->peak_memory_bytes = MAX(usage->peak_memory_bytes, total_bytes);
    usage->cpu_ms = MAX(usage->cpu_ms, cpu_ms);
}

void usage_conclude(ProcessUsage *usage)
{
    struct rusage reaped;

    getrusage(RUSAGE_CHILDREN, &reaped);
    usage->cpu_ms = MAX(usage->cpu_ms, reaped_cpu_ms(&reaped));
    usage->peak_memory_bytes = MAX(usage->peak_memory_bytes, 1024 * reaped.ru_maxrss - usage->most_borrowed_bytes);
}
