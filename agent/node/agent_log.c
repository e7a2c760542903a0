#include "agent/node/agent_log.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "syncset/base/background.h"
#include "syncset/base/files.h"

enum {
    MOST_BYTES = 1 << 20,
    MOST_UNWRITTEN_LINES = 1000,
};

static char *path;
static Worker *worker;
static atomic_int unwritten_lines;

static void reopen(void)
{
    g_autofree char *older = g_strconcat(path, ".1", NULL);

    if (file_size(path) >= MOST_BYTES)
        rename(path, older);

    g_auto(Fd) log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    dup2(log, STDERR_FILENO);
}

void agent_log_open(const char *folder)
{
    path = g_build_filename(folder, "agent.log", NULL);
    reopen();
}

static bool write_line(void *text, GError **error)
{
    g_autofree char *line = text;

    if (lseek(STDERR_FILENO, 0, SEEK_END) >= MOST_BYTES)
        reopen();
    write_fully(STDERR_FILENO, line, strlen(line), "", NULL);
    unwritten_lines--;
    return true;
}

static void print_later(const char *line)
{
    if (unwritten_lines < MOST_UNWRITTEN_LINES) {
        unwritten_lines++;
        worker_run(worker, write_line, NULL, g_strdup(line));
    }
}

void agent_log_write_in_background(void)
{
    worker = worker_new();
    g_set_printerr_handler(print_later);
}
