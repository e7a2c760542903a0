#include "syncset/run/disk_estimate.h"

#include <sys/statvfs.h>

#include "syncset/base/file_set.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/protocol/input_names.h"

static int64_t assets_bytes(const Plan *plan)
{
    int64_t bytes = 0;

    FOR_FILES (file, plan->inputs)
        if (g_str_has_prefix(file.name, INPUT_ASSETS "/"))
            bytes += file.bytes;
    return bytes;
}

/* DPO's checkpoints have two floats for each pair. */
static int64_t reference_bytes(const TrainSpec *train, const Plan *plan)
{
    int64_t pairs = plan->rows;
    const char *name;
    json_t *count;

    json_object_foreach (plan->validation_rows, name, count)
        pairs += json_integer_value(count);
    return train->task == TASK_DPO ? 2 * pairs * (int64_t)sizeof(float) : 0;
}

/* Asks the disk where the folder is, or will be. */
static int64_t free_bytes(const char *folder)
{
    g_autofree char *parent = g_path_get_dirname(folder);
    struct statvfs disk;

    if (statvfs(folder, &disk) == 0)
        return (int64_t)(disk.f_bavail * disk.f_frsize);
    return g_str_equal(parent, folder) ? UNSET : free_bytes(parent);
}

/* Counts the multiples of `interval` that lie strictly between the two steps. */
static int64_t count_between(int64_t interval, int64_t start, int64_t end)
{
    return interval ? (end - 1) / interval - start / interval : 0;
}

static int64_t count_saves(const TrainArgs *args, const Plan *plan, const RunPreview *run)
{
    int64_t start = run->start_step, end = run->max_steps;
    int64_t epoch = train_steps_per_epoch(args, plan->rows, run->global_batch_size);
    int64_t saving = train_save_interval(args, epoch), evaluating = train_eval_interval(args, epoch);

    if (start >= end)
        return 0;
    if (!train_saves_each_best(args) || !evaluating)
        return 1 + count_between(saving, start, end);
    /* Any evaluation may be a new best. */
    return 1 + count_between(evaluating, start, end) + (saving % evaluating ? count_between(saving, start, end) : 0);
}

DiskEstimate estimate_disk(const SyncSet *spec, const Plan *plan, const RunPreview *run)
{
    const TrainArgs *args = &spec->train->args;
    int64_t weights_bytes = plan->trainable_parameters * (int64_t)sizeof(float);
    g_autoptr(GArray) steps = checkpoints_list(spec->output_dir);
    int64_t present = run->start_step ? steps->len : 0;
    DiskEstimate disk = {.checkpoint_bytes = (plan->state_bytes ?: N_FP32_SECTIONS * weights_bytes) +
                                             assets_bytes(plan) + reference_bytes(spec->train, plan),
                         .model_bytes = args->do_train ? weights_bytes + assets_bytes(plan) : 0,
                         .saves = count_saves(args, plan, run),
                         .free_bytes = free_bytes(spec->output_dir)};

    disk.at_once = present + disk.saves;
    /* Rotation follows a commit, and keeps the latest beside the best. */
    if (args->save_total_limit != UNSET)
        disk.at_once =
            MIN(disk.at_once, MAX(MAX(args->save_total_limit, present), args->metric_for_best_model ? 2 : 1) + 1);
    disk.peak_bytes =
        (int64_t)MIN((double)disk.at_once * (double)disk.checkpoint_bytes + (double)disk.model_bytes, 0x1p62);
    disk.more_bytes = disk.saves ? disk.peak_bytes - present * disk.checkpoint_bytes : 0;
    return disk;
}

char *disk_estimate_warning(const SyncSet *spec, const Plan *plan)
{
    RunPreview run;
    DiskEstimate disk = preview_run(spec, plan, &run, NULL) ? estimate_disk(spec, plan, &run) : (DiskEstimate){0};

    if (disk.free_bytes == UNSET || disk.more_bytes <= disk.free_bytes)
        return NULL;

    g_autofree char *needed = g_format_size(disk.more_bytes), *available = g_format_size(disk.free_bytes);
    g_autofree char *each = g_format_size(disk.checkpoint_bytes);
    return g_strdup_printf("its checkpoints, of %s each, and its model may take %s, and the disk of %s has %s free; "
                           "lower save_total_limit, save less often, or choose another output_dir",
                           each, needed, spec->output_dir, available);
}
