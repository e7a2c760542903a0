#include "scheduler/api/overview.h"

#include <string.h>

#include "scheduler/api/describe.h"

enum {
    CARDS_PER_PAGE = 12,
    ROWS_PER_PAGE = 15,
    TENANTS_PER_NODE = 8,
};

typedef struct {
    const Cluster *cluster;
    const json_t *request;
    const char *sought;  /* or NULL */
    GHashTable *tenancy; /* by node name */
} Survey;

/* What is booked on a node, in all and by its first few jobs. */
typedef struct {
    Resources booked;
    int jobs;
    const Job *last;
    struct {
        const Job *job;
        int ranks;
        Resources booked;
    } tenants[TENANTS_PER_NODE];
} Tenancy;

static void add_resources(Resources *sum, Resources more)
{
    sum->millicpus += more.millicpus;
    sum->memory_bytes += more.memory_bytes;
    sum->gpus |= more.gpus;
}

static json_t *describe_resources(Resources resources)
{
    return json_pack("{s:f, s:I, s:i}", "cpus", (double)resources.millicpus / 1e3, "memory_bytes",
                     (json_int_t)resources.memory_bytes, "gpus", __builtin_popcountll(resources.gpus));
}

static void book(Tenancy *tenancy, const Job *job, const Rank *rank)
{
    tenancy->jobs += tenancy->last != job;
    tenancy->last = job;
    add_resources(&tenancy->booked, rank->booked);
    if (tenancy->jobs > TENANTS_PER_NODE)
        return;
    tenancy->tenants[tenancy->jobs - 1].job = job;
    tenancy->tenants[tenancy->jobs - 1].ranks++;
    add_resources(&tenancy->tenants[tenancy->jobs - 1].booked, rank->booked);
}

static GHashTable *survey_tenancy(const Cluster *cluster)
{
    GHashTable *by_node = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);

    FOR_EACH (Node, node, cluster->nodes)
        g_hash_table_insert(by_node, (char *)node->name, g_new0(Tenancy, 1));
    FOR_EACH (Job, job, cluster->live) {
        FOR_EACH (Rank, rank, job->ranks) {
            Tenancy *tenancy = g_hash_table_lookup(by_node, rank->member->node);

            if (tenancy)
                book(tenancy, job, rank);
        }
    }
    return by_node;
}

static bool is_found(const Survey *survey, const char *name, const char *state, json_t *labels)
{
    const char *key;
    json_t *value;

    if (!survey->sought || strcasestr(name, survey->sought) || g_ascii_strcasecmp(state, survey->sought) == 0)
        return true;
    json_object_foreach (labels, key, value) {
        g_autofree char *label = g_strconcat(key, "=", json_string_value(value), NULL);

        if (strcasestr(label, survey->sought))
            return true;
    }
    return false;
}

static bool job_is_found(const Survey *survey, const Job *job)
{
    return !survey->sought || is_found(survey, job->name, phase_names[job->phase],
                                       job_latest_definition(job)->spec->header.metadata.labels);
}

static json_t *job_item(const Survey *survey, void *item)
{
    const Job *job = item;
    json_t *status = describe_job(survey->cluster, job), *nodes = json_array();
    guint place;

    FOR_EACH (Member, member, job->members)
        json_array_append_new(nodes, json_string(member->node));
    json_object_del(status, "ranks");
    json_object_update_new(status,
                           json_pack("{s:o, s:o, s:f}", "nodes", nodes, "usage", describe_usage(survey->cluster, job),
                                     "since", (double)(job->counted_until_ms ?: job->created_ms) / 1e3));
    if (job->phase == PHASE_PENDING && g_ptr_array_find(survey->cluster->queue, job, &place))
        json_object_set_new(status, "place", json_integer(place + 1));
    return status;
}

static json_t *node_item(const Survey *survey, void *item)
{
    const Node *node = item;
    const Tenancy *tenancy = g_hash_table_lookup(survey->tenancy, node->name);
    json_t *status = describe_node(survey->cluster, node), *tenants = json_array();

    for (int i = 0; i < MIN(tenancy->jobs, TENANTS_PER_NODE); i++) {
        const Job *job = tenancy->tenants[i].job;

        json_array_append_new(tenants, json_pack("{s:s, s:I, s:i, s:o}", "name", job->name, "id", (json_int_t)job->id,
                                                 "ranks", tenancy->tenants[i].ranks, "booked",
                                                 describe_resources(tenancy->tenants[i].booked)));
    }
    json_object_update_new(status, json_pack("{s:o, s:i, s:o}", "jobs", tenants, "job_count", tenancy->jobs, "booked",
                                             describe_resources(tenancy->booked)));
    return status;
}

