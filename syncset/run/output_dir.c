#include "syncset/run/output_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "syncset/base/file_set.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/protocol/input_names.h"
#include "syncset/protocol/protocol.h"
#include "syncset/run/identity.h"
#include "syncset/run/metrics.h"

void output_dir_init(OutputDir *folder, const Definition *definition, const char *token, bool remote)
{
    *folder = (OutputDir){
        .spec = syncset_from_json(definition->spec->json),
        .plan = codec_copy(&plan_codec, definition->plan),
        .token = g_strdup(token),
        .staging = g_build_filename(definition->spec->output_dir, PRIVATE_FOLDER, token, NULL),
        .remote = remote,
        .lock = -1,
        .resume_step = UNSET,
        .latest_step = UNSET,
        .notes = g_ptr_array_new_with_free_func(g_free),
    };
    tensorboard_init(&folder->board, folder->spec);
}

/* Closing is not enough: a child that another thread has just forked holds the descriptor too. */
void output_dir_unlock(OutputDir *folder)
{
    if (folder->lock >= 0)
        flock(folder->lock, LOCK_UN);
    fd_close(&folder->lock);
}

void output_dir_clear(OutputDir *folder)
{
    output_dir_unlock(folder);
    tensorboard_clear(&folder->board);
    syncset_free(folder->spec);
    plan_free(folder->plan);
    json_decref(folder->restore);
    g_ptr_array_unref(folder->notes);
    g_free(folder->token);
    g_free(folder->staging);
    g_free(folder->resume_path);
}

static bool lock(OutputDir *folder, GError **error)
{
    g_autofree char *private = g_path_get_dirname(folder->staging);
    g_autofree char *path = g_build_filename(private, "lock", NULL);

    output_dir_unlock(folder);
    if (!make_folder(private, error))
        return false;

    g_auto(Fd) fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? fail(error, SPIN_ERROR_INPUT, "%s is in use by another job or controller",
                                           folder->spec->output_dir)
                                    : fail_errno(error, "cannot lock %s", path);
    folder->lock = g_steal_fd(&fd);
    return true;
}

/* Returns the first of FOLDER/STEM.1, FOLDER/STEM.2, ... that is free; without a stem, of FOLDER.1, ... */
static char *unused_name(const char *folder, const char *stem)
{
    g_autofree char *path = g_build_filename(folder, stem, NULL);

    for (int number = 1;; number++) {
        g_autofree char *name = g_strdup_printf("%s.%d", path, number);

        if (!g_file_test(name, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK))
            return g_steal_pointer(&name);
    }
}

static bool holds_anything(const char *output_dir)
{
    g_autoptr(GDir) listing = g_dir_open(output_dir, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(output_dir, name, NULL);

        if (!g_str_equal(name, PRIVATE_FOLDER) && (!g_str_equal(name, METRICS_FILE) || file_size(path) > 0))
            return true;
    }
    return false;
}

/* It is safe to repeat, since the folder that takes its place is empty until an attempt starts. */
static bool move_aside(OutputDir *folder, GError **error)
{
    const char *path = folder->spec->output_dir;
    g_autofree char *aside = unused_name(path, NULL);

    if (!holds_anything(path))
        return true;
    if (!lock(folder, error))
        return false;
    if (g_rename(path, aside) != 0)
        return fail_errno(error, "cannot move %s aside", path);
    output_dir_unlock(folder);
    g_ptr_array_add(folder->notes, g_strdup_printf("the earlier output is now in %s", aside));
    return true;
}

static bool make_staging(const OutputDir *folder, GError **error)
{
    g_autofree char *owner = g_build_filename(folder->staging, STAGING_OWNER_FILE, NULL);

    return make_folder(folder->staging, error) && g_file_set_contents(owner, folder->token, -1, error);
}

/* With its staging folder gone, an earlier attempt can commit nothing, whichever controller it has. */
static void disown_earlier_attempts(const OutputDir *folder)
{
    g_autofree char *private = g_path_get_dirname(folder->staging);
    g_autoptr(GDir) listing = g_dir_open(private, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(private, name, NULL);

        if (g_file_test(path, G_FILE_TEST_IS_DIR))
            remove_tree(path, NULL);
    }
}

static bool check_is_ours(const OutputDir *folder, const Checkpoint *latest, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    EditKind edit = identities_compare(latest->job.identity, folder->plan->identity, names);

    return edit <= (folder->plan->continues ? EDIT_EXPERIMENT : EDIT_NONE) ||
           fail(error, SPIN_ERROR_INPUT, "%s is of another experiment, which differs in %s", latest->path,
                (char *)names->pdata[0]);
}

