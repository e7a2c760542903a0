/* Tells the controller which GPUs others are using. A node without GPUs does nothing here after its first look. */
#include "agent/node/gang.h"
#include "syncset/base/background.h"

enum {
    LOOK_SECONDS = 2
};

typedef struct {
    Agent *agent;
    uint64_t booked; /* when it began */
    GpuUse use;
} Look;

static uint64_t booked_gpus(const Agent *agent)
{
    g_autoptr(GList) gangs = g_hash_table_get_values(agent->gangs);
    uint64_t booked = 0;

    for (GList *item = gangs; item; item = item->next) {
        const Gang *gang = item->data;

        for (int i = 0; gang->state == GANG_RUNNING && i < gang->n_ranks; i++)
            booked |= json_get_int(rank_booking(&gang->ranks[i]), "gpus");
    }
    return booked;
}

/* A process that we cannot see, on a GPU of one of our ranks, is taken to be that rank. */
static json_t *describe_use(const Look *look)
{
    const GpuUse *use = &look->use;
    uint64_t shared = use->seen | (use->hidden & ~(look->booked | booked_gpus(look->agent)));

    return json_pack("{s:I, s:I, s:I}", "lost_gpus", (json_int_t)use->lost, "busy_gpus",
                     (json_int_t)(shared & use->busy), "idle_gpus", (json_int_t)(shared & ~use->busy));
}

static bool take_look(void *data, GError **error)
{
    Look *look = data;

    look->use = gpus_look(look->agent->gpus);
    return true;
}

static void look_later(Agent *agent);

static void on_looked(void *data, const GError *error)
{
    g_autofree Look *look = data;
    Agent *agent = look->agent;
    g_autoptr(json_t) before = agent->gpu_use;

    agent->gpu_use = describe_use(look);
    if (!json_equal(agent->gpu_use, before) && agent->heartbeat)
        wire_send(agent->wire, json_pack("{s:s, s:O}", "type", "beat", "gpu_use", agent->gpu_use));
    look_later(agent);
}

static gboolean look_now(void *agent)
{
    Look look = {agent, booked_gpus(agent)};

    run_in_background(take_look, on_looked, g_memdup2(&look, sizeof look));
    return G_SOURCE_REMOVE;
}

static void look_later(Agent *agent)
{
    g_timeout_add_seconds(LOOK_SECONDS, look_now, agent);
}

json_t *gpu_watch_describe(Agent *agent)
{
    if (!agent->gpus && (agent->gpus = gpus_open(NULL))) {
        agent->gpu_use = describe_use(&(Look){agent, .use = gpus_look(agent->gpus)});
        look_later(agent);
    }

    const char *model = agent->gpus ? gpus_model(agent->gpus) : NULL;
    json_t *sizes = json_array();
    for (int id = 0; agent->gpus && id < gpus_count(agent->gpus); id++)
        json_array_append_new(sizes, json_integer(gpus_memory_bytes(agent->gpus, id)));
    return json_pack("{s:i, s:o, s:o*, s:O*}", "gpus", (int)json_array_size(sizes), "gpu_memory_bytes", sizes,
                     "gpu_model", model ? json_text(model) : NULL, "gpu_use", agent->gpu_use);
}
