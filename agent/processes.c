#include "agent/processes.h"

#include <glib.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A process in an uninterruptible wait dies when that ends; the agent cannot stand by until then. */
enum {
    MOST_SWEEPS = 200
};

static char *read_proc(pid_t pid, const char *name, size_t *bytes)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    char *text;

    return g_file_get_contents(path, &text, bytes, NULL) ? text : NULL;
}

/* The state letter, or 0 if there is no such process. */
static char read_state(pid_t pid, pid_t *parent)
{
    g_autofree char *stat = read_proc(pid, "stat", NULL);
    const char *name_end = stat ? strrchr(stat, ')') : NULL;

    *parent = name_end ? (pid_t)strtol(name_end + 3, NULL, 10) : 0;
    return name_end ? name_end[2] : 0;
}

bool process_is_frozen(pid_t pid)
{
    pid_t parent;

    return read_state(pid, &parent) == 'T';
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
    pid_t parent;

    return read_state(pid, &parent) && parent == getpid();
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
    g_autofree char *environment = read_proc(pid, "environ", &bytes);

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
