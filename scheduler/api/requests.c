#include "scheduler/api/requests.h"

#include "scheduler/api/describe.h"
#include "scheduler/api/overview.h"
#include "scheduler/nodes/link.h"
#include "syncset/base/suggest.h"

enum {
    JOBS_PER_PAGE = 500
};

/* `lister` is the verb that lists the names, and `more_names` may be NULL. */
static void *not_found(GHashTable *by_name, GHashTable *more_names, const char *kind, const char *lister,
                       const char *name, GError **error)
{
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    g_autoptr(GList) names =
        g_list_concat(more_names ? g_hash_table_get_keys(more_names) : NULL, g_hash_table_get_keys(by_name));
    /* The name of a spec's file is often that of its job. */
    g_autofree char *file = g_path_get_basename(name);

    if (g_str_has_suffix(file, ".yaml") || g_str_has_suffix(file, ".yml"))
        *strrchr(file, '.') = '\0';
    for (const GList *each = names; each; each = each->next)
        g_ptr_array_add(known, each->data);
    g_ptr_array_add(known, NULL);

    g_autofree char *hint = suggestion(file, (const char *const *)known->pdata);
    if (*hint)
        fail(error, SPIN_ERROR_INPUT, "there is no %s \"%s\"%s", kind, name, hint);
    else
        fail(error, SPIN_ERROR_INPUT, "there is no %s \"%s\"; `spinctl %s` lists them", kind, name, lister);
    return NULL;
}

static Job *find_job(const Cluster *cluster, const json_t *request, GError **error)
{
    const char *name = json_get_string(request, "name") ?: "";

    if (cluster_sweep(cluster, name)) {
        fail(error, SPIN_ERROR_INPUT, "%s is a sweep; name one of its members, such as %s", name,
             ((Job *)cluster_sweep(cluster, name)->pdata[0])->name);
        return NULL;
    }
    return cluster_job(cluster, name)
               ?: not_found(cluster->jobs_by_name, cluster->sweeps, "job", "status", name, error);
}

/* The names of a sweep's members, or null for a job. */
static json_t *list_members(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const GPtrArray *members = cluster_sweep(cluster, json_get_string(request, "name") ?: "");

    if (!members)
        return json_null();

    json_t *names = json_array();
    FOR_EACH (Job, member, members)
        json_array_append_new(names, json_string(member->name));
    return names;
}

static bool check_name_is_free(const Cluster *cluster, const SyncSet *spec, ApplyMode mode, GError **error)
{
    const char *sweep = syncset_sweep_name(spec);
    const Job *job = cluster_job(cluster, spec->name);
    const SyncSet *old = job ? job_latest_definition(job)->spec : spec;

    if (cluster_sweep(cluster, spec->name))
        return fail(error, SPIN_ERROR_INPUT, "that is the name of a sweep; delete it, or choose another name");
    if (sweep && cluster_job(cluster, sweep))
        return fail(error, SPIN_ERROR_INPUT,
                    "its sweep has the name of the job %s; delete that, or choose another name", sweep);
    if (g_strcmp0(sweep, syncset_sweep_name(old)) != 0)
        return fail(error, SPIN_ERROR_INPUT, "%s%s has that name; delete it, or choose another name",
                    old->sweep ? "a member of the sweep " : "a job outside the sweep", syncset_sweep_name(old) ?: "");
    return !sweep || mode == APPLY_FRESH || json_equal(spec->sweep, old->sweep) ||
           fail(error, SPIN_ERROR_INPUT,
                "the member with that name has other values; --fresh moves its output_dir aside");
}

static json_t *check_order(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    return core_check_order(cluster, json_object_get(request, "after"), error) ? json_true() : NULL;
}

static json_t *count_ranks(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    g_autoptr(SyncSet) spec = syncset_from_json(json_object_get(request, "spec"));

    return json_integer(core_ranks_that_could_fit(cluster, spec));
}

static json_t *offers_gpus(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    return json_integer(
        core_gpu_offer(cluster, json_get_string(request, "name") ?: "", json_object_get(request, "node_selector")));
}

