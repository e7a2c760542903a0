/* Serves the requests that show and steer jobs. */
#include "scheduler/api/call.h"
#include "scheduler/api/describe.h"
#include "scheduler/api/names.h"

/* A page ends at either. It must fit in a message, and is fastest while its JSON fits in the processor's cache. */
enum {
    JOBS_PER_PAGE = 50,
    RANKS_PER_PAGE = 50000,
};

JobStatus *serve_get_job(Call *call, ByName *params, GError **error)
{
    const Job *job = find_job(call->cluster, params->name, error);

    return job ? describe_job(call->cluster, job) : NULL;
}

Nothing *serve_watch_job(Call *call, ByName *params, GError **error)
{
    const Job *job = find_job(call->cluster, params->name, error);

    call->watched = job ? job->id : 0;
    return job ? NEW(Nothing) : NULL;
}

static bool passes(const Job *job, const JobFilter *filter)
{
    const SyncSet *spec = job_latest_definition(job)->spec;
    const char *label;
    json_t *value;

    json_object_foreach (filter->labels, label, value)
        if (!json_equal(value, json_object_get(spec->header.metadata.labels, label)))
            return false;
    return (!filter->phases || filter->phases >> job->phase & 1) &&
           (!filter->sweep || g_strcmp0(filter->sweep, syncset_sweep_name(spec)) == 0);
}

JobList *serve_list_jobs(Call *call, JobFilter *params, GError **error)
{
    JobList *list = codec_new(&job_list_codec);

    for (int64_t id = params->after, ranks = 0;
         id < call->cluster->last_job_id && list->jobs->len < JOBS_PER_PAGE && ranks < RANKS_PER_PAGE;) {
        const Job *job = cluster_job_by_id(call->cluster, ++id);

        if (job && passes(job, params)) {
            g_ptr_array_add(list->jobs, describe_job(call->cluster, job));
            ranks += job->ranks->len;
        }
    }
    return list;
}

static void add_event(int64_t id, const Event *event, void *list)
{
    g_ptr_array_add(((EventList *)list)->events,
                    NEW(JobEvent, id, event->time_ms, event->attempt, g_strdup(event->type), g_strdup(event->message)));
}

EventList *serve_list_events(Call *call, EventFilter *params, GError **error)
{
    const Job *job = find_job(call->cluster, params->name, error);
    g_autoptr(EventList) list = codec_new(&event_list_codec);

    if (!job || !store_read_events(state_store(call->state), job->id, params->after, add_event, list, error))
        return NULL;
    return g_steal_pointer(&list);
}

/* All change at once, or one member would start in the room of another. It fails only if none can do as asked. */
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

Nothing *serve_set_goal(Call *call, SetGoal *params, GError **error)
{
    const GPtrArray *sweep = cluster_sweep(call->cluster, params->name);
    Job *job = sweep ? NULL : find_job(call->cluster, params->name, error);
    bool is_set = sweep ? set_goal_of_sweep(call->cluster, sweep, params->goal, error)
                        : job && core_set_goal(call->cluster, job, params->goal, error);

    return is_set ? NEW(Nothing) : NULL;
}
