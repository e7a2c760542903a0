#include "cmd/spin-dashboard/client.h"

#include "syncset/protocol/home.h"
#include "syncset/protocol/protocol.h"
#include "syncset/protocol/wire.h"

enum {
    PATIENCE_MS = 3000
};

struct Line {
    char *home;
    Wire *wire;
    bool is_owed_a_reply;
    json_t *reply;
};

Line *line_new(const char *home)
{
    Line *line = g_new(Line, 1);

    *line = (Line){g_strdup(home)};
    return line;
}

void line_free(Line *line)
{
    g_clear_pointer(&line->wire, wire_free);
    json_decref(line->reply);
    g_free(line->home);
    g_free(line);
}

static void on_frame(const Frame *frame, void *data)
{
    Line *line = data;

    if (line->is_owed_a_reply && g_str_equal(json_get_string(frame->message, "type"), "reply")) {
        line->reply = json_incref(frame->message);
        line->is_owed_a_reply = false;
    }
}

static void on_closed(const GError *cause, void *data)
{
    Line *line = data;

    g_clear_pointer(&line->wire, wire_free);
    line->is_owed_a_reply = false;
}

/* Takes in what has happened since the last request, such as a late reply or a new controller. */
static void catch_up(Line *line)
{
    static const WireHandlers handlers = {on_frame, on_closed};

    while (g_main_context_iteration(NULL, false))
        continue;
    g_clear_pointer(&line->reply, json_decref);

    int fd = line->wire ? -1 : unix_connect(line->home, CONTROLLER_SOCKET, NULL);
    if (fd >= 0)
        line->wire = wire_new(fd, &handlers, line);
}

static gboolean set_late(void *is_late)
{
    *(bool *)is_late = true;
    return G_SOURCE_CONTINUE;
}

static void exchange(Line *line, const char *type, json_t *parameters)
{
    json_t *request = json_pack("{s:s, s:i, s:s}", "type", type, "protocol", PROTOCOL_VERSION, "release", SPIN_VERSION);
    bool is_late = false;
    guint alarm = g_timeout_add(PATIENCE_MS, set_late, &is_late);

    json_object_update_missing(request, parameters);
    wire_send(line->wire, request);
    line->is_owed_a_reply = true;
    while (line->is_owed_a_reply && !is_late)
        g_main_context_iteration(NULL, true);
    g_source_remove(alarm);
}

json_t *line_ask(Line *line, const char *type, json_t *parameters, GError **error)
{
    catch_up(line);
    if (line->wire && !line->is_owed_a_reply)
        exchange(line, type, parameters);

    g_autoptr(json_t) reply = g_steal_pointer(&line->reply);
    if (!reply)
        fail(error, SPIN_ERROR_UNREACHABLE, "%s",
             line->wire ? "the controller does not answer"
                        : "the controller is not running; `spinctl status` starts it");
    else if (json_get_string(reply, "error"))
        fail(error, (SpinError)json_get_int(reply, "code"), "%s", json_get_string(reply, "error"));
    return json_incref(json_object_get(reply, "result"));
}
