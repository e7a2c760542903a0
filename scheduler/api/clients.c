/* Connections from spinctl. Each request gets one reply, sent only after what it changed is committed. */
#include <glib-unix.h>

#include "scheduler/api/describe.h"
#include "scheduler/api/requests.h"
#include "scheduler/nodes/link.h"

static void adopt_ssh_agent(Controller *controller, const char *agent)
{
    if (!agent || g_strcmp0(agent, controller->ssh_agent) == 0 || !g_file_test(agent, G_FILE_TEST_EXISTS))
        return;
    replace_text(&controller->ssh_agent, g_strdup(agent));
    FOR_EACH (Node, node, controller->cluster->nodes)
        link_of(controller, node)->redial_at_us = 0;
}

static void on_request(const Frame *frame, void *data)
{
    Client *client = data;
    g_autoptr(GError) error = NULL;

    adopt_ssh_agent(client->controller, json_get_string(frame->message, "ssh_agent"));

    g_autoptr(json_t) result = request_serve(client, frame->message, &error);
    const GError *fault = controller_commit(client->controller) ? error : client->controller->fatal;

    if (fault)
        wire_send(client->wire, json_pack("{s:s, s:o, s:i}", "type", "reply", "error", json_text(fault->message),
                                          "code", fault->domain == SPIN_ERROR ? fault->code : SPIN_ERROR_SYSTEM));
    else
        wire_send(client->wire, json_pack("{s:s, s:O}", "type", "reply", "result", result));
}

static void on_closed(const GError *cause, void *data)
{
    g_autofree Client *client = data;

    g_ptr_array_remove_fast(client->controller->clients, client);
    wire_free(client->wire);
    json_decref(client->last_sent);
}

void clients_update(Controller *controller)
{
    FOR_EACH (Client, client, controller->clients) {
        if (!client->watched || wire_is_backed_up(client->wire))
            continue;

        const Job *job = cluster_job_by_id(controller->cluster, client->watched);
        g_autoptr(json_t) status = job ? describe_job(controller->cluster, job) : json_null();
        if (json_equal(status, client->last_sent))
            continue;
        wire_send(client->wire, json_pack("{s:s, s:O}", "type", "status", "result", status));
        json_decref(client->last_sent);
        client->last_sent = g_steal_pointer(&status);
    }
}

static gboolean on_connection(int listener, GIOCondition condition, void *data)
{
    static const WireHandlers handlers = {on_request, on_closed};
    int fd = unix_accept(listener);

    if (fd >= 0) {
        Client *client = g_new0(Client, 1);

        client->controller = data;
        client->wire = wire_new(fd, &handlers, client);
        g_ptr_array_add(client->controller->clients, client);
    }
    return G_SOURCE_CONTINUE;
}

void clients_listen(Controller *controller, int listener)
{
    g_unix_fd_add(listener, G_IO_IN, on_connection, controller);
}
