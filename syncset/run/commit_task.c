#include "syncset/run/commit_task.h"

#include "syncset/protocol/output_names.h"
#include "syncset/run/staging.h"

static bool write_metrics(OutputDir *folder, const json_t *records, GError **error)
{
    folder->metrics =
        folder->metrics ?: metrics_writer_new(folder->has_left ? folder->aside : folder->spec->output_dir);
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        int64_t step = json_get_int(record, "step");

        if (!folder->has_left || step > folder->last_step)
            metrics_writer_add(folder->metrics, record);
        if (step == folder->resume_step)
            checkpoint_index_add_evaluation(output_dir_index(folder), record);
    }

    g_autofree char *lines = metrics_writer_flush(folder->metrics, error);
    return lines && tensorboard_add(&folder->board, lines, error);
}

/* Steps that a checkpoint covers are never run again, so their metrics must last as well as it does. */
static bool sync_metrics(const char *folder, GError **error)
{
    g_autofree char *path = metrics_path(folder);

    return file_size(path) < 0 || sync_path(path, error);
}

/* A commit may fail after its rename, and an earlier controller may have made it. */
static bool find_commit(CommitTask *task, const OutputDir *folder)
{
    int64_t step = task->save->step;
    bool is_in_run = is_committed_in(folder->spec->output_dir, step, folder->token);

    task->is_superseded = !is_in_run && is_committed_in(folder->aside, step, folder->token);
    task->is_committed = is_in_run || task->is_superseded;
    if (task->is_committed)
        replace_text(&task->path, checkpoint_path(is_in_run ? folder->spec->output_dir : folder->aside, step));
    return task->is_committed;
}

/* The running attempt's checkpoint has all that it noted, and any other notes are of an earlier spec. */
static void remove_reference_notes(const OutputDir *folder)
{
    g_autofree char *private = g_path_get_dirname(folder->staging);
    g_autoptr(GDir) listing = g_dir_open(private, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(private, name, NULL);

        if (strstr(name, REFERENCE_NOTES))
            remove_tree(path, NULL);
    }
}

static bool commit(CommitTask *task, OutputDir *folder, GError **error)
{
    const StagedSave *save = task->save;
    bool joins_run = output_dir_takes(folder, save->step);
    const char *target = joins_run ? folder->spec->output_dir : folder->aside;
    CheckpointJob job = output_dir_job(folder);

    if (task->why_lost)
        return fail(error, SPIN_ERROR_DAMAGED, "%s", task->why_lost);

    g_autofree char *record = output_dir_record(folder, save->step, save->evaluations);
    if (!sync_metrics(target, error) || !output_dir_advance(folder, save->step, error) ||
        !staging_commit(folder->staging, save, &job, record, target, error))
        return false;
    task->is_committed = true;
    task->is_superseded = !joins_run;
    task->path = checkpoint_path(target, save->step);
    if (!folder->has_left)
        remove_reference_notes(folder);
    return !joins_run || task->keeps_all ||
           checkpoint_index_rotate(output_dir_index(folder), folder->spec->train->args.save_total_limit, error);
}

static void remove_staged(const OutputDir *folder, const StagedSave *save)
{
    g_autofree char *path = g_build_filename(folder->staging, save->folder, NULL);

    remove_tree(path, NULL);
}

static bool commit_save(CommitTask *task, OutputDir *folder, GError **error)
{
    StagedSave *save = task->save;
    g_autoptr(GError) fault = NULL;

    if (find_commit(task, folder) || commit(task, folder, &fault))
        return true;
    if (find_commit(task, folder))
        return fail(error, SPIN_ERROR_SYSTEM, "%s", fault->message);

    /* Damage may be only in the copy, so what a node still has is fetched once more. */
    bool is_damaged = g_error_matches(fault, SPIN_ERROR, SPIN_ERROR_DAMAGED);
    task->may_retry = is_damaged ? !task->why_lost && save->spooled->len && !save->was_damaged
                                 : !g_error_matches(fault, SPIN_ERROR, SPIN_ERROR_INPUT);
    save->was_damaged |= is_damaged;
    FOR_EACH (SpooledFile, file, save->spooled) {
        g_autofree char *copy = g_build_filename(folder->staging, save->folder, file->name, NULL);

        if (is_damaged)
            remove_tree(copy, NULL);
    }
    return (is_damaged && !task->may_retry && save->is_replayed) ||
           fail(error, SPIN_ERROR_SYSTEM, "the checkpoint of step %" G_GINT64_FORMAT " %s: %s", save->step,
                task->may_retry ? "could not be committed" : "is lost", fault->message);
}

bool commit_task_run(CommitTask *task, OutputDir *folder, GError **error)
{
    g_autoptr(GError) loss = NULL;

    /* What cannot be removed here goes with the staging folder. */
    if (task->kind == TASK_DISCARD_SAVE) {
        remove_staged(folder, task->save);
        return true;
    }
    g_ptr_array_set_size(folder->notes, 0);
    if (!output_dir_hold(folder, &loss) && !folder->has_left) {
        task->may_retry = true;
        return fail(error, SPIN_ERROR_SYSTEM, "%s", loss->message);
    }

    bool is_done = task->kind == TASK_WRITE_METRICS ? write_metrics(folder, task->records, loss ? NULL : error)
                                                    : commit_save(task, folder, loss ? NULL : error);
    task->has_lost_folder = loss != NULL;
    if (loss)
        return fail(error, SPIN_ERROR_INPUT, "%s", loss->message);
    return is_done && (!folder->notes->len || fail(error, SPIN_ERROR_SYSTEM, "%s", (char *)folder->notes->pdata[0]));
}
