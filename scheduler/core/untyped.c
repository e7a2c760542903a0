/* For callers that have yet to decode their messages. */
#include "scheduler/core/core.h"

void core_node_connected(Cluster *cluster, Node *node, const json_t *json)
{
    g_autoptr(AgentHello) hello = agent_hello_decode(json, NULL);

    if (hello)
        core_node_hello(cluster, node, hello, json_get_string(json, "address"),
                        json_get_string(json, "controller_address"));
}

void core_node_gpu_use(Cluster *cluster, Node *node, const json_t *use)
{
    core_node_beat(cluster, node,
                   &(Beat){&(GpuUseReport){json_get_int(use, "lost_gpus"), json_get_int(use, "busy_gpus"),
                                           json_get_int(use, "idle_gpus")}});
}

void core_gang_status(Cluster *cluster, Node *node, const json_t *status)
{
    g_autoptr(GangReport) report = gang_report_decode(status, NULL);

    if (report)
        core_gang_report(cluster, node, report);
}
