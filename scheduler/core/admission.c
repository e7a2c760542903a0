/* What a spec must not clash with among the cluster's other jobs. */
#include "scheduler/core/admission.h"

#include "syncset/base/files.h"
#include "syncset/spec/sweep.h"

PriorJob core_prior_job(const Job *job)
{
    return (PriorJob){*job_latest_definition(job), job->phase, job->checkpoint_step};
}

/* A job that keeps its output_dir is the same job, wherever its spec has moved. */
static bool is_of_another_project(const SyncSet *old, const SyncSet *spec)
{
    g_autofree char *old_parent = g_path_get_dirname(old->output_dir), *parent = g_path_get_dirname(spec->output_dir);

    if (!spec->project ||
        (spec->sweep ? g_str_equal(old_parent, parent) : g_str_equal(old->output_dir, spec->output_dir)))
        return false;
    return old->project ? !g_str_equal(old->project, spec->project) : !path_is_within(old->output_dir, spec->project);
}

/* --fresh may take the name of a job that has ended, since that touches none of its results. */
static bool check_project(const Job *job, const SyncSet *spec, ApplyMode mode, GError **error)
{
    const SyncSet *old = job_latest_definition(job)->spec;
    bool has_ended = job->phase > PHASE_SUSPENDED && !old->sweep;

    if (!is_of_another_project(old, spec) || (has_ended && mode == APPLY_FRESH))
        return true;

    g_autofree char *other_way =
        g_strdup_printf(", or free the name with `spinctl delete %s`, which keeps its results", job->name);
    return fail(error, SPIN_ERROR_INPUT,
                "another project, %s, has a %s \"%s\"%s%s; give this one another metadata.name%s",
                old->project ?: old->output_dir, old->sweep ? "sweep" : "job", syncset_sweep_name(old) ?: old->name,
                old->sweep ? "" : ", which is ", old->sweep ? "" : phase_names[job->phase], has_ended ? other_way : "");
}

bool core_check_name(const Cluster *cluster, const SyncSet *spec, ApplyMode mode, guint n_new_members, GError **error)
{
    const char *sweep = syncset_sweep_name(spec);
    const GPtrArray *members = sweep ? cluster_sweep(cluster, sweep) : NULL;
    const GPtrArray *namesakes = cluster_sweep(cluster, spec->name);
    const Job *job = cluster_job(cluster, spec->name), *job_like_sweep = sweep ? cluster_job(cluster, sweep) : NULL;
    const Job *holder = job ?: job_like_sweep ?: namesakes ? namesakes->pdata[0] : members ? members->pdata[0] : NULL;
    const SyncSet *old = job ? job_latest_definition(job)->spec : spec;

    if (holder && !check_project(holder, spec, mode, error))
        return false;
    if (namesakes)
        return fail(error, SPIN_ERROR_INPUT, "that is the name of a sweep; delete it, or choose another name");
    if (job_like_sweep)
        return fail(error, SPIN_ERROR_INPUT,
                    "its sweep has the name of the job %s; delete that, or choose another name", sweep);
    if (g_strcmp0(sweep, syncset_sweep_name(old)) != 0)
        return fail(error, SPIN_ERROR_INPUT, "%s%s has that name; delete it, or choose another name",
                    old->sweep ? "a member of the sweep " : "a job outside the sweep", syncset_sweep_name(old) ?: "");
    if (n_new_members && n_new_members + (members ? members->len : 0) > MAX_SWEEP_MEMBERS)
        return fail(
            error, SPIN_ERROR_INPUT,
            "its sweep would have more than %d members; delete some of the earlier ones, or choose another name",
            MAX_SWEEP_MEMBERS);
    return !sweep || mode == APPLY_FRESH || json_equal(spec->sweep, old->sweep) ||
           fail(error, SPIN_ERROR_INPUT,
                "the member with that name has other values; --fresh moves its output_dir aside");
}

static bool check_holds_no_other_job(const Cluster *cluster, const SyncSet *spec, GError **error)
{
    g_autoptr(GList) jobs = g_hash_table_get_values(cluster->jobs_by_id);

    for (GList *item = jobs; item; item = item->next) {
        const Job *job = item->data;
        const char *other = job->now.spec->output_dir;

        if (!g_str_equal(job->name, spec->name) && path_is_within(other, spec->output_dir))
            return fail(error, SPIN_ERROR_INPUT, "--fresh would move %s, the output_dir of \"%s\"", other, job->name);
    }
    return true;
}

static bool check_output_dir_is_free(const Cluster *cluster, const SyncSet *spec, GError **error)
{
    FOR_EACH (Job, job, cluster->active) {
        const SyncSet *other = job_latest_definition(job)->spec;

        if ((spec->train || other->train) && !g_str_equal(job->name, spec->name) &&
            g_str_equal(other->output_dir, spec->output_dir))
            return fail(error, SPIN_ERROR_INPUT, "%s is the output_dir of \"%s\", which is %s", spec->output_dir,
                        job->name, phase_names[job->phase]);
    }
    return true;
}

bool core_admit(const Cluster *cluster, const SyncSet *spec, ApplyMode mode, EditKind edit, GError **error)
{
    const Job *job = cluster_job(cluster, spec->name);

    if (job && job->goal == GOAL_DELETE)
        return fail(error, SPIN_ERROR_INPUT, "it is being deleted");
    return (mode != APPLY_FRESH || check_holds_no_other_job(cluster, spec, error)) &&
           (edit == EDIT_NONE || check_output_dir_is_free(cluster, spec, error));
}
