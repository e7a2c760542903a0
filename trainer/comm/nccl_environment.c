#include "trainer/comm/nccl_environment.h"

#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <unistd.h>

#define INFO_MARK " NCCL INFO "

/* It does not read through a FILE, whose lock would keep the process from flushing its streams at the end. */
static void *filter_log(void *pipe_end)
{
    g_autoptr(GIOChannel) log = g_io_channel_unix_new(GPOINTER_TO_INT(pipe_end));

    g_io_channel_set_encoding(log, NULL, NULL);
    for (char *line; g_io_channel_read_line(log, &line, NULL, NULL, NULL) == G_IO_STATUS_NORMAL; g_free(line)) {
        const char *info = strstr(line, INFO_MARK), *news = info ? info + strlen(INFO_MARK) : line;

        if (info ? g_str_has_prefix(news, "Using network") || g_str_has_prefix(news, "NCCL version") : *line != '\n')
            dprintf(STDOUT_FILENO, "%s%s", info ? "NCCL: " : "", news);
    }
    return NULL;
}

/* NCCL names its network only in its verbose log, so that goes through a filter unless the user has asked for it. */
static void capture_log(void)
{
    const char *level = g_getenv("NCCL_DEBUG") ?: "";
    int ends[2];

    if (g_getenv("NCCL_DEBUG_FILE") || g_ascii_strcasecmp(level, "INFO") == 0 ||
        g_ascii_strcasecmp(level, "TRACE") == 0 || pipe2(ends, O_CLOEXEC) != 0)
        return;

    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", ends[1]);
    g_setenv("NCCL_DEBUG", "INFO", TRUE);
    g_setenv("NCCL_DEBUG_SUBSYS", "INIT", TRUE);
    g_setenv("NCCL_DEBUG_FILE", path, TRUE);
    g_thread_unref(g_thread_new("nccl-log", filter_log, GINT_TO_POINTER(ends[0])));
}

void nccl_prepare_environment(void)
{
    const char *blocking = g_getenv("NCCL_COMM_BLOCKING");

    if (blocking && !g_str_equal(blocking, "0"))
        dprintf(STDOUT_FILENO, "NCCL_COMM_BLOCKING is turned off: a blocking rank could not give up on a lost peer\n");
    /* Merely unsetting it would let nccl.conf turn it on. */
    g_setenv("NCCL_COMM_BLOCKING", "0", TRUE);
    capture_log();
}