/* Moves the final model to superseded/, and copies the metrics there, since a rewound run replaces both. */
static bool supersede_results(const OutputDir *folder, GError **error)
{
    const char *name = exported_weights_in(folder->spec->output_dir) ?: CHECKPOINT_EXPORTED_WEIGHTS;
    g_autofree char *superseded = g_build_filename(folder->spec->output_dir, "superseded", NULL);
    g_autofree char *model = g_build_filename(folder->spec->output_dir, name, NULL);
    g_autofree char *metrics = metrics_path(folder->spec->output_dir);
    g_autofree char *old_model = unused_name(superseded, name), *old_metrics = unused_name(superseded, METRICS_FILE);
    g_autofree char *text = NULL;
    size_t bytes;

    if (!make_folder(superseded, error))
        return false;
    if (g_rename(model, old_model) != 0 && errno != ENOENT)
        return fail_errno(error, "cannot move %s", model);
    return file_size(metrics) <= 0 || (g_file_get_contents(metrics, &text, &bytes, error) &&
                                       g_file_set_contents(old_metrics, text, (gssize)bytes, error));
}

bool output_dir_check_no_model(const SyncSet *spec, GError **error)
{
    return !exported_weights_in(spec->output_dir) || fail(error, SPIN_ERROR_INPUT,
                                                          "%s holds a model, and no checkpoint to go on from; choose "
                                                          "another output_dir, or move this one aside with --fresh",
                                                          spec->output_dir);
}

/* Starts from what `resume_from_checkpoint` names. All that is not on the way to that moves to superseded/. */
static bool rewind_to(OutputDir *folder, const char *start, GError **error)
{
    const char *output_dir = folder->spec->output_dir;
    g_autoptr(GArray) steps = checkpoints_list(output_dir);
    guint moved = 0;

    if (!g_str_equal(start, "false")) {
        g_autoptr(GError) fault = NULL;
        g_autoptr(Checkpoint) checkpoint = checkpoint_open(start, &fault);

        if (!checkpoint || !checkpoint_verify(checkpoint, &fault))
            return fail(error, SPIN_ERROR_INPUT, "resume_from_checkpoint: %s", fault->message);

        g_autofree char *in_output_dir = checkpoint_path(output_dir, checkpoint->step);
        g_autofree char *real_start = realpath(start, NULL), *real_inside = realpath(in_output_dir, NULL);
        folder->resume_path = g_strdup(start);
        folder->resume_step = checkpoint->step;
        folder->latest_step = g_strcmp0(real_start, real_inside) == 0 ? checkpoint->step : UNSET;
    }
    for (guint i = steps->len; i-- > 0 && g_array_index(steps, int64_t, i) > folder->latest_step; moved++)
        if (!checkpoints_supersede(output_dir, g_array_index(steps, int64_t, i), error))
            return false;
    if (moved)
        g_ptr_array_add(folder->notes, g_strdup_printf("resume_from_checkpoint moved %u checkpoint%s to superseded/",
                                                       moved, moved == 1 ? "" : "s"));
    return (!moved && !exported_weights_in(output_dir)) || supersede_results(folder, error);
}

BestRule output_dir_best_rule(const OutputDir *folder)
{
    const TrainArgs *args = &folder->spec->train->args;
    const char *metric = args->metric_for_best_model;

    if (!metric)
        return (BestRule){0};

    g_autofree char *rows =
        g_strdup_printf(INPUT_VALIDATION "/%.*s.rows", (int)(strrchr(metric, '_') - metric), metric);
    return (BestRule){(char *)metric, args->greater_is_better,
                      (char *)file_set_get(folder->plan->inputs, rows).checksum};
}

bool output_dir_find_best(const OutputDir *folder, int64_t *best, GError **error)
{
    g_autoptr(GArray) steps = checkpoints_list(folder->spec->output_dir);
    BestRule rule = output_dir_best_rule(folder);

    return metrics_find_best(folder->spec->output_dir, steps, &rule, best, error);
}

/* Otherwise rotation would spare it at the cost of a sound one, and no attempt could write the final model. */
static bool supersede_damaged_best(OutputDir *folder, GError **error)
{
    for (int64_t best; output_dir_find_best(folder, &best, error);) {
        if (best == UNSET || best == folder->latest_step)
            return true;

        g_autofree char *path = checkpoint_path(folder->spec->output_dir, best);
        g_autoptr(GError) fault = NULL;
        g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, &fault);

        if ((checkpoint && checkpoint_verify(checkpoint, &fault)) ||
            !g_error_matches(fault, SPIN_ERROR, SPIN_ERROR_DAMAGED))
            return true;
        if (!checkpoints_supersede(folder->spec->output_dir, best, error))
            return false;
        g_ptr_array_add(folder->notes,
                        g_strdup_printf("the best checkpoint is damaged and was moved to superseded/, so "
                                        "the next best counts: %s",
                                        fault->message));
    }
    return false;
}