static json_t *apply_job(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    g_autoptr(SyncSet) spec = syncset_from_json(json_object_get(request, "spec"));
    ApplyMode mode = json_get_enum(request, "mode", apply_mode_names);
    g_autoptr(Plan) prepared = plan_decode(json_object_get(request, "prepared"), error);
    const Job *job = cluster_job(cluster, spec->name);
    PriorJob prior = job ? core_prior_job(job) : (PriorJob){0};
    g_auto(Verdict) verdict = {0};

    core_expect_more(cluster, json_get_bool(request, "more"));
    if (!prepared || !plan_check(prepared, spec, error) || !check_name_is_free(cluster, spec, mode, error) ||
        !judge_apply(job ? &prior : NULL, spec, prepared, mode, &verdict, error) ||
        !core_admit(cluster, spec, mode, verdict.edit, error)) {
        g_prefix_error(error, "%s: ", spec->name);
        return NULL;
    }

    json_t *reply = json_pack("{s:o, s:b, s:I, s:I}", "summary", json_text(verdict.summary), "changed",
                              verdict.edit != EDIT_NONE, "max_steps", (json_int_t)verdict.plan->max_steps,
                              "global_batch_size", (json_int_t)verdict.plan->global_batch_size);
    if (verdict.edit != EDIT_NONE && !json_get_bool(request, "dry_run"))
        core_apply(cluster, (Definition){g_steal_pointer(&spec), g_steal_pointer(&verdict.plan)}, verdict.edit,
                   verdict.summary);
    if (!json_get_bool(request, "dry_run") && !json_get_bool(request, "more")) {
        core_settle(cluster);
        json_object_set_new(reply, "queued", json_integer(cluster->queue->len));
    }
    return reply;
}

