#include "tests/unit/syncset/support/wire_ends.h"

#include <sys/socket.h>

#include "tests/unit/test_folder.h"

End near, far;
Worker *reader, *hung;

char *in_folder(const char *name)
{
    return g_build_filename(test_folder(), name, NULL);
}

static void on_frame(const Frame *frame, void *data)
{
    End *end = data;

    g_string_append_c(end->heard, *json_get_string(frame->message, "type"));
    end->payload_bytes += (int64_t)frame->payload_bytes;
    if (end->holds_acks && g_str_equal(json_get_string(frame->message, "type"), "ack"))
        g_queue_push_tail(&end->acks, json_incref(frame->message));
    else
        transfers_take_frame(end->transfers, frame, end->fault ? NULL : &end->fault);
}

static void on_closed(const GError *cause, void *end)
{
    ((End *)end)->closed = true;
}

static char *find_file(const char *name, Worker **worker, void *end)
{
    *worker = g_str_has_prefix(name, "hung/") ? hung : reader;
    ((End *)end)->lookups++;
    return g_str_equal(name, "secret") ? NULL : in_folder(name);
}

static void close_end(End *end)
{
    g_clear_pointer(&end->transfers, transfers_free);
    g_clear_pointer(&end->wire, wire_free);
    g_clear_error(&end->fault);
    g_queue_clear_full(&end->acks, (GDestroyNotify)json_decref);
}

static void open_end(End *end, int fd)
{
    static const WireHandlers handlers = {on_frame, on_closed};

    close_end(end);
    *end = (End){wire_new(fd, &handlers, end), .heard = g_string_truncate(end->heard ?: g_string_new(NULL), 0)};
    end->transfers = transfers_new(end->wire, find_file, end);
}

int open_near(void)
{
    int sockets[2];

    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), ==, 0);
    open_end(&near, sockets[0]);
    return sockets[1];
}

void connect_ends(void)
{
    open_end(&far, open_near());
}

void run_until_quiet(void)
{
    while (g_main_context_iteration(NULL, false))
        continue;
}

static void run_test(const void *test)
{
    ((GTestFunc)test)();
    close_end(&near);
    close_end(&far);
}

void add_wire_test(const char *path, GTestFunc test)
{
    g_test_add_data_func(path, test, run_test);
}