/* Training does not stop for its events. */
static bool rewind_metrics(OutputDir *folder, GError **error)
{
    g_autoptr(GError) fault = NULL;

    if (!tensorboard_rewind(&folder->board, folder->latest_step, &fault))
        g_ptr_array_add(folder->notes, g_strdup(fault->message));
    return metrics_rewind(folder->spec->output_dir, folder->latest_step, &folder->metrics_bytes, error);
}

static bool open_for_engine(OutputDir *folder, GError **error)
{
    const char *start = folder->spec->train->args.resume_from_checkpoint;
    g_autoptr(Checkpoint) latest = NULL;

    if (!lock(folder, error))
        return false;
    disown_earlier_attempts(folder);
    if (!checkpoints_find_latest(folder->spec->output_dir, &latest, folder->notes, error) ||
        (latest && !check_is_ours(folder, latest, error)))
        return false;
    if (start && !(latest && g_strcmp0(latest->job.origin, folder->plan->origin) == 0)) {
        if (!rewind_to(folder, start, error))
            return false;
    } else if (latest) {
        folder->resume_path = g_strdup(latest->path);
        folder->resume_step = folder->latest_step = latest->step;
    } else if (!output_dir_check_no_model(folder->spec, error)) {
        return false;
    }
    return rewind_metrics(folder, error) && supersede_damaged_best(folder, error) && make_staging(folder, error);
}

static bool list_for_restoring(const char *path, const char *name, const struct stat *status, void *files,
                               GError **error)
{
    Blob blob;

    if (S_ISLNK(status->st_mode))
        return file_set_add(files, name, file_set_describe(path, status), status, false, error);
    return blob_of_file(path, &blob, error) && file_set_add(files, name, blob_to_json(&blob), status, true, error);
}

bool output_dir_open(OutputDir *folder, GError **error)
{
    if (folder->plan->fresh && !move_aside(folder, error))
        return false;
    if (folder->spec->train)
        return open_for_engine(folder, error);
    if (!folder->remote)
        return make_folder(folder->spec->output_dir, error);
    folder->restore = json_object();
    return make_staging(folder, error) &&
           walk_files(folder->spec->output_dir, "", &(Walk){list_for_restoring, folder->restore, .keeps_links = true},
                      error);
}

bool output_dir_reclaim(OutputDir *folder, GError **error)
{
    g_autofree char *owner = g_build_filename(folder->staging, STAGING_OWNER_FILE, NULL);

    return !folder->spec->train ||
           (lock(folder, error) && (file_size(owner) >= 0 || fail(error, SPIN_ERROR_INPUT,
                                                                  "%s was removed, or used by another controller, "
                                                                  "while this one was not running",
                                                                  folder->spec->output_dir)));
}

bool output_dir_add_metric(OutputDir *folder, const json_t *record, GError **error)
{
    g_autofree char *path = metrics_path(folder->spec->output_dir), *line = metrics_line(record);
    g_auto(Fd) fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);

    if (fd < 0 || lseek(fd, folder->metrics_bytes, SEEK_SET) < 0)
        return fail_errno(error, "cannot write %s", path);
    if (!write_fully(fd, line, strlen(line), path, error))
        return false;
    folder->metrics_bytes += (int64_t)strlen(line);
    tensorboard_add(&folder->board, line, folder->metrics_bytes);
    return true;
}

bool output_dir_export(const OutputDir *folder, GError **error)
{
    const SyncSet *spec = folder->spec;
    g_autoptr(GArray) steps = checkpoints_list(spec->output_dir);
    int64_t latest = steps->len ? g_array_index(steps, int64_t, steps->len - 1) : UNSET, best = UNSET;

    if (!spec->train->args.do_train)
        return true;
    if (MAX(latest, folder->resume_step) < folder->plan->max_steps)
        return fail(error, SPIN_ERROR_SYSTEM, "the last checkpoint did not reach %s", spec->output_dir);
    if (spec->train->args.load_best_model_at_end && !output_dir_find_best(folder, &best, error))
        return false;

    g_autofree char *path = latest == UNSET ? g_strdup(folder->resume_path)
                                            : checkpoint_path(spec->output_dir, best != UNSET ? best : latest);
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, error);
    return checkpoint && checkpoint_export(checkpoint, spec->output_dir, error);
}
