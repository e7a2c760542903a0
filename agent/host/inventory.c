#include "agent/host/inventory.h"

#include <unistd.h>

#include "syncset/base/common.h"

/* A missing file has no lines. */
static GStrv read_lines(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;

    return g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", "\n", -1);
}

/* Returns a word of a file's first line, or 0 for "max", "-1" or no file, which all mean no limit. */
static int64_t read_number(const char *folder, const char *name, guint index)
{
    g_auto(GStrv) lines = read_lines(folder, name);
    g_auto(GStrv) words = g_strsplit(lines[0] ?: "", " ", -1);

    return index < g_strv_length(words) ? MAX(g_ascii_strtoll(words[index], NULL, 10), 0) : 0;
}

static void lower(int64_t *least, int64_t limit)
{
    if (limit > 0)
        *least = MIN(*least, limit);
}

/* A folder has the files of one version only. */
static void apply_limits(const char *folder, Allowance *allowance)
{
    int64_t quota_us = read_number(folder, "cpu.max", 0) ?: read_number(folder, "cpu.cfs_quota_us", 0);
    int64_t period_us = read_number(folder, "cpu.max", 1) ?: read_number(folder, "cpu.cfs_period_us", 0);

    lower(&allowance->millicpus, period_us ? 1000 * quota_us / period_us : 0);
    lower(&allowance->memory_bytes, read_number(folder, "memory.max", 0));
    lower(&allowance->memory_bytes, read_number(folder, "memory.high", 0));
    lower(&allowance->memory_bytes, read_number(folder, "memory.limit_in_bytes", 0));
}

static bool lists(const char *list, const char *item)
{
    g_auto(GStrv) items = g_strsplit(list, ",", -1);

    return g_strv_contains((const char *const *)items, item);
}

/* `mount` is a line of mountinfo: "ID PARENT DEVICE TOP POINT OPTIONS... - TYPE SOURCE CONTROLLERS". */
static void climb(const char *root, const char *mount, const char *controller, const char *cgroup, Allowance *allowance)
{
    g_auto(GStrv) words = g_strsplit(mount, " ", -1);
    guint count = g_strv_length(words);

    if (count < 10 || !g_str_equal(words[count - 3], controller ? "cgroup" : "cgroup2") ||
        (controller && !lists(words[count - 1], controller)))
        return;

    /* A container may have only its own part of the hierarchy mounted. */
    g_autofree char *top = g_strcompress(words[3]), *point = g_strcompress(words[4]);
    g_autofree char *inside = g_strconcat(top, g_str_equal(top, "/") ? "" : "/", NULL),
                    *ours = g_strconcat(cgroup, "/", NULL);
    if (!g_str_has_prefix(ours, inside))
        return;

    char *below = ours + strlen(inside) - 1;
    for (char *slash; (slash = strrchr(below, '/'));) {
        *slash = '\0';

        g_autofree char *folder = g_build_filename(root, point, below, NULL);
        apply_limits(folder, allowance);
    }
}

Allowance cgroup_allowance(const char *root)
{
    g_auto(GStrv) memberships = read_lines(root, "proc/self/cgroup"), mounts = read_lines(root, "proc/self/mountinfo");
    Allowance allowance = {INT64_MAX, INT64_MAX};

    for (char **membership = memberships; *membership; membership++) {
        /* A line is "ID:CONTROLLERS:PATH", without controllers in version 2. */
        g_auto(GStrv) parts = g_strsplit(*membership, ":", 3);

        if (g_strv_length(parts) != 3)
            continue;

        const char *controller = lists(parts[1], "cpu") ? "cpu" : lists(parts[1], "memory") ? "memory" : NULL;
        for (char **mount = mounts; *mount && (controller || !*parts[1]); mount++)
            climb(root, *mount, controller, parts[2], &allowance);
    }
    return allowance;
}

cpu_set_t allowed_cpus(void)
{
    cpu_set_t allowed;

    /* It fails on a machine with more CPUs than a set holds. */
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        memset(&allowed, 0xff, sizeof allowed);
    return allowed;
}

Allowance node_allowance(void)
{
    Allowance allowance = cgroup_allowance("/");
    cpu_set_t allowed = allowed_cpus();

    lower(&allowance.millicpus, INT64_C(1000) * CPU_COUNT(&allowed));
    lower(&allowance.memory_bytes, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    return allowance;
}