/* The old agent would go on running its ranks, out of reach. */
static bool check_agent_may_change(const Cluster *cluster, const NodeSpec *old, const NodeSpec *spec, GError **error)
{
    if (g_strcmp0(old->ssh.host, spec->ssh.host) == 0 && g_strcmp0(old->ssh.user, spec->ssh.user) == 0 &&
        old->ssh.port == spec->ssh.port && g_strcmp0(old->work_dir, spec->work_dir) == 0)
        return true;
    FOR_EACH (Job, job, cluster->live)
        if (job_member(job, spec->name))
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

static json_t *describe_in_full(const Cluster *cluster, const Job *job)
{
    json_t *status = describe_job(cluster, job);

    json_object_set_new(status, "usage", describe_usage(cluster, job));
    return status;
}

static json_t *get_job(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const Job *job = find_job(cluster, request, error);

    return job ? describe_in_full(cluster, job) : NULL;
}

/* After the reply, every change comes as a "status" message; one with a null result says that the job is deleted. */
static json_t *watch_job(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const Job *job = find_job(cluster, request, error);

    client->watched = job ? job->id : 0;
    g_clear_pointer(&client->last_sent, json_decref);
    return job ? json_true() : NULL;
}

/* The request may have "phases" (a bit for each), "labels" and a "sweep". */
static bool is_wanted(const Job *job, const json_t *request)
{
    const SyncSet *spec = job_latest_definition(job)->spec;
    const char *label, *sweep = json_get_string(request, "sweep");
    json_t *value;

    json_object_foreach (json_object_get(request, "labels"), label, value)
        if (!json_equal(value, json_object_get(spec->header.metadata.labels, label)))
            return false;
    return (json_get_int(request, "phases") ?: -1) >> job->phase & 1 &&
           (!sweep || g_strcmp0(sweep, syncset_sweep_name(spec)) == 0);
}

static json_t *list_jobs(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    json_t *jobs = json_array();

    for (int64_t id = json_get_int(request, "after") + 1;
         id <= cluster->last_job_id && json_array_size(jobs) < JOBS_PER_PAGE; id++) {
        const Job *job = cluster_job_by_id(cluster, id);

        if (job && is_wanted(job, request))
            json_array_append_new(jobs, describe_in_full(cluster, job));
    }
    return jobs;
}

static json_t *list_events(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const Job *job = find_job(cluster, request, error);

    return job ? store_events(client->controller->store, job->id, json_get_int(request, "after"), error) : NULL;
}

/* All at once, or one member would start in the room of another. It fails only if no member can do as asked. */
static bool set_goal_of_sweep(Cluster *cluster, const GPtrArray *sweep, Goal goal, GError **error)
{
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    g_autoptr(GError) refusal = NULL;
    bool any = false;

    g_ptr_array_extend(members, (GPtrArray *)sweep, NULL, NULL);
    FOR_EACH (Job, member, members)
        any |= core_set_goal(cluster, member, goal, refusal ? NULL : &refusal);
    if (!any)
        g_propagate_error(error, g_steal_pointer(&refusal));
    return any;
}

static json_t *set_goal(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const GPtrArray *sweep = cluster_sweep(cluster, json_get_string(request, "name") ?: "");
    Job *job = sweep ? NULL : find_job(cluster, request, error);
    int goal = json_get_enum(request, "goal", goal_names);

    if ((!job && !sweep) || (goal < 0 && !fail(error, SPIN_ERROR_INPUT, "the request has no goal")))
        return NULL;
    client->watched = job ? job->id : 0;
    g_clear_pointer(&client->last_sent, json_decref);
    return (job ? core_set_goal(cluster, job, goal, error) : set_goal_of_sweep(cluster, sweep, goal, error))
               ? json_true()
               : NULL;
}

static json_t *list_nodes(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    json_t *nodes = json_array();

    FOR_EACH (Node, node, cluster->nodes)
        json_array_append_new(nodes, describe_node(cluster, node));
    return nodes;
}

static json_t *get_overview(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    return describe_overview(cluster, request);
}

static Node *find_node(const Cluster *cluster, const json_t *request, GError **error)
{
    const char *name = json_get_string(request, "name") ?: "";

    return cluster_node(cluster, name) ?: not_found(cluster->nodes_by_name, NULL, "node", "node list", name, error);
}

/* A check takes a while, so the client repeats the request, with the same "id", until the answer is not null. */
static json_t *check_node(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    const Node *node = find_node(cluster, request, error);

    if (!node)
        return NULL;
    if (node->trying)
        return json_null();
    if (node->connected && !node->outdated)
        return link_check_node(link_of(client->controller, node), json_get_string(request, "id") ?: "",
                               json_object_get(request, "env"));

    g_autoptr(json_t) described = describe_node(cluster, node);
    return json_pack("[o]", finding_new("agent", FINDING_FAILED, "%s", json_get_string(described, "reason")));
}

static json_t *change_node(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    Node *node = find_node(cluster, request, error);

    if (node && json_get_bool(request, "remove"))
        core_remove_node(cluster, node);
    else if (node)
        core_drain_node(cluster, node, json_get_bool(request, "drain"));
    return node ? json_true() : NULL;
}

static json_t *shut_down(Client *client, Cluster *cluster, const json_t *request, GError **error)
{
    /* Or they would take this for a crash, and start another controller. */
    FOR_EACH (Client, other, client->controller->clients)
        if (other != client)
            wire_send(other->wire, json_pack("{s:s}", "type", "goodbye"));
    g_main_loop_quit(client->controller->loop);
    return json_pack("{s:i}", "running", (int)cluster->live->len);
}

static const struct {
    const char *type;
    json_t *(*serve)(Client *client, Cluster *cluster, const json_t *request, GError **error);
} requests[] = {
    {"apply_job", apply_job},     {"apply_node", apply_node},   {"job", get_job},
    {"watch", watch_job},         {"jobs", list_jobs},          {"events", list_events},
    {"goal", set_goal},           {"nodes", list_nodes},        {"change_node", change_node},
    {"shutdown", shut_down},      {"members", list_members},    {"check_order", check_order},
    {"count_ranks", count_ranks}, {"offers_gpus", offers_gpus}, {"overview", get_overview},
    {"check_node", check_node},
};

json_t *request_serve(Client *client, const json_t *request, GError **error)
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
