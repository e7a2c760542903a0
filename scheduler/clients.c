/* Requests from spinctl. Each gets one reply, sent only after what it changed is committed. */
#include <glib-unix.h>

#include "scheduler/describe.h"
#include "scheduler/link.h"
#include "scheduler/plan.h"
#include "syncset/suggest.h"

enum {
    JOBS_PER_PAGE = 500
};

typedef struct {
    Controller *controller;
    Wire *wire;
    int64_t watched; /* a job's id, or 0 */
    json_t *last_sent;
} Client;

static void *not_found(GHashTable *by_name, const char *kind, const char *name, GError **error)
{
    g_autofree const char **known = (const char **)g_hash_table_get_keys_as_array(by_name, NULL);
    g_autofree char *hint = suggestion(name, known);

    fail(error, SPIN_ERROR_INPUT, "there is no %s \"%s\"%s", kind, name, hint);
    return NULL;
}

static Job *find_job(const Cluster *cluster, const json_t *request, GError **error)
{
    const char *name = json_get_string(request, "name") ?: "";

    return cluster_job(cluster, name) ?: not_found(cluster->jobs_by_name, "job", name, error);
}

static json_t *apply_job(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    g_autoptr(SyncSet) spec = syncset_from_json(json_object_get(request, "spec"));
    Verdict verdict;

    if (!judge_apply(cluster, spec, json_object_get(request, "prepared"),
                     json_get_enum(request, "mode", apply_mode_names), &verdict, error)) {
        g_prefix_error(error, "%s: ", spec->name);
        return NULL;
    }

    json_t *reply = json_pack("{s:o, s:b, s:O?, s:O?}", "summary", json_text(verdict.summary), "changed",
                              verdict.edit != EDIT_NONE, "max_steps", json_object_get(verdict.plan, "max_steps"),
                              "global_batch_size", json_object_get(verdict.plan, "global_batch_size"));
    if (verdict.edit != EDIT_NONE && !json_get_bool(request, "dry_run"))
        core_apply(cluster, (Definition){g_steal_pointer(&spec), json_incref(verdict.plan)}, verdict.edit,
                   verdict.summary);
    json_decref(verdict.plan);
    g_free(verdict.summary);
    return reply;
}

/* The old agent would go on running its ranks, out of reach. */
static bool check_agent_may_change(const Cluster *cluster, const NodeSpec *old, const NodeSpec *spec, GError **error)
{
    if (g_strcmp0(old->ssh.host, spec->ssh.host) == 0 && g_strcmp0(old->ssh.user, spec->ssh.user) == 0 &&
        old->ssh.port == spec->ssh.port && g_strcmp0(old->work_dir, spec->work_dir) == 0)
        return true;
    FOR_EACH (Job, job, cluster->active)
        if (job->stage != STAGE_NONE && job_member(job, spec->name))
            return fail(error, SPIN_ERROR_INPUT,
                        "node %s: \"%s\" runs there; drain it before changing its host, user, port or work_dir",
                        spec->name, job->name);
    return true;
}

static json_t *apply_node(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    g_autoptr(NodeSpec) spec = node_spec_from_json(json_object_get(request, "spec"));
    const Node *old = cluster_node(cluster, spec->name);
    const char *summary = !old || old->implicit                                      ? "created"
                          : json_equal(old->spec->json, spec->json) && !old->leaving ? "unchanged"
                                                                                     : "changed";
    g_autofree char *name = g_strdup(spec->name);
    bool replaces_implicit = false;

    if (old && !check_agent_may_change(cluster, old->spec, spec, error))
        return NULL;
    FOR_EACH (Node, node, cluster->nodes)
        replaces_implicit |= node->implicit && !node->leaving && node != old;
    if (!json_get_bool(request, "dry_run") && core_apply_node(cluster, g_steal_pointer(&spec)))
        link_redial(link_of(client->controller, cluster_node(cluster, name)));
    return json_pack("{s:s, s:b}", "summary", summary, "replaces_implicit", replaces_implicit);
}

