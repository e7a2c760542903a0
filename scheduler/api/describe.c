#include "scheduler/api/describe.h"

#include "scheduler/core/core.h"
#include "syncset/checkpoint/checkpoint.h"

enum {
    HOUR_MS = 3600 * 1000,
    HALF_A_DAY_MS = 12 * HOUR_MS,
};

static json_t *integer_or_null(int64_t value)
{
    return value == UNSET ? json_null() : json_integer(value);
}

static json_t *number_or_null(double value)
{
    return value == UNSET ? json_null() : json_real(value);
}

static json_t *seconds(int64_t ms)
{
    return json_real((double)ms / 1e3);
}

static const char *first_member_before(const Job *job, GangState state)
{
    FOR_EACH (Member, member, job->members)
        if (member->state < state)
            return member->node;
    return "";
}

/* Rounded up to the minute. */
static char *clock_time(int64_t time_ms, int64_t now_ms)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_local((time_ms + 59999) / 60000 * 60);

    return time ? g_date_time_format(time, time_ms - now_ms < HALF_A_DAY_MS ? "%H:%M" : "%F %H:%M") : NULL;
}

static char *explain_wait(const Cluster *cluster, const Job *job)
{
    g_autofree char *why = core_explain_wait(cluster, job);
    g_autofree char *start = job->wait.start_by_ms ? clock_time(job->wait.start_by_ms, cluster->now_ms) : NULL;

    return g_strconcat(why, start ? "; it should start by " : NULL, start, NULL);
}

static char *activity(const Cluster *cluster, const Job *job)
{
    if (job->phase == PHASE_PENDING)
        return explain_wait(cluster, job);
    if (job->stage == STAGE_OPENING)
        return g_strdup("checking its output_dir");
    if (job->stage == STAGE_PREPARING)
        return g_strconcat("sending its files to ", first_member_before(job, GANG_READY), NULL);
    if (job->stage == STAGE_CLOSING)
        return g_strdup("bringing its results home");
    FOR_EACH (Member, member, job->members)
        if (job->stage != STAGE_NONE && member->state < GANG_ENDED && !cluster_node(cluster, member->node)->connected)
            return g_strconcat("waiting to hear from ", member->node, NULL);
    for (guint i = 0; job->stage == STAGE_RUNNING && i < job->ranks->len; i++)
        if (((Rank *)job->ranks->pdata[i])->frozen)
            return g_strdup_printf("rank %u on %s is stopped by a signal", i,
                                   ((Rank *)job->ranks->pdata[i])->member->node);
    return NULL;
}

/* The cause comes last, since it may end in lines of output. */
static json_t *reason(const Cluster *cluster, const Job *job)
{
    g_autofree char *now = activity(cluster, job);
    g_autoptr(GString) text = g_string_new(now);

    if (job->warning)
        g_string_append_printf(text, "%s%s", text->len ? "; " : "", job->warning);
    if (job->cause)
        g_string_append_printf(text, "%s%s%s", text->len ? "; " : "",
                               job->phase < PHASE_STOPPING ? "it was interrupted when " : "", job->cause);
    return json_text(text->str);
}

/* At the attempt's pace so far, which includes its validations and saves. */
static json_t *seconds_left(const Job *job)
{
    int64_t steps = job->step - job->paced_step, elapsed_ms = job->stepped_at_ms - job->paced_at_ms;

    if (job->stage != STAGE_RUNNING || !job->paced_step || steps <= 0 || elapsed_ms <= 0)
        return json_null();
    return json_real((double)(job->now.plan->max_steps - job->step) * (double)elapsed_ms / 1e3 / (double)steps);
}

