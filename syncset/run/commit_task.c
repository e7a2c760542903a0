#include "syncset/run/commit_task.h"

#include "syncset/run/metrics_reader.h"

static bool write_metrics(OutputDir *folder, const json_t *records, GError **error)
{
    bool all_written = true;

    for (size_t i = 0; i < json_array_size(records); i++)
        all_written &= output_dir_add_metric(folder, json_array_get(records, i), all_written ? error : NULL);
    return tensorboard_catch_up(&folder->board, all_written ? error : NULL) && all_written;
}

/* Whether this very attempt has committed that step. */
static bool has_committed(const OutputDir *folder, int64_t step)
{
    g_autofree char *path = checkpoint_path(folder->spec->output_dir, step);
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, NULL);

    return checkpoint && g_strcmp0(checkpoint->job.attempt, folder->token) == 0;
}

static bool commit(const OutputDir *folder, const StagedSave *save, GError **error)
{
    const SyncSet *spec = folder->spec;
    const Plan *plan = folder->plan;
    g_autofree char *path = g_build_filename(folder->staging, save->folder, NULL);
    g_autofree char *metrics = metrics_path(spec->output_dir);
    Checkpoint staged = {
        .path = path,
        .step = save->step,
        .job = {(char *)spec->name, folder->token, plan->identity, plan->global_batch_size, plan->origin, plan->hub,
                (char *)spec->train->args.resume_from_checkpoint, output_dir_best_rule(folder)},
        .state = save->state,
        .files = save->files,
        .tensors = save->tensors,
    };

    /* Steps that a checkpoint covers are never run again, so their metrics must last as well as it does. */
    return sync_path(metrics, error) && checkpoints_commit(spec->output_dir, &staged, error);
}

static bool rotate(const OutputDir *folder, GError **error)
{
    int64_t keep = folder->spec->train->args.save_total_limit, best;

    return keep == UNSET || (output_dir_find_best(folder, &best, error) &&
                             checkpoints_rotate(folder->spec->output_dir, keep, best, error));
}

static bool commit_save(CommitTask *task, const OutputDir *folder, GError **error)
{
    const StagedSave *save = task->save;
    g_autoptr(GError) fault = NULL;

    task->is_committed = true;
    if (has_committed(folder, save->step) ||
        (!task->why_lost && commit(folder, save, &fault) && rotate(folder, &fault)))
        return true;

    const char *why = task->why_lost ?: fault->message;
    task->is_committed = has_committed(folder, save->step);
    return task->is_committed ? fail(error, SPIN_ERROR_SYSTEM, "%s", why)
                              : fail(error, SPIN_ERROR_SYSTEM,
                                     "the checkpoint of step %" G_GINT64_FORMAT " is lost: %s", save->step, why);
}

bool commit_task_run(CommitTask *task, OutputDir *folder, GError **error)
{
    if (task->kind == TASK_WRITE_METRICS)
        return write_metrics(folder, task->records, error);
    if (task->kind == TASK_COMMIT_SAVE)
        return commit_save(task, folder, error);

    /* What cannot be removed here goes with the staging folder. */
    g_autofree char *path = g_build_filename(folder->staging, task->save->folder, NULL);
    remove_tree(path, NULL);
    return true;
}