/* An offset past the end, of a list that has shrunk, gives the last page. */
static json_t *page_of(const Survey *survey, const char *list, const GPtrArray *all, int64_t size,
                       json_t *(*describe)(const Survey *survey, void *item))
{
    int64_t total = all->len, offset = CLAMP(json_get_int(survey->request, list), 0, MAX(total - 1, 0)) / size * size;
    json_t *items = json_array();

    for (int64_t i = offset; i < MIN(offset + size, total); i++)
        json_array_append_new(items, describe(survey, all->pdata[i]));
    return json_pack("{s:o, s:I, s:I, s:I}", "items", items, "offset", (json_int_t)offset, "size", (json_int_t)size,
                     "total", (json_int_t)total);
}

static json_t *page_of_jobs(const Survey *survey, const char *list, const GPtrArray *jobs, int64_t size)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new();

    FOR_EACH (Job, job, jobs)
        if (job_is_found(survey, job))
            g_ptr_array_add(found, job);
    return page_of(survey, list, found, size, job_item);
}

/* Those that are Unreachable come first. */
static json_t *page_of_nodes(const Survey *survey)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    int silent = 0;

    FOR_EACH (Node, node, survey->cluster->nodes)
        if (is_found(survey, node->name, node_state(node), node->spec->header.metadata.labels))
            g_ptr_array_insert(found, node->silent ? silent++ : -1, node);
    return page_of(survey, "nodes", found, CARDS_PER_PAGE, node_item);
}

static json_t *sum_nodes(const Survey *survey)
{
    int64_t millicpus = 0, booked_millicpus = 0;
    int ready = 0, gpus = 0, booked_gpus = 0;

    FOR_EACH (Node, node, survey->cluster->nodes) {
        const Tenancy *tenancy = g_hash_table_lookup(survey->tenancy, node->name);

        if (node->silent)
            continue;
        ready += !node->draining;
        millicpus += node_capacity(node).millicpus;
        gpus += __builtin_popcountll(node_capacity(node).gpus);
        booked_millicpus += tenancy->booked.millicpus;
        booked_gpus += __builtin_popcountll(tenancy->booked.gpus);
    }
    return json_pack("{s:i, s:i, s:f, s:f, s:i, s:i}", "nodes", (int)survey->cluster->nodes->len, "ready", ready,
                     "cpus", (double)millicpus / 1e3, "booked_cpus", (double)booked_millicpus / 1e3, "gpus", gpus,
                     "booked_gpus", booked_gpus);
}

static int latest_first(const void *a, const void *b)
{
    const Job *one = *(const Job *const *)a, *other = *(const Job *const *)b;

    if (one->counted_until_ms != other->counted_until_ms)
        return one->counted_until_ms > other->counted_until_ms ? -1 : 1;
    return one->id > other->id ? -1 : 1;
}

json_t *describe_overview(const Cluster *cluster, const json_t *request)
{
    const char *sought = json_get_string(request, "find");
    g_autoptr(GHashTable) tenancy = survey_tenancy(cluster);
    g_autoptr(GPtrArray) ended = g_ptr_array_new();
    Survey survey = {cluster, request, sought && *sought ? sought : NULL, tenancy};
    int counts[N_PHASES] = {0};
    json_t *phases = json_object();
    GHashTableIter jobs;
    Job *job;

    for (g_hash_table_iter_init(&jobs, cluster->jobs_by_id); g_hash_table_iter_next(&jobs, NULL, (void **)&job);) {
        counts[job->phase]++;
        if (!phase_is_active(job->phase))
            g_ptr_array_add(ended, job);
    }
    g_ptr_array_sort(ended, latest_first);
    for (int phase = 0; phase < N_PHASES; phase++)
        json_object_set_new(phases, phase_names[phase], json_integer(counts[phase]));
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "phases", phases, "totals", sum_nodes(&survey), "live",
                     page_of_jobs(&survey, "live", cluster->live, CARDS_PER_PAGE), "queue",
                     page_of_jobs(&survey, "queue", cluster->queue, ROWS_PER_PAGE), "ended",
                     page_of_jobs(&survey, "ended", ended, ROWS_PER_PAGE), "nodes", page_of_nodes(&survey));
}
