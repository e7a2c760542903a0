#include "syncset/run/commit_queue.h"

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"

struct CommitQueue {
    int64_t latest_step, resume_step;
    int64_t kept_saves; /* Rotation keeps only so many of the newest; it is UNSET if it may keep any. */
    json_t *records;
    GPtrArray *saves;  /* These wait for parts or for their turn, in the order of their steps. */
    StagedSave *ended; /* This one has been committed or lost, and is the next to be discarded. */
    bool is_committing;
    int open_tasks;
};

static void spooled_file_free(void *file)
{
    g_free(((SpooledFile *)file)->name);
    g_free(file);
}

static void staged_save_free(void *pointer)
{
    g_autofree StagedSave *save = pointer;

    g_free(save->folder);
    json_decref(save->files);
    json_decref(save->tensors);
    json_decref(save->state);
    g_ptr_array_unref(save->spooled);
}

void commit_task_free(CommitTask *task)
{
    g_clear_pointer(&task->save, staged_save_free);
    json_decref(task->records);
    g_free(task->why_lost);
    g_free(task);
}

CommitQueue *commit_queue_new(const TrainArgs *args, int64_t latest_step, int64_t resume_step)
{
    CommitQueue queue = {latest_step, resume_step, args->metric_for_best_model ? UNSET : args->save_total_limit,
                         .saves = g_ptr_array_new_with_free_func(staged_save_free)};

    return g_memdup2(&queue, sizeof queue);
}

void commit_queue_free(CommitQueue *queue)
{
    g_clear_pointer(&queue->ended, staged_save_free);
    g_ptr_array_unref(queue->saves);
    json_decref(queue->records);
    g_free(queue);
}

void commit_queue_add_metric(CommitQueue *queue, const MetricReport *metric)
{
    queue->records = queue->records ?: json_array();
    json_array_append(queue->records, metric->record);
}

static StagedSave *find_or_add(CommitQueue *queue, const SavedReport *part)
{
    int place = 0;

    FOR_EACH (StagedSave, save, queue->saves) {
        if (g_str_equal(save->folder, part->folder))
            return save;
        place += save->step <= part->step;
    }

    StagedSave *save = g_new(StagedSave, 1);
    *save = (StagedSave){g_strdup(part->folder), part->step, part->parts, json_object(),
                         .spooled = g_ptr_array_new_with_free_func(spooled_file_free)};
    g_ptr_array_insert(queue->saves, place, save);
    return save;
}

void commit_queue_add_part(CommitQueue *queue, const SavedReport *part, int source)
{
    StagedSave *save = find_or_add(queue, part);

    save->parts_missing--;
    save->tensors = save->tensors ?: json_incref(part->tensors);
    save->state = save->state ?: json_incref(part->state);
    FOR_FILES (file, part->files) {
        if (!path_stays_inside(file.name))
            continue;
        json_object_set(save->files, file.name, file.json);
        if (part->spooled)
            g_ptr_array_add(save->spooled,
                            g_memdup2(&(SpooledFile){source, g_strdup(file.name), file.bytes}, sizeof(SpooledFile)));
    }
}

static bool is_whole(const StagedSave *save)
{
    return save->parts_missing <= 0;
}

/* An attempt may save the step that it resumed once more, for example with a new evaluation. */
static bool is_overtaken(const CommitQueue *queue, const StagedSave *save)
{
    return save->step < queue->latest_step || (save->step == queue->latest_step && save->step != queue->resume_step);
}

static bool would_be_rotated_away(const CommitQueue *queue, const StagedSave *save)
{
    int64_t newer = 0;

    FOR_EACH (StagedSave, other, queue->saves)
        newer += other->step > save->step && is_whole(other);
    return queue->kept_saves != UNSET && newer >= queue->kept_saves;
}

static CommitTask *hand_out(CommitQueue *queue, CommitTask task)
{
    queue->open_tasks++;
    queue->is_committing |= task.kind == TASK_COMMIT_SAVE;
    return g_memdup2(&task, sizeof task);
}

CommitTask *commit_queue_next(CommitQueue *queue)
{
    if (queue->ended)
        return hand_out(queue, (CommitTask){TASK_DISCARD_SAVE, .save = g_steal_pointer(&queue->ended)});
    if (queue->records)
        return hand_out(queue, (CommitTask){TASK_WRITE_METRICS, g_steal_pointer(&queue->records)});
    for (guint i = 0; i < queue->saves->len && !queue->is_committing; i++) {
        const StagedSave *save = queue->saves->pdata[i];
        bool is_needless = is_overtaken(queue, save) || would_be_rotated_away(queue, save);

        if (is_needless || is_whole(save))
            return hand_out(queue, (CommitTask){is_needless ? TASK_DISCARD_SAVE : TASK_COMMIT_SAVE,
                                                .save = g_ptr_array_steal_index(queue->saves, i)});
    }
    return NULL;
}

void commit_queue_end(CommitQueue *queue, CommitTask *task)
{
    queue->open_tasks--;
    if (task->kind != TASK_COMMIT_SAVE)
        return;
    if (task->is_committed)
        queue->latest_step = task->save->step;
    queue->ended = g_steal_pointer(&task->save);
    queue->is_committing = false;
}

bool commit_queue_is_idle(const CommitQueue *queue)
{
    return queue->open_tasks == 0;
}

int64_t commit_queue_latest_step(const CommitQueue *queue)
{
    return queue->latest_step;
}
