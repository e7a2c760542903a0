/*
 * The checkpoints of an output_dir. A `checkpoint-STEP` comes and goes only by a rename, so whenever the process dies,
 * every folder of that name is whole.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"
#include "syncset/base/units.h"
#include "syncset/checkpoint/internal.h"

#define PREFIX "checkpoint-"
#define SUPERSEDED "superseded"
#define DELETING ".deleting"

char *checkpoint_path(const char *output_dir, int64_t step)
{
    g_autofree char *name = g_strdup_printf(PREFIX "%" PRId64, step);

    return g_build_filename(output_dir, name, NULL);
}

/* Only the spelling of checkpoint_path() counts: "checkpoint-007" and "checkpoint-7.bak" are someone else's. */
static bool parse_step(const char *name, int64_t *step)
{
    if (!g_str_has_prefix(name, PREFIX))
        return false;

    const char *digits = name + strlen(PREFIX);

    return g_ascii_isdigit(digits[0]) && (digits[0] != '0' || !digits[1]) && parse_count(digits, INT64_MAX, step);
}

static int compare_steps(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

    return (a > b) - (a < b);
}

static GArray *list_steps(const char *output_dir, GError **error)
{
    GArray *steps = g_array_new(false, false, sizeof(int64_t));
    g_autoptr(GDir) folder = g_dir_open(output_dir, 0, error);
    const char *name;

    while (folder && (name = g_dir_read_name(folder))) {
        g_autofree char *path = g_build_filename(output_dir, name, NULL);
        int64_t step;

        if (parse_step(name, &step) && g_file_test(path, G_FILE_TEST_IS_DIR))
            g_array_append_val(steps, step);
    }
    g_array_sort(steps, compare_steps);
    return steps;
}

GArray *checkpoints_list(const char *output_dir)
{
    return list_steps(output_dir, NULL);
}

static bool move(const char *from, const char *to, GError **error)
{
    return rename(from, to) == 0 || fail_errno(error, "cannot move %s to %s", from, to);
}

bool checkpoints_supersede(const char *output_dir, int64_t step, GError **error)
{
    g_autofree char *path = checkpoint_path(output_dir, step);
    g_autofree char *folder = g_build_filename(output_dir, SUPERSEDED, NULL);
    g_autofree char *first_choice = checkpoint_path(folder, step);
    g_autofree char *target = g_strdup(first_choice);

    for (int copy = 1; file_size(target) >= 0; copy++) {
        g_free(target);
        target = g_strdup_printf("%s.%d", first_choice, copy);
    }
    return make_folder(folder, error) && move(path, target, error) && sync_path(folder, error) &&
           sync_path(output_dir, error);
}

static bool sync_entry(const char *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);

    return sync_path(path, error);
}

static bool sync_checkpoint(const Checkpoint *checkpoint, GError **error)
{
    FOR_FILES (file, checkpoint->files)
        if (!sync_entry(checkpoint->path, file.name, error))
            return false;
    return sync_entry(checkpoint->path, CHECKPOINT_MANIFEST, error) && sync_path(checkpoint->path, error);
}

static bool check_complete(const Checkpoint *checkpoint, GError **error)
{
    g_autoptr(CheckpointReader) reader = checkpoint_reader_new(checkpoint, error);

    return reader != NULL;
}

bool checkpoints_commit(const char *output_dir, const Checkpoint *staged, GError **error)
{
    if (!checkpoint_check(staged, error) || !checkpoint_verify(staged, error) || !check_complete(staged, error) ||
        !checkpoint_write_manifest(staged, error) || !sync_checkpoint(staged, error) || !make_folder(output_dir, error))
        return false;

    g_autofree char *path = checkpoint_path(output_dir, staged->step);

    if (file_size(path) >= 0 && !checkpoints_supersede(output_dir, staged->step, error))
        return false;
    return move(staged->path, path, error) && sync_path(output_dir, error);
}

static bool has_newer_format(const char *path)
{
    g_autoptr(GError) error = NULL;

    checkpoint_free(checkpoint_open(path, &error));
    return g_error_matches(error, SPIN_ERROR, SPIN_ERROR_INPUT);
}

bool checkpoints_rotate(const char *output_dir, int64_t keep, int64_t spared, GError **error)
{
    g_autoptr(GArray) steps = checkpoints_list(output_dir);
    g_autofree char *deleting = g_build_filename(output_dir, DELETING, NULL);
    int64_t excess = keep > 0 ? steps->len - keep : 0;

    if (!remove_tree(deleting, error))
        return false;
    for (size_t i = 0; excess > 0 && i + 1 < steps->len; i++) {
        int64_t step = g_array_index(steps, int64_t, i);
        g_autofree char *path = checkpoint_path(output_dir, step);

        if (step == spared)
            continue;
        excess--;
        if (has_newer_format(path))
            continue;
        if (!move(path, deleting, error) || !sync_path(output_dir, error) || !remove_tree(deleting, error))
            return false;
    }
    return true;
}

static Checkpoint *open_verified(const char *output_dir, int64_t step, GError **error)
{
    g_autofree char *path = checkpoint_path(output_dir, step);
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, error);

    if (checkpoint && checkpoint->step != step) {
        fail(error, SPIN_ERROR_DAMAGED, "%s holds step %" PRId64, path, checkpoint->step);
        return NULL;
    }
    return checkpoint && checkpoint_verify(checkpoint, error) ? g_steal_pointer(&checkpoint) : NULL;
}

bool checkpoints_find_latest(const char *output_dir, Checkpoint **latest, GPtrArray *notes, GError **error)
{
    g_autoptr(GError) listing = NULL;
    g_autoptr(GArray) steps = list_steps(output_dir, &listing);

    *latest = NULL;
    if (listing && !g_error_matches(listing, G_FILE_ERROR, G_FILE_ERROR_NOENT))
        return fail(error, SPIN_ERROR_SYSTEM, "%s", listing->message);
    for (size_t i = steps->len; i-- > 0;) {
        int64_t step = g_array_index(steps, int64_t, i);
        g_autoptr(GError) cause = NULL;

        *latest = open_verified(output_dir, step, &cause);
        if (*latest)
            break;
        if (!g_error_matches(cause, SPIN_ERROR, SPIN_ERROR_DAMAGED)) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        }
        if (!checkpoints_supersede(output_dir, step, error))
            return false;
        g_ptr_array_add(notes, g_strdup_printf(PREFIX "%" PRId64 " is damaged and was moved to " SUPERSEDED "/: %s",
                                               step, cause->message));
    }
    return true;
}
