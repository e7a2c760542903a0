/* A model of a job's output_dir, which checks each task that the file sync runs in it. */
#include "syncset/base/file_set.h"
#include "tests/simulation/world.h"

static bool disk_fails(World *world, Run *run, GError **error)
{
    if (world->calm || !chance(world, run->met_bad_disk ? 0.3 : 0.02))
        return false;
    run->sabotaged = run->met_bad_disk = true;
    return !fail(error, chance(world, 0.5) ? SPIN_ERROR_INPUT : SPIN_ERROR_SYSTEM, "cannot write its folder");
}

static int64_t metric_step(const Slot *slot, int64_t index)
{
    return g_array_index(slot->metrics, int64_t, index);
}

static void open_folder(Slot *slot, const Job *job, Run *run, Opening *opening)
{
    if (job->now.plan->fresh || !run->engine)
        slot->latest_step = UNSET;
    while (slot->metrics->len && metric_step(slot, slot->metrics->len - 1) > slot->latest_step)
        g_array_set_size(slot->metrics, slot->metrics->len - 1);
    slot->opened_by = run;
    run->has_staging = true;
    run->first_step = MAX(slot->latest_step, 0);
    run->first_metric = slot->metrics->len;
    *opening = (Opening){slot->latest_step == UNSET ? NULL : "a checkpoint", slot->latest_step, slot->latest_step};
}

static void write_metrics(Slot *slot, const json_t *records, int64_t *offset)
{
    for (size_t i = 0; i < json_array_size(records); i++, ++*offset) {
        int64_t step = json_get_int(json_array_get(records, i), "step");

        require(*offset == 0 || metric_step(slot, *offset - 1) < step, "a metric is written twice, or out of order");
        if (*offset == slot->metrics->len)
            g_array_append_val(slot->metrics, step);
        require(metric_step(slot, *offset) == step, "a metric is written over another");
    }
}

/* Steps that a checkpoint covers are never run again. A rescue may lack the metrics of a rank 0 that died. */
static void check_metrics_precede(const Slot *slot, const Run *run, const StagedSave *save)
{
    int64_t last_logged = save->step - save->step % SAVE_STEPS;

    require(run->met_bad_disk || g_str_has_prefix(save->folder, "rescue") || last_logged <= run->first_step ||
                (slot->metrics->len && metric_step(slot, slot->metrics->len - 1) >= last_logged),
            "a checkpoint is committed before its metrics");
}

static bool are_staged(const Run *run, const char *folder, const json_t *files)
{
    FOR_FILES (file, files) {
        g_autofree char *name = g_strconcat(folder, "/", file.name, NULL);

        if (file_set_get(run->staging, name).bytes != file.bytes)
            return false;
    }
    return true;
}

static bool commit_save(World *world, Slot *slot, const Job *job, Run *run, CommitTask *task, GError **error)
{
    const StagedSave *save = task->save;

    require((run->whole | run->rescued) >> save->step & 1 &&
                (int)json_object_size(save->files) == (g_str_has_prefix(save->folder, "rescue") ? 1 : run->world_size),
            "a checkpoint is committed without all its parts");
    if (!(run->committed >> save->step & 1)) {
        if (task->why_lost || !are_staged(run, save->folder, save->files)) {
            require(task->why_lost || run->may_lack_save, "a checkpoint is committed before its parts are home");
            return fail(error, SPIN_ERROR_SYSTEM, "a checkpoint is lost");
        }
        if ((task->may_retry = disk_fails(world, run, error)))
            return false;
        if (!job->aside)
            check_metrics_precede(slot, run, save);
    }
    folder_remove(run->staging, save->folder);
    run->committed |= UINT64_C(1) << save->step;
    task->is_superseded = job->aside && save->step > job->history_until_step;
    if (!job->aside)
        slot->latest_step = MAX(slot->latest_step, save->step);
    return task->is_committed = true;
}

static bool merge(World *world, Run *run, Folder *into, const SyncTask *task, GError **error)
{
    require(are_staged(run, task->staged, task->files), "outputs are merged before they are home");
    if (disk_fails(world, run, error))
        return false;
    FOR_FILES (file, task->files) {
        require(file_set_get(into, file.name).bytes <= file.bytes, "an output replaces a newer one");
        folder_write(into, file.name, file.bytes);
    }
    folder_remove(run->staging, task->staged);
    return true;
}

bool output_dir_run_task(World *world, Slot *slot, const Job *job, SyncTask *task, int64_t *metrics_offset,
                         GError **error)
{
    Run *run = run_of(world, job);

    require(task->kind <= SYNC_TASK_REOPEN || slot->opened_by == run || job->aside ||
                (world->was_restored && !run->engine),
            "%s writes in a folder that it has not opened", job->name);
    switch (task->kind) {
    case SYNC_TASK_OPEN:
        if (disk_fails(world, run, error))
            return false;
        open_folder(slot, job, run, &task->opening);
        *metrics_offset = run->first_metric;
        return true;
    case SYNC_TASK_REOPEN:
        run->may_lack_save = true;
        return (slot->opened_by == run && run->has_staging) || !run->engine || job->aside ||
               fail(error, SPIN_ERROR_INPUT, "it is not this attempt's folder");
    case SYNC_TASK_COMMIT:
        if (task->commit->kind == TASK_COMMIT_SAVE)
            return commit_save(world, slot, job, run, task->commit, error);
        if (task->commit->kind == TASK_DISCARD_SAVE)
            folder_remove(run->staging, task->commit->save->folder);
        else if (!job->aside)
            write_metrics(slot, task->commit->records, metrics_offset);
        return true;
    case SYNC_TASK_EXPORT:
        if ((run->exported = slot->latest_step >= run->last_step))
            check_all_saves_are_home(run);
        return run->exported || fail(error, SPIN_ERROR_SYSTEM, "the last checkpoint did not come home");
    case SYNC_TASK_MERGE:
        return merge(world, run, job->aside ? run->aside : run->output, task, error);
    case SYNC_TASK_REMOVE:
        folder_remove(run->staging, task->staged);
        return true;
    default:
        /* The others settle clashes, and here no two ranks write one file. */
        return true;
    }
}
