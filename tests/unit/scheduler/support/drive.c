#include "tests/unit/scheduler/support/drive.h"

enum {
    START_MS = 1000000000,
    STEP_MS = 100,
};

Cluster *cluster;
bool is_batching;

static void run_test(const void *test)
{

    cluster = cluster_new();
    core_set_time(cluster, START_MS);
    ((GTestFunc)test)();
    g_clear_pointer(&cluster, cluster_free);
}

void add_test(const char *path, GTestFunc test)
{
    g_test_add_data_func(path, test, run_test);
}

G_GNUC_PRINTF(1, 2) static json_t *parse_json(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    json_t *json = json_loads(g_strdelimit(text, "'", '"'), 0, NULL);
    g_assert_nonnull(json);
    return json;
}

static void say_hello(Node *node, int64_t millicpus, int64_t memory_bytes, int gpus, const char *gangs)
{
    g_autoptr(json_t) json = parse_json("{'protocol': 1, 'release': '" SPIN_VERSION "', 'millicpus': %" G_GINT64_FORMAT
                                        ", 'memory_bytes': %" G_GINT64_FORMAT ", 'gpus': %d, 'gangs': %s}",
                                        millicpus, memory_bytes, gpus, gangs);
    g_autoptr(AgentHello) hello = agent_hello_decode(json, NULL);

    core_node_hello(cluster, node, hello, NULL, NULL);
    queue_settle(cluster);
}

Node *add_node(const char *name, int cpus, int memory_gib, int gpus)
{
    g_autoptr(json_t) spec = parse_json(
        "{'apiVersion': 'spin/v1', 'kind': 'Node', 'metadata': {'name': '%s', 'labels': {'rack': '%c'}}}", name, *name);

    core_apply_node(cluster, node_spec_from_json(spec));
    for (guint i = cluster->nodes->len; i-- > 0;)
        if (core_node_is_vacated(cluster, cluster->nodes->pdata[i]))
            core_forget_node(cluster, cluster->nodes->pdata[i]);
    say_hello(cluster_node(cluster, name), cpus * 1000, (int64_t)memory_gib << 30, gpus, "[]");
    return cluster_node(cluster, name);
}

void reconnect(const char *node, const char *gangs)
{
    Resources found = cluster_node(cluster, node)->found;

    say_hello(cluster_node(cluster, node), found.millicpus, found.memory_bytes, __builtin_popcountll(found.gpus),
              gangs);
}

void disconnect(const char *node)
{
    core_node_disconnected(cluster, cluster_node(cluster, node), "the connection was closed");
    queue_settle(cluster);
}

void pass_ms(int64_t ms)
{
    for (; ms > 0; ms -= STEP_MS) {
        core_set_time(cluster, cluster->now_ms + MIN(ms, STEP_MS));
        FOR_EACH (Node, node, cluster->nodes)
            if (node->connected)
                core_node_heard(cluster, node);
        queue_settle(cluster);
    }
}

SyncSet *parse_job(const char *name, const char *spec)
{
    g_autofree char *text =
        g_strdup_printf("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: %s}, spec: {%s}}", name, spec);
    g_autoptr(GError) error = NULL;
    SyncSet *set = syncset_from_yaml(text, "/nowhere", &error);

    g_assert_no_error(error);
    return set;
}

const char *try_apply(const char *name, const char *spec, const char *found, ApplyMode mode)
{
    g_autoptr(SyncSet) set = parse_job(name, spec);
    g_autoptr(json_t) json = parse_json("{'rows': 960, %s}", found);
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) prepared = plan_decode(json, &error);
    const Job *job = cluster_job(cluster, set->name);
    PriorJob prior = job ? core_prior_job(job) : (PriorJob){0};
    g_auto(Verdict) verdict = {0};

    g_assert_no_error(error);
    if (!judge_apply(job ? &prior : NULL, set, prepared, mode, &verdict, &error) ||
        !core_admit(cluster, set, mode, verdict.edit, &error)) {
        g_assert_error(error, SPIN_ERROR, SPIN_ERROR_INPUT);
        return g_intern_string(error->message);
    }
    if (verdict.edit != EDIT_NONE)
        core_apply(cluster, (Definition){g_steal_pointer(&set), g_steal_pointer(&verdict.plan)}, verdict.edit,
                   verdict.summary);
    if (!is_batching)
        queue_settle(cluster);
    return g_intern_string(verdict.summary);
}

