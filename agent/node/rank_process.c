/* The agent's side of a supervisor: giving it orders, and taking in the rank's output, reports and exit. */
#include <glib-unix.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "agent/node/gang.h"
#include "agent/process/processes.h"
#include "agent/process/supervisor.h"

enum {
    LOG_BYTES = 256 << 20,
    TAIL_BYTES = 1024,
    TAIL_LINES = 5,
    READ_BYTES = 64 << 10,
};

static void count_beat(RankProcess *rank)
{
    json_object_set_new(rank->status, "beats", json_integer(json_get_int(rank->status, "beats") + 1));
    gang_report_soon(rank->gang);
}

/* A full disk or log costs output, never the job. */
static void take_output(RankProcess *rank, const char *text, size_t bytes)
{
    static const char cut[] = "\n[spin: this log has reached its limit of 256 MiB; later output is dropped]\n";

    if (rank->log.bytes < LOG_BYTES && record_append(&rank->log, text, bytes, NULL) && rank->log.bytes >= LOG_BYTES)
        record_append(&rank->log, cut, strlen(cut), NULL);
    g_string_append_len(rank->tail, text, (gssize)bytes);
    g_string_erase(rank->tail, 0, MAX((gssize)rank->tail->len - TAIL_BYTES, 0));
    count_beat(rank);
}

static void take_report(RankProcess *rank, json_t *report)
{
    g_autofree char *type = g_strdup(json_get_string(report, "type") ?: "");

    /* The supervisor's own word is no sign of the rank's progress. */
    if (g_str_equal(type, "usage")) {
        json_object_update(rank->status, json_object_get(report, "usage"));
        gang_report_soon(rank->gang);
        return;
    }
    if (g_str_equal(type, "metric") || g_str_equal(type, "saved")) {
        json_object_set_new(report, "spooled", json_boolean(!rank->gang->shared));
        if (g_str_equal(type, "saved"))
            old_spool_add(rank->gang, report);
        gang_journal(rank->gang, json_incref(report));
    } else if (g_str_equal(type, "exited")) {
        rank->wait_status = (int)json_get_int(report, "status");
    } else if (g_str_equal(type, "halted")) {
        json_object_set(rank->status, "halted", json_object_get(report, "step"));
    } else if (json_object_del(report, "type") == 0) {
        json_object_update(rank->status, report);
    }
    count_beat(rank);
}

static void take_reports(RankProcess *rank, const char *text, size_t bytes)
{
    const char *line = g_string_append_len(rank->unread, text, (gssize)bytes)->str;

    for (const char *line_end; (line_end = strchr(line, '\n')); line = line_end + 1) {
        g_autoptr(json_t) report = json_loadb(line, line_end - line, 0, NULL);

        if (report)
            take_report(rank, report);
    }
    g_string_erase(rank->unread, 0, line - rank->unread->str);
}

static ssize_t read_some(RankProcess *rank, int fd)
{
    char buffer[READ_BYTES];
    ssize_t got = read(fd, buffer, sizeof buffer);

    if (got > 0)
        (fd == rank->output ? take_output : take_reports)(rank, buffer, got);
    return got;
}

static gboolean on_readable(int fd, GIOCondition condition, void *data)
{
    RankProcess *rank = data;
    ssize_t got = read_some(rank, fd);

    if (got > 0 || (got < 0 && errno == EAGAIN))
        return G_SOURCE_CONTINUE;
    *(fd == rank->output ? &rank->output_source : &rank->socket_source) = 0;
    return G_SOURCE_REMOVE;
}

static json_t *last_lines(GString *tail)
{
    char *start = g_strchomp(tail->str) + strlen(tail->str);

    for (int lines = 0; start > tail->str && (start[-1] != '\n' || ++lines < TAIL_LINES);)
        start--;
    return json_text(start);
}

static void record_exit(RankProcess *rank)
{
    int signal_number = WIFSIGNALED(rank->wait_status) ? WTERMSIG(rank->wait_status) : 0;
    int code = signal_number ? 128 + signal_number : WEXITSTATUS(rank->wait_status);
    bool obeyed = !rank->gang->spec->train || rank->order == SUPERVISOR_KILL || code == RANK_EXIT_STOPPED ||
                  code == RANK_EXIT_HALTED;
    const char *error = json_get_string(rank->status, "error");

    json_object_update_new(rank->status,
                           json_pack("{s:i, s:i, s:b, s:o}", "exit_code", code, "signal", signal_number, "ordered",
                                     rank->order != ORDER_TRAIN && obeyed, "tail", last_lines(rank->tail)));
    if (error) {
        g_autofree char *line = g_strdup_printf("spin: %s\n", error);

        take_output(rank, line, strlen(line));
    }
    gang_journal(rank->gang, json_pack("{s:s, s:O}", "type", "exited", "status", rank->status));
}

static void on_supervisor_exit(GPid pid, int wait_status, void *data)
{
    RankProcess *rank = data;

    while (read_some(rank, rank->socket) > 0)
        continue;
    if (rank->wait_status < 0) {
        g_autofree char *token = rank_token(rank);

        kill_by_token(token);
        rank->wait_status = wait_status ?: W_EXITCODE(RANK_EXIT_FAILED, 0);
    }
    while (read_some(rank, rank->output) > 0)
        continue;
    record_exit(rank);

    rank->supervisor = 0;
    rank_unpin(rank);
    g_clear_handle_id(&rank->socket_source, g_source_remove);
    g_clear_handle_id(&rank->output_source, g_source_remove);
    fd_close(&rank->socket);
    fd_close(&rank->output);
    g_string_free(rank->unread, true);
    g_string_free(rank->tail, true);
    gang_advance(rank->gang);
}

bool rank_start(RankProcess *rank, GError **error)
{
    if (rank->gang->spec->resources.memory_bytes != UNSET &&
        !g_file_test("/proc/thread-self/children", G_FILE_TEST_EXISTS))
        return fail(error, SPIN_ERROR_SYSTEM,
                    "resources.memory cannot be enforced on a kernel without CONFIG_PROC_CHILDREN");
    if (!rank_spawn(rank, error))
        return false;
    rank->unread = g_string_new(NULL);
    rank->tail = g_string_new(NULL);
    rank->wait_status = -1;
    g_unix_set_fd_nonblocking(rank->socket, true, NULL);
    g_unix_set_fd_nonblocking(rank->output, true, NULL);
    rank->socket_source = g_unix_fd_add(rank->socket, G_IO_IN, on_readable, rank);
    rank->output_source = g_unix_fd_add(rank->output, G_IO_IN, on_readable, rank);
    g_child_watch_add(rank->supervisor, on_supervisor_exit, rank);
    return true;
}

void rank_order(RankProcess *rank, char order)
{
    if (order <= rank->order)
        return;
    rank->order = order;
    send(rank->socket, &order, 1, MSG_NOSIGNAL);
    /* A supervisor that someone has stopped could not obey. */
    if (process_is_frozen(rank->supervisor))
        kill(rank->supervisor, SIGCONT);
}