static json_t *get_job(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const Job *job = find_job(cluster, request, error);

    return job ? describe_job(cluster, job) : NULL;
}

/* After the reply, every change comes as a "status" message; one with a null result says that the job is deleted. */
static json_t *watch_job(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const Job *job = find_job(cluster, request, error);

    client->watched = job ? job->id : 0;
    g_clear_pointer(&client->last_sent, json_decref);
    return job ? json_true() : NULL;
}

static json_t *list_jobs(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    json_t *jobs = json_array();

    for (int64_t id = json_get_int(request, "after") + 1;
         id <= cluster->last_job_id && json_array_size(jobs) < JOBS_PER_PAGE; id++)
        if (cluster_job_by_id(cluster, id))
            json_array_append_new(jobs, describe_job(cluster, cluster_job_by_id(cluster, id)));
    return jobs;
}

static json_t *list_events(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const Job *job = find_job(cluster, request, error);

    return job ? store_events(client->controller->store, job->id, json_get_int(request, "after"), error) : NULL;
}

static json_t *set_goal(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    Job *job = find_job(cluster, request, error);
    int goal = json_get_enum(request, "goal", goal_names);

    if (!job || (goal < 0 && !fail(error, SPIN_ERROR_INPUT, "the request has no goal")))
        return NULL;
    client->watched = job->id;
    g_clear_pointer(&client->last_sent, json_decref);
    return core_set_goal(cluster, job, goal, error) ? json_true() : NULL;
}

static json_t *list_nodes(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    json_t *nodes = json_array();

    FOR_EACH (Node, node, cluster->nodes)
        json_array_append_new(nodes, describe_node(cluster, node));
    return nodes;
}

static json_t *change_node(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const char *name = json_get_string(request, "name") ?: "";
    Node *node = cluster_node(cluster, name) ?: not_found(cluster->nodes_by_name, "node", name, error);

    if (node && json_get_bool(request, "remove"))
        core_remove_node(cluster, node);
    else if (node)
        core_drain_node(cluster, node, json_get_bool(request, "drain"));
    return node ? json_true() : NULL;
}

static json_t *shut_down(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    int running = 0;

    FOR_EACH (Job, job, cluster->active)
        running += job->stage != STAGE_NONE;
    /* Or they would take this for a crash, and start another controller. */
    FOR_EACH (Client, other, client->controller->clients)
        if (other != client)
            wire_send(other->wire, json_pack("{s:s}", "type", "goodbye"));
    g_main_loop_quit(client->controller->loop);
    return json_pack("{s:i}", "running", running);
}

static const struct {
    const char *type;
    json_t *(*serve)(Client *client, Cluster *cluster, const json_t *request, GError **error);
} requests[] = {
    {"apply_job", apply_job},     {"apply_node", apply_node}, {"job", get_job},   {"watch", watch_job},
    {"jobs", list_jobs},          {"events", list_events},    {"goal", set_goal}, {"nodes", list_nodes},
    {"change_node", change_node}, {"shutdown", shut_down},
};

static json_t *serve(Client *client, const json_t *request, GError **error)
{
    const char *type = json_get_string(request, "type");

    /* Any release can stop the controller, which is how an upgrade takes effect. */
    bool same_release = json_get_int(request, "protocol") == PROTOCOL_VERSION &&
                        g_strcmp0(json_get_string(request, "release"), SPIN_VERSION) == 0;
    for (size_t i = 0; i < G_N_ELEMENTS(requests); i++)
        if (g_str_equal(requests[i].type, type) && (same_release || requests[i].serve == shut_down))
            return requests[i].serve(client, controller_cluster(client->controller), request, error);
    fail(error, SPIN_ERROR_UNREACHABLE,
         "the running controller is of another release (%s); `spinctl shutdown` stops it, and ranks go on",
         SPIN_VERSION);
    return NULL;
}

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

    g_autoptr(json_t) result = serve(client, frame->message, &error);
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
