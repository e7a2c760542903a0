#include "scheduler/nodes/link.h"

#include "scheduler/sync/attempt_sync.h"
#include "syncset/base/background.h"

enum {
    FIRST_BACKOFF_MS = 100,
    LONGEST_BACKOFF_MS = 10000,
    /* Hosts ban those who keep failing to log in. */
    REFUSED_BACKOFF_MS = 300000,
    HEARTBEATS_PER_TIMEOUT = 8,
    RETIRE_US = 10 * G_USEC_PER_SEC,
};

struct Call {
    Link *link; /* NULL once nobody waits for it */
    Dial dial;
};

static Node *node_of(const Link *link)
{
    return cluster_node(link->controller->cluster, link->node);
}

static void hang_up(Link *link)
{
    if (link->call)
        link->call->link = NULL;
    link->call = NULL;
    g_clear_pointer(&link->checks, json_decref);
    g_clear_pointer(&link->transfers, transfers_free);
    g_clear_pointer(&link->wire, wire_free);
}

static void give_up(Link *link, const GError *cause)
{
    Node *node = node_of(link);
    int64_t wait_ms = link->failures ? FIRST_BACKOFF_MS << MIN(link->failures - 1, 10) : 0;

    /* Several tries must fit into the node's timeout. */
    wait_ms =
        MIN(wait_ms, MIN(LONGEST_BACKOFF_MS, node->spec->timeout_ms / HEARTBEATS_PER_TIMEOUT * (node->silent ? 2 : 1)));
    if (g_error_matches(cause, SPIN_ERROR, SPIN_ERROR_INPUT) && (node->silent || link->failures > 2))
        wait_ms = REFUSED_BACKOFF_MS;
    hang_up(link);
    link->failures++;
    link->redial_at_us = g_get_monotonic_time() + wait_ms * 1000;
    core_node_disconnected(controller_cluster(link->controller), node, cause->message);
    controller_commit_soon(link->controller);
}

static char *find_file(const char *name, void *data)
{
    const char *slash = strrchr(name, '/');

    return slash ? couriers_find_input(((Link *)data)->controller, slash + 1) : NULL;
}

static void take_hello(Link *link, json_t *hello)
{
    g_autoptr(GError) error = NULL;

    if (json_get_int(hello, "protocol") != PROTOCOL_VERSION) {
        fail(&error, SPIN_ERROR_INPUT, "its agent is of another release; install Spin %s on it", SPIN_VERSION);
        give_up(link, error);
        return;
    }
    link->failures = 0;
    link->transfers = transfers_new(link->wire, find_file, link);
    link->checks = json_object();
    json_object_set_new(hello, "outdated",
                        json_boolean(g_strcmp0(json_get_string(hello, "release"), SPIN_VERSION) != 0));
    json_object_set_new(hello, "address", json_text(link->address));
    json_object_set_new(hello, "controller_address", json_text(link->controller_address));
    core_node_connected(controller_cluster(link->controller), node_of(link), hello);
}

static void on_frame(const Frame *frame, void *data)
{
    Link *link = data;
    const char *type = json_get_string(frame->message, "type");

    if (!link->transfers && g_str_equal(type, "hello")) {
        take_hello(link, frame->message);
        controller_commit_soon(link->controller);
    } else if (link->transfers && g_str_equal(type, "gang")) {
        core_gang_status(controller_cluster(link->controller), node_of(link), frame->message);
        couriers_take_status(link->controller, link, frame->message);
        controller_commit_soon(link->controller);
    } else if (link->transfers && g_str_equal(type, "beat") && json_object_get(frame->message, "gpu_use")) {
        core_node_gpu_use(controller_cluster(link->controller), node_of(link),
                          json_object_get(frame->message, "gpu_use"));
        controller_commit_soon(link->controller);
    } else if (link->transfers && g_str_equal(type, "checked")) {
        json_object_set(link->checks, json_get_string(frame->message, "id"),
                        json_object_get(frame->message, "findings"));
        core_node_being_checked(controller_cluster(link->controller), node_of(link), false);
        controller_commit_soon(link->controller);
    } else if (link->transfers) {
        transfers_handle(link->transfers, frame);
    }
}

static void on_closed(const GError *cause, void *data)
{
    Link *link = data;

    /* An agent that was just leaving, or an abandoned call that got there later: no news yet about the node. */
    if (!link->transfers && link->failures++ == 0)
        link_redial(link);
    else
        give_up(link, cause);
}

static bool dial(void *call, GError **error)
{
    return dial_agent(&((Call *)call)->dial, error);
}

