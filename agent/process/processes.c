#include "agent/process/processes.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "syncset/base/files.h"

/* A process in an uninterruptible wait dies when that ends; the agent cannot stand by until then. */
enum {
    MOST_SWEEPS = 200
};

#define START_TIME_FIELD 19

char *process_file(pid_t pid, const char *name, size_t *bytes)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    g_autoptr(GString) text = g_string_new(NULL);
    char buffer[4096];
    ssize_t got = -1;

    while (fd >= 0 && (got = read(fd, buffer, sizeof buffer)) > 0)
        g_string_append_len(text, buffer, got);
    if (bytes)
        *bytes = text->len;
    return got == 0 ? g_string_free(g_steal_pointer(&text), false) : NULL;
}

/* Returns the state letter, or 0 if there is no such process. */
static char read_state(pid_t pid, pid_t *parent)
{
    g_autofree char *stat = process_file(pid, "stat", NULL);
    const char *name_end = stat ? strrchr(stat, ')') : NULL;

    *parent = name_end ? (pid_t)strtol(name_end + 3, NULL, 10) : 0;
    return name_end ? name_end[2] : 0;
}

bool process_is_frozen(pid_t pid)
{
    pid_t parent;

    return read_state(pid, &parent) == 'T';
}

/* A CPU that has gone offline since the agent looked costs the pinning, not the job. */
void process_pin(void *cpus)
{
    const GArray *ids = cpus;
    cpu_set_t set = {0};

    for (guint i = 0; i < ids->len; i++)
        CPU_SET(g_array_index(ids, int64_t, i), &set);
    if (ids->len)
        sched_setaffinity(0, sizeof set, &set);
}

void process_become_rank(pid_t supervisor, GArray *cpus)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(1);
    setpgid(0, 0);
    process_pin(cpus);
}

pid_t process_parent(pid_t pid)
{
    pid_t parent;

    read_state(pid, &parent);
    return parent;
}

int64_t process_stat_sum(pid_t pid, int first, int count)
{
    g_autofree char *stat = process_file(pid, "stat", NULL);
    const char *name_end = stat ? strrchr(stat, ')') : NULL;
    g_auto(GStrv) fields = g_strsplit(name_end ? name_end + 2 : "", " ", first + count + 1);
    int64_t sum = 0;

    if ((int)g_strv_length(fields) < first + count)
        return -1;
    for (int i = first; i < first + count; i++)
        sum += g_ascii_strtoll(fields[i], NULL, 10);
    return sum;
}

bool process_is_younger_than(pid_t pid, int seconds)
{
    int64_t start_ticks = process_stat_sum(pid, START_TIME_FIELD, 1);
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return start_ticks >= 0 && now.tv_sec - start_ticks / sysconf(_SC_CLK_TCK) < seconds;
}

bool process_descends_from(pid_t pid, pid_t ancestor)
{
    while (pid > 0 && pid != ancestor)
        pid = process_parent(pid);
    return pid == ancestor;
}

/* The kernel lists each child under the thread that forked it. */
static void add_children(GArray *pids, pid_t parent)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task", parent);
    g_autoptr(GDir) threads = g_dir_open(path, 0, NULL);

    for (const char *thread; threads && (thread = g_dir_read_name(threads));) {
        g_autofree char *name = g_build_filename("task", thread, "children", NULL);
        g_autofree char *children = process_file(parent, name, NULL);
        char *rest = children;

        for (pid_t child; rest && (child = (pid_t)strtol(rest, &rest, 10)) > 0;)
            g_array_append_val(pids, child);
    }
}

GArray *process_descendants(pid_t ancestor)
{
    GArray *pids = g_array_new(false, false, sizeof(pid_t));

    add_children(pids, ancestor);
    for (guint i = 0; i < pids->len; i++)
        add_children(pids, g_array_index(pids, pid_t, i));
    return pids;
}

static void note_writer(GHashTable *files, const char *name, WriteMode mode)
{
    if (mode > GPOINTER_TO_UINT(g_hash_table_lookup(files, name)))
        g_hash_table_insert(files, g_strdup(name), GUINT_TO_POINTER(mode));
}

static void list_open_files(pid_t pid, const char *prefix, GHashTable *files)
{
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
    g_autoptr(GDir) descriptors = g_dir_open(folder, 0, NULL);

    for (const char *fd; descriptors && (fd = g_dir_read_name(descriptors));) {
        g_autofree char *link = g_build_filename(folder, fd, NULL), *path = g_file_read_link(link, NULL);
        g_autofree char *info_name = g_build_filename("fdinfo", fd, NULL);
        g_autofree char *info = path && g_str_has_prefix(path, prefix) ? process_file(pid, info_name, NULL) : NULL;
        const char *line = info ? strstr(info, "flags:") : NULL;
        long flags = line ? strtol(line + strlen("flags:"), NULL, 8) : O_RDONLY;

        if ((flags & O_ACCMODE) != O_RDONLY)
            note_writer(files, path + strlen(prefix), flags & O_APPEND ? WRITE_APPEND : WRITE_ANYWHERE);
    }
}

/* A line is "RANGE MODE OFFSET DEVICE INODE PATH". */
static void list_mapped_files(pid_t pid, const char *prefix, GHashTable *files)
{
    g_autofree char *maps = process_file(pid, "maps", NULL);

    for (char *rest = maps, *line; (line = strsep(&rest, "\n"));) {
        const char *mode = strchr(line, ' '), *path = strchr(line, '/');

        if (mode && path && mode[2] == 'w' && mode[4] == 's' && g_str_has_prefix(path, prefix))
            note_writer(files, path + strlen(prefix), WRITE_ANYWHERE);
    }
}

void process_list_writes(pid_t pid, const char *prefix, GHashTable *files)
{
    list_open_files(pid, prefix, files);
    list_mapped_files(pid, prefix, files);
}

static bool kill_matching(bool (*matches)(pid_t pid, const char *data), const char *data)
{
    g_autoptr(GDir) proc = g_dir_open("/proc", 0, NULL);
    bool any = false;

    for (const char *name; proc && (name = g_dir_read_name(proc));) {
        pid_t pid = (pid_t)strtol(name, NULL, 10);

        if (pid > 0 && matches(pid, data))
            any |= kill(pid, SIGKILL) == 0;
    }
    return any;
}

static bool is_our_child(pid_t pid, const char *unused)
{
    return process_parent(pid) == getpid();
}

/* The children of each one killed become ours. */
void kill_descendants(void)
{
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;)
        if (reaped == 0 && (!kill_matching(is_our_child, NULL) || waitpid(-1, NULL, 0) < 0))
            return;
}

static bool has_variable(pid_t pid, const char *prefix)
{
    size_t bytes = 0;
    g_autofree char *environment = process_file(pid, "environ", &bytes);

    for (size_t at = 0; environment && at < bytes; at += strlen(environment + at) + 1)
        if (g_str_has_prefix(environment + at, prefix))
            return true;
    return false;
}

void kill_by_token(const char *prefix)
{
    g_autofree char *variable = g_strconcat(RANK_TOKEN_VARIABLE "=", prefix, NULL);

    for (int sweep = 0; sweep < MOST_SWEEPS && kill_matching(has_variable, variable); sweep++)
        g_usleep(5000);
}