Job *apply(const char *name, const char *spec)
{
    g_assert_cmpstr(try_apply(name, spec, NO_FILES, APPLY_PLAIN), ==, "created");
    return cluster_job(cluster, name);
}

void set_goal(Job *job, Goal goal)
{
    g_assert_true(core_set_goal(cluster, job, goal, NULL));
    queue_settle(cluster);
}

void report(Job *job, const char *node, GangState state, const char *more)
{
    g_autoptr(json_t) status =
        parse_json("{'job': %" G_GINT64_FORMAT ", 'attempt': %" G_GINT64_FORMAT ", 'state': '%s'%s%s}", job->id,
                   job->attempt, gang_state_names[state], *more ? ", " : "", more);
    g_autoptr(GangReport) gang = gang_report_decode(status, NULL);

    core_gang_report(cluster, cluster_node(cluster, node), gang);
    queue_settle(cluster);
}

void report_rank(Job *job, int rank, const char *more)
{
    g_autofree char *ranks = g_strdup_printf("'ranks': [{'rank': %d, %s}]", rank, more);

    report(job, ((Rank *)job->ranks->pdata[rank])->member->node, GANG_RUNNING, ranks);
}

void open_folder(Job *job)
{
    int64_t step = job->checkpoint_step;

    g_assert_cmpstr(stage_names[job->stage], ==, "opening");
    core_attempt_opened(cluster, job, &(Opening){step == UNSET ? NULL : "/nowhere/checkpoint", step, step});
    queue_settle(cluster);
}

void start(Job *job)
{
    open_folder(job);
    FOR_EACH (Member, member, job->members)
        report(job, member->node, GANG_READY, "'port': 20000");
    FOR_EACH (Member, member, job->members)
        report(job, member->node, GANG_RUNNING, "");
    assert_phase(job, "Running");
}

void wind_up(Job *job)
{
    for (guint i = 0; i < job->ranks->len; i++)
        if (((Rank *)job->ranks->pdata[i])->member->state == GANG_RUNNING)
            report_rank(job, (int)i, "'exit_code': 75, 'ordered': true");
    FOR_EACH (Member, member, job->members)
        if (member->state != GANG_MISSING)
            report(job, member->node, GANG_ENDED, "");
    g_assert_cmpstr(stage_names[job->stage], ==, "closing");
    core_attempt_closed(cluster, job, NULL);
    queue_settle(cluster);
}

void fail_once(Job *job, int rank)
{
    start(job);
    report_rank(job, rank, "'exit_code': 1");
    wind_up(job);
}

const char *nodes_of(const Job *job)
{
    g_autoptr(GString) text = g_string_new(NULL);

    FOR_EACH (Rank, rank, job->ranks)
        g_string_append_printf(text, "%s%s", text->len ? " " : "", rank->member->node);
    return job->stage == STAGE_NONE ? "" : g_intern_string(text->str);
}

const char *why_waiting(const Job *job)
{
    g_assert_cmpstr(phase_names[job->phase], ==, "Pending");

    g_autofree char *why = queue_explain_wait(cluster, job);
    return g_intern_string(why);
}

const char *take_commands(void)
{
    static const char *const kinds[] = {"open", "tell ", "close", "forget ", "kill "};
    g_autoptr(Changes) changes = cluster_take_changes(cluster);
    g_autoptr(GString) text = g_string_new(NULL);

    FOR_EACH (Command, command, changes->commands)
        g_string_append_printf(text, "%s%s%s", text->len ? ", " : "", kinds[command->kind], command->node ?: "");
    return g_intern_string(text->str);
}
