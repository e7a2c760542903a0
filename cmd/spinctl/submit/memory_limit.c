#include "cmd/spinctl/submit/memory_limit.h"

#include "agent/host/gpus.h"
#include "agent/host/inventory.h"
#include "cmd/spinctl/rpc/ask.h"
#include "cmd/spinctl/submit/gpu_default.h"

/* A controller that has never run has not yet seen what this machine has. */
static void describe_this_machine(NodeStatus *node)
{
    /* The driver's library stays open for as long as the process lasts. */
    static Gpus *gpus;

    node->memory_bytes = node_allowance().memory_bytes;
    node->cpus = (double)node_allowance().millicpus / 1000;
    gpus = gpus ?: gpus_open(NULL);
    replace_text(&node->gpu_model, gpus ? g_strdup(gpus_model(gpus)) : NULL);
    for (int id = 0; gpus && id < gpus_count(gpus); id++)
        g_array_append_vals(node->gpu_memory_bytes, &(int64_t){gpus_memory_bytes(gpus, id)}, 1);
}

/* Returns NULL if they cannot all be known. All members of a sweep share one answer. */
static const NodeList *known_nodes(int64_t patience_ms)
{
    static NodeList *list;

    if (!list && client_connect(spin_client()))
        list = ask_for_nodes(patience_ms);
    if (!list) {
        g_autoptr(Client) read_only = client_new(spin_home(), CLIENT_READS_DATABASE);

        list = CALL(read_only, list_nodes, NULL);
    }
    if (!list || list->more)
        return NULL;
    FOR_EACH (NodeStatus, node, list->nodes)
        if (!node->host && node->memory_bytes == 0)
            describe_this_machine(node);
    return list;
}

static bool is_applied(const NodeSpec *spec, const NodeList *list)
{
    const NodeResources *given = &spec->resources;

    FOR_EACH (NodeStatus, node, list->nodes)
        if (g_str_equal(node->name, spec->name))
            return (given->memory_bytes == UNSET || given->memory_bytes == node->memory_bytes) &&
                   (!given->gpu_ids || json_array_size(given->gpu_ids) == (size_t)node->gpus);
    return false;
}

bool nodes_are_applied(const GPtrArray *nodes)
{
    const NodeList *list = nodes->len ? known_nodes(0) : NULL;

    FOR_EACH (NodeSpec, spec, nodes)
        if (!list || !is_applied(spec, list))
            return false;
    return true;
}

static bool is_selected(const NodeStatus *node, json_t *selector)
{
    const char *label;
    json_t *wanted;

    json_object_foreach (selector, label, wanted) {
        const char *value = g_str_equal(label, "name") ? node->name : json_get_string(node->labels, label);

        if (g_strcmp0(value ?: g_str_equal(label, "gpu_model") ? node->gpu_model : NULL, json_string_value(wanted)))
            return false;
    }
    return true;
}

/* What a node offers to the ranks of one job. */
typedef struct {
    int64_t bytes;
    int64_t most_ranks, placed;
} Offer;

static Offer offer_of(const NodeStatus *node, const SyncSet *spec)
{
    /* Ranks share the cores, if the fewest that the job needs would not get one each. */
    int64_t most = spec->resources.gpus            ? node->gpu_memory_bytes->len
                   : spec->resources.millicpus > 0 ? (int64_t)(node->cpus * 1000) / spec->resources.millicpus
                                                   : MAX((int64_t)node->cpus, spec->ranks.min);

    if (node->memory_bytes == 0)
        return (Offer){INT64_MAX, MAX_RANKS};
    return (Offer){node->memory_bytes, spec->ranks_per_node == UNSET ? most : MIN(most, spec->ranks_per_node)};
}

/* Each rank in turn goes where it gets the most, while there is room for one, and the last one gets the least. */
static int64_t share_of_last_rank(GArray *offers, int64_t ranks)
{
    int64_t share = INT64_MAX;

    for (int64_t rank = 0; rank < ranks; rank++) {
        Offer *best = NULL;

        for (guint i = 0; i < offers->len; i++) {
            Offer *offer = &g_array_index(offers, Offer, i);

            if (offer->placed < offer->most_ranks &&
                (!best || offer->bytes / (offer->placed + 1) > best->bytes / (best->placed + 1)))
                best = offer;
        }
        if (!best)
            break;
        best->placed++;
        share = best->bytes == INT64_MAX ? INT64_MAX : best->bytes / best->placed;
    }
    return share;
}

static RankMemory limit_among(const NodeList *list, const SyncSet *spec, int64_t ranks, bool is_ready_only)
{
    g_autoptr(GArray) hosts = g_array_new(false, false, sizeof(Offer)), gpus = g_array_new(false, false, sizeof(Offer));

    FOR_EACH (NodeStatus, node, list->nodes) {
        if (!is_selected(node, spec->node_selector) ||
            (is_ready_only && (node->state != NODE_READY || !node->memory_bytes)))
            continue;

        Offer host = offer_of(node, spec);

        g_array_append_val(hosts, host);
        if (node->memory_bytes == 0)
            g_array_append_val(gpus, host);
        for (guint id = 0; id < node->gpu_memory_bytes->len; id++) {
            int64_t bytes = g_array_index(node->gpu_memory_bytes, int64_t, id);

            /* A GPU that is lost or out of reach has no size. */
            if (bytes || !is_ready_only)
                g_array_append_vals(gpus, &(Offer){bytes ?: INT64_MAX, 1}, 1);
        }
    }
    return (RankMemory){share_of_last_rank(hosts, ranks), share_of_last_rank(gpus, ranks)};
}

/* A batch that fits by itself is chosen for the nodes that can take the job now, if there are any. */
RankMemory memory_limit_on_nodes(const SyncSet *spec, int64_t ranks)
{
    bool fits_itself = train_fits_itself(&spec->train->args);
    const NodeList *list = known_nodes(fits_itself ? NODE_PATIENCE_MS : 0);
    RankMemory limit = {INT64_MAX, INT64_MAX};

    if (list && fits_itself)
        limit = limit_among(list, spec, ranks, true);
    return list && limit.host_bytes == INT64_MAX ? limit_among(list, spec, ranks, false) : limit;
}
