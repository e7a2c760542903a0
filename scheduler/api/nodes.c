/* Serves the requests about nodes. */
#include "scheduler/api/call.h"
#include "scheduler/api/describe.h"
#include "scheduler/api/names.h"

/* The old agent would go on running its ranks, out of reach. */
static bool check_agent_may_change(const Cluster *cluster, const NodeSpec *old, const NodeSpec *spec, GError **error)
{
    if (node_specs_share_an_agent(old, spec))
        return true;
    FOR_EACH (Job, job, cluster->live)
        if (job_member(job, spec->name))
            return fail(error, SPIN_ERROR_INPUT,
                        "node %s: \"%s\" runs there; drain it before changing its host, user, port or work_dir",
                        spec->name, job->name);
    return true;
}

NodeApplied *serve_apply_node(Call *call, ApplyNode *params, GError **error)
{
    g_autofree char *name = g_strdup(params->spec->name);
    const Node *old = cluster_node(call->cluster, name);

    if (old && !check_agent_may_change(call->cluster, old->spec, params->spec, error))
        return NULL;

    bool is_same = old && json_equal(old->spec->json, params->spec->json) && !old->leaving;
    NodeApplied *result = NEW(NodeApplied, g_strdup(!old || old->implicit ? "created"
                                                    : is_same             ? "unchanged"
                                                                          : "changed"));
    FOR_EACH (Node, node, call->cluster->nodes)
        result->replaces_implicit |= node->implicit && !node->leaving && node != old;
    if (!params->dry_run && core_apply_node(call->cluster, g_steal_pointer(&params->spec)))
        links_reconnect(call->links, name);
    return result;
}

NodeList *serve_list_nodes(Call *call, Nothing *params, GError **error)
{
    NodeList *list = codec_new(&node_list_codec);

    FOR_EACH (Node, node, call->cluster->nodes)
        g_ptr_array_add(list->nodes, describe_node(call->cluster, node));
    return list;
}

Nothing *serve_change_node(Call *call, ChangeNode *params, GError **error)
{
    Node *node = find_node(call->cluster, params->name, error);

    if (!node)
        return NULL;
    if (params->change == NODE_CHANGE_REMOVE)
        core_remove_node(call->cluster, node);
    else
        core_drain_node(call->cluster, node, params->change == NODE_CHANGE_DRAIN);
    return NEW(Nothing);
}

CheckProgress *serve_check_node(Call *call, CheckNode *params, GError **error)
{
    const Node *node = find_node(call->cluster, params->name, error);

    if (!node)
        return NULL;
    if (node->trying)
        return NEW(CheckProgress);
    if (node->connected && !node->outdated)
        return NEW(CheckProgress, links_check_node(call->links, node->name, params->id, params->env));

    g_autoptr(NodeStatus) status = describe_node(call->cluster, node);
    CheckResult *result = NEW(CheckResult, g_strdup(params->id), g_ptr_array_new());
    g_ptr_array_add(result->findings, finding_printf("agent", FINDING_FAILED, "%s", status->reason));
    return NEW(CheckProgress, result);
}
