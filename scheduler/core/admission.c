/* What a spec must not clash with among the cluster's other jobs. */
#include "scheduler/core/core.h"
#include "syncset/base/files.h"

PriorJob core_prior_job(const Job *job)
{
    return (PriorJob){*job_latest_definition(job), job->phase, job->checkpoint_step};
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
