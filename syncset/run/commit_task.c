#include "syncset/run/commit_task.h"

static bool write_metrics(OutputDir *folder, const json_t *records, GError **error)
{
    bool all_written = true;

    for (size_t i = 0; i < json_array_size(records); i++)
        all_written &= output_dir_add_metric(folder, json_array_get(records, i), all_written ? error : NULL);
    return tensorboard_catch_up(&folder->board, all_written ? error : NULL) && all_written;
}

static bool commit_save(CommitTask *task, const OutputDir *folder, GError **error)
{
    const StagedSave *save = task->save;
    g_autoptr(json_t) description =
        json_pack("{s:I, s:O?, s:O?}", "step", (json_int_t)save->step, "tensors", save->tensors, "state", save->state);
    g_autoptr(GError) fault = NULL;

    task->is_committed = output_dir_has_committed(folder, save->step) ||
                         (!task->why_lost && output_dir_commit(folder, save->folder, save->files, description, &fault));
    if (task->is_committed)
        return true;
    task->is_committed = output_dir_has_committed(folder, save->step);
    if (task->is_committed)
        return fail(error, SPIN_ERROR_SYSTEM, "%s", task->why_lost ?: fault->message);
    return fail(error, SPIN_ERROR_SYSTEM, "the checkpoint of step %" G_GINT64_FORMAT " is lost: %s", save->step,
                task->why_lost ?: fault->message);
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