static void on_dialled(void *data, const GError *error)
{
    static const WireHandlers handlers = {on_frame, on_closed};
    g_autofree Call *call = data;
    Link *link = call->link;

    if (link && error) {
        give_up(link, error);
    } else if (link) {
        link->call = NULL;
        link->wire = wire_new(g_steal_fd(&call->dial.stream.socket), &handlers, link);
        link->heard_at_us = g_get_monotonic_time();
        replace_text(&link->address, g_steal_pointer(&call->dial.address));
        replace_text(&link->controller_address, g_steal_pointer(&call->dial.controller_address));
        wire_send(link->wire,
                  json_pack("{s:s, s:i, s:I}", "type", "hello", "protocol", PROTOCOL_VERSION, "heartbeat_ms",
                            (json_int_t)call->dial.spec->timeout_ms / HEARTBEATS_PER_TIMEOUT));
    }
    ssh_stream_close(&call->dial.stream);
    node_spec_free(call->dial.spec);
    g_free(call->dial.ssh_agent);
    g_free(call->dial.address);
    g_free(call->dial.controller_address);
}

void link_redial(Link *link)
{
    const Controller *controller = link->controller;
    const json_t *spec = node_of(link)->spec->json;

    /* An agent takes its newest connection, so a second call to it could be cut off by the first. */
    if (link->call && json_equal(json_object_get(link->call->dial.spec->json, "spec"), json_object_get(spec, "spec")))
        return;
    hang_up(link);
    link->call = g_new(Call, 1);
    *link->call = (Call){link,
                         {node_spec_from_json(node_of(link)->spec->json),
                          controller->home,
                          store_controller_id(controller->store),
                          controller->agent_path,
                          g_strdup(controller->ssh_agent),
                          {-1, -1}}};
    run_in_background(dial, on_dialled, link->call);
}

/* An idle agent ends when its connection does, and the next call starts one of this release. */
static bool retire_if_outdated(Link *link, const Node *node, int64_t now_us)
{
    g_autoptr(GError) cause = NULL;

    if (!node->outdated || !node->connected || g_hash_table_size(node->stale) || now_us < link->retire_at_us)
        return false;
    FOR_EACH (Job, job, link->controller->cluster->live)
        if (job_member(job, node->name))
            return false;
    link->retire_at_us = now_us + RETIRE_US;
    link->failures = 2;
    fail(&cause, SPIN_ERROR_UNREACHABLE, "its agent is being replaced");
    give_up(link, cause);
    return true;
}

void link_tick(Link *link)
{
    Node *node = node_of(link);
    int64_t now_us = g_get_monotonic_time();

    if (!link->wire) {
        if (!link->call && now_us >= link->redial_at_us)
            link_redial(link);
        return;
    }
    if (retire_if_outdated(link, node, now_us))
        return;
    if (wire_take_sign_of_life(link->wire)) {
        link->heard_at_us = now_us;
        core_node_heard(link->controller->cluster, node);
    }

    /* At half the timeout, so that a connection that died quietly is replaced before the node counts as lost. */
    g_autoptr(GError) error = NULL;
    if ((now_us - link->heard_at_us) / 1000 > node->spec->timeout_ms / 2)
        fail(&error, SPIN_ERROR_UNREACHABLE, "its agent does not answer");
    else if (link->transfers && !node->connected)
        fail(&error, SPIN_ERROR_UNREACHABLE, "%s", node->last_error ?: "it was silent");
    if (error)
        give_up(link, error);
}

Link *link_of(Controller *controller, const Node *node)
{
    Link *link = g_hash_table_lookup(controller->links, node->name);

    if (!link) {
        link = g_new(Link, 1);
        *link = (Link){controller, g_strdup(node->name)};
        g_hash_table_insert(controller->links, link->node, link);
    }
    return link;
}

void link_free(Link *link)
{
    hang_up(link);
    g_free(link->address);
    g_free(link->controller_address);
    g_free(link->node);
    g_free(link);
}

json_t *link_check_node(Link *link, const char *id, json_t *env)
{
    Node *node = node_of(link);
    json_t *findings = json_incref(json_object_get(link->checks, id));
    uint64_t gpus = node_capacity(node).gpus;

    json_object_del(link->checks, id);
    if (findings || node->is_being_checked)
        return findings ?: json_null();
    core_node_being_checked(link->controller->cluster, node, true);
    link_send(link,
              json_pack("{s:s, s:s, s:O*, s:I, s:I, s:I}", "type", "check", "id", id, "env", env, "gpus",
                        (json_int_t)gpus, "free_gpus", (json_int_t)node_free_gpus(link->controller->cluster, node),
                        "lost_gpus", (json_int_t)(gpus & node->gpu_use.lost)));
    return json_null();
}

void link_send(Link *link, json_t *message)
{
    if (link->transfers)
        wire_send(link->wire, message);
    else
        json_decref(message);
}