json_t *describe_job(const Cluster *cluster, const Job *job)
{
    const Definition *latest = job_latest_definition(job);
    const SyncSet *spec = latest->spec;
    g_autofree char *path = checkpoint_path(job->now.spec->output_dir, MAX(job->checkpoint_step, 0));
    json_t *ranks = json_array();

    for (guint i = 0; job->phase != PHASE_PENDING && i < job->ranks->len; i++) {
        const Rank *rank = job->ranks->pdata[i];

        json_array_append_new(ranks,
                              json_pack("{s:i, s:s, s:o, s:o}", "rank", i, "node", rank->member->node, "pid",
                                        integer_or_null(rank->pid), "exit_code", integer_or_null(rank->exit_code)));
    }

    json_t *status =
        json_pack("{s:s, s:s, s:o, s:I, s:I, s:I, s:o?, s:I, s:s}", "name", job->name, "phase", phase_names[job->phase],
                  "reason", reason(cluster, job), "attempt", (json_int_t)MAX(job->attempt, 1), "world_size",
                  (json_int_t)(json_array_size(ranks) ?: (size_t)spec->ranks.max), "step", (json_int_t)job->step,
                  "max_steps", spec->train ? json_integer(latest->plan->max_steps) : NULL, "resumed_from_step",
                  (json_int_t)MAX(job->resumed_from_step, 0), "output_dir", spec->output_dir);
    json_object_set_new(status, "latest_checkpoint",
                        job->checkpoint_step == UNSET
                            ? json_null()
                            : json_pack("{s:I, s:s}", "step", (json_int_t)job->checkpoint_step, "path", path));
    json_object_update_new(status, json_pack("{s:o, s:o, s:o, s:o?, s:I, s:o, s:f, s:I}", "ranks", ranks, "loss",
                                             number_or_null(job->loss), "tokens_per_second",
                                             number_or_null(job->tokens_per_second), "global_batch_size",
                                             spec->train ? json_integer(latest->plan->global_batch_size) : NULL,
                                             "threads", (json_int_t)job->threads, "labels",
                                             json_copy(spec->header.metadata.labels) ?: json_object(), "created",
                                             job->created_ms / 1e3, "id", (json_int_t)job->id));
    json_object_update_new(status, json_pack("{s:o, s:o, s:s}", "failed_rank", integer_or_null(job->culprit),
                                             "seconds_left", seconds_left(job), "goal", goal_names[job->goal]));
    json_object_update_new(
        status, json_pack("{s:I, s:o, s:b, s:o, s:O?, s:O?, s:O?, s:O?}", "priority", (json_int_t)spec->priority,
                          "time_limit", spec->time_limit_ms == UNSET ? json_null() : seconds(spec->time_limit_ms),
                          "out_of_time", job->out_of_time, "expected_start",
                          job->wait.start_by_ms ? seconds(job->wait.start_by_ms) : json_null(), "after", spec->after,
                          "sweep", json_object_get(spec->sweep, "of"), "sweep_values",
                          json_object_get(spec->sweep, "values"), "hub_commits", latest->plan->hub));
    json_object_set_new(status, "after_failed", json_boolean(spec->after && core_is_stranded(cluster, job)));
    return status;
}

static json_t *hours(int64_t ms)
{
    return json_real((double)ms / HOUR_MS);
}

json_t *describe_usage(const Cluster *cluster, const Job *job)
{
    Usage usage = core_usage(cluster, job);
    bool has_steps = job->now.plan->max_steps && usage.running_ms;

    /* It was stored by a release that did not count, and has not moved since. */
    if (!job->counted_until_ms)
        return json_null();
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:o}", "waiting_seconds", seconds(usage.waiting_ms),
                     "running_seconds", seconds(usage.running_ms), "cpu_hours", hours(usage.booked_cpu_ms),
                     "busy_cpu_hours", hours(usage.used_cpu_ms), "gpu_hours", hours(usage.gpu_ms), "peak_memory_bytes",
                     integer_or_null(usage.peak_memory_bytes ?: UNSET), "attempts", (json_int_t)job->attempt, "goodput",
                     number_or_null(has_steps ? (double)usage.kept_ms / (double)usage.running_ms : UNSET));
}

const char *node_state(const Node *node)
{
    return node->silent ? "Unreachable" : node->draining ? "Draining" : "Ready";
}

json_t *describe_node(const Cluster *cluster, const Node *node)
{
    Resources capacity = node_capacity(node);
    g_autofree char *last_error = node->connected ? NULL
                                  : node->trying
                                      ? g_strdup("connecting")
                                      : g_strconcat(node->silent ? "" : "reconnecting: ", node->last_error, NULL);
    json_t *jobs = json_array(), *gpu_sizes = json_array();

    for (uint64_t gpus = capacity.gpus; gpus; gpus &= gpus - 1)
        json_array_append_new(gpu_sizes, integer_or_null(node->gpu_memory_bytes[__builtin_ctzll(gpus)] ?: UNSET));
    FOR_EACH (Job, job, cluster->live)
        if (job_member(job, node->name))
            json_array_append_new(jobs, json_string(job->name));
    return json_pack(
        "{s:s, s:s, s:o, s:o, s:I, s:i, s:s?, s:o, s:o, s:b, s:s?, s:i, s:o}", "name", node->name, "state",
        node_state(node), "reason",
        json_text(
            last_error
                ?: node->leaving ? "it is removed once it is empty"
               : node->outdated
                   ? "its agent is of another release; it takes no new job until its own have ended or been suspended"
                   : ""),
        "cpus",
        capacity.millicpus % 1000 ? json_real(capacity.millicpus / 1e3) : json_integer(capacity.millicpus / 1000),
        "memory_bytes", (json_int_t)capacity.memory_bytes, "gpus", __builtin_popcountll(capacity.gpus), "host",
        node->spec->ssh.host, "labels", json_copy(node->spec->header.metadata.labels) ?: json_object(), "jobs", jobs,
        "connecting", node->trying, "gpu_model", node->gpu_model, "busy_gpus",
        __builtin_popcountll(node_busy_gpus(node)), "gpu_memory_bytes", gpu_sizes);
}
