/*
 * Serves `apply` of a job, and the questions that a client asks while it reads specs. A training job is judged against
 * its output_dir, which may hang, so that happens on a thread. If the job changes meanwhile, it is judged again.
 */
#include "scheduler/api/call.h"

typedef struct {
    const ApplyJob *apply;
    PriorJob prior; /* This is a copy, with no spec if the job is new. */
    Verdict verdict;
    GError *refusal;
} Judgement;

static void judgement_free(void *data)
{
    g_autofree Judgement *judgement = data;

    definition_clear(&judgement->prior.definition);
    verdict_clear(&judgement->verdict);
    g_clear_error(&judgement->refusal);
}

static bool judge(void *data, GError **unused)
{
    Judgement *judgement = data;
    const ApplyJob *apply = judgement->apply;

    return judge_apply(judgement->prior.definition.spec ? &judgement->prior : NULL, apply->spec, apply->plan,
                       apply->mode, &judgement->verdict, &judgement->refusal);
}

static bool is_unchanged(const PriorJob *then, const PriorJob *now)
{
    if (!then->definition.spec || !now->definition.spec)
        return then->definition.spec == now->definition.spec;

    g_autoptr(json_t) old_plan = plan_encode(then->definition.plan), plan = plan_encode(now->definition.plan);
    return then->phase == now->phase && then->checkpoint_step == now->checkpoint_step &&
           json_equal(then->definition.spec->json, now->definition.spec->json) && json_equal(old_plan, plan);
}

/* Returns NULL if the call has to wait for a thread. Judging a command reads no file. */
static Judgement *get_judgement(Call *call, const ApplyJob *apply)
{
    const Job *job = cluster_job(call->cluster, apply->spec->name);
    PriorJob prior = job ? core_prior_job(job) : (PriorJob){0};

    if (call->task && is_unchanged(&((Judgement *)call->task)->prior, &prior))
        return call->task;
    if (job)
        prior.definition = definition_copy(&prior.definition);
    g_clear_pointer(&call->task, judgement_free);
    call->task = NEW(Judgement, apply, prior);
    call->free_task = judgement_free;
    if (apply->spec->train) {
        call->work = judge;
        return NULL;
    }
    judge(call->task, NULL);
    return call->task;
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

/* Returns NULL after a refusal, and also while the call waits for a thread. */
static Verdict *admit(Call *call, const ApplyJob *apply, GError **error)
{
    Judgement *judgement =
        check_name_is_free(call->cluster, apply->spec, apply->mode, error) ? get_judgement(call, apply) : NULL;

    if (judgement && judgement->refusal)
        g_propagate_error(error, g_steal_pointer(&judgement->refusal));
    else if (judgement && core_admit(call->cluster, apply->spec, apply->mode, judgement->verdict.edit, error))
        return &judgement->verdict;
    g_prefix_error(error, "%s: ", apply->spec->name);
    return NULL;
}

JobApplied *serve_apply_job(Call *call, ApplyJob *params, GError **error)
{
    Verdict *verdict = admit(call, params, error);

    /* While the last job of an `apply` is being judged, the earlier ones must still wait for it. */
    if (call->work)
        return NULL;
    call->skips_commit = params->dry_run;
    core_expect_more(call->cluster, params->more);
    if (!verdict)
        return NULL;

    JobApplied *result = NEW(JobApplied, g_strdup(verdict->summary), verdict->edit != EDIT_NONE,
                             verdict->plan->max_steps, verdict->plan->global_batch_size);
    if (result->changed && !params->dry_run)
        core_apply(call->cluster, (Definition){g_steal_pointer(&params->spec), g_steal_pointer(&verdict->plan)},
                   verdict->edit, verdict->summary);
    if (!params->dry_run && !params->more) {
        queue_settle(call->cluster);
        result->any_pending = call->cluster->queue->len > 0;
    }
    return result;
}
