#include "cmd/spin-train/opening.h"

#include <gio/gio.h>
#include <unistd.h>

#include "syncset/checkpoint/checkpoint.h"
#include "syncset/protocol/home.h"
#include "syncset/run/disk_estimate.h"
#include "trainer/prepare/memory_estimate.h"

char *inputs_folder(const OutputDir *folder)
{
    return g_build_filename(folder->staging, "inputs", NULL);
}

static bool place_inputs(const OutputDir *folder, const char *blob_folder, GError **error)
{
    g_autofree char *inputs = inputs_folder(folder);
    const char *name;
    json_t *file;

    json_object_foreach (json_object_get(folder->plan, "inputs"), name, file) {
        g_autofree char *blob = g_build_filename(blob_folder, json_get_string(file, "checksum"), NULL);
        g_autofree char *path = g_build_filename(inputs, name, NULL), *parent = g_path_get_dirname(path);
        g_autoptr(GFile) from = g_file_new_for_path(blob), to = g_file_new_for_path(path);

        if (!make_folder(parent, error) ||
            (link(blob, path) != 0 && !g_file_copy(from, to, G_FILE_COPY_NONE, NULL, NULL, NULL, error)))
            return false;
    }
    return true;
}

static bool latest_checkpoint_has(const char *output_dir, const json_t *origin)
{
    g_autoptr(GArray) steps = checkpoints_list(output_dir);

    for (guint i = steps->len; i-- > 0;) {
        g_autofree char *path = checkpoint_path(output_dir, g_array_index(steps, int64_t, i));
        g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, NULL);

        if (checkpoint)
            return json_equal(json_object_get(checkpoint->job, "origin"), origin);
    }
    return false;
}

/*
 * `resume_from_checkpoint` holds until a checkpoint has its origin. With no database to remember a random origin, its
 * own value serves, so that running the same command again goes on instead of going back.
 */
static json_t *make_plan(const SyncSet *spec, const json_t *forecast, ApplyMode mode, GError **error)
{
    const char *start = spec->train->args.resume_from_checkpoint;
    g_autoptr(json_t) origin = start ? json_string(start) : NULL;
    g_autoptr(SyncSet) judged = syncset_from_json(spec->json);
    g_autoptr(Cluster) nobody = cluster_new();
    Verdict verdict;

    if (origin && mode != APPLY_FRESH && latest_checkpoint_has(spec->output_dir, origin))
        judged->train->args.resume_from_checkpoint = NULL;
    if (!judge_apply(nobody, judged, forecast, mode, &verdict, error))
        return NULL;
    if (origin)
        json_object_set(verdict.plan, "origin", origin);
    g_free(verdict.summary);
    return verdict.plan;
}

static bool check_folder(const SpecFile *file, const char *home, ApplyMode mode, GError **error)
{
    const char *output_dir = file->spec->output_dir;

    if (mode == APPLY_FRESH && (path_is_within(file->folder, output_dir) || path_is_within(home, output_dir)))
        return fail(error, SPIN_ERROR_INPUT, "--fresh would move %s, which holds the spec or Spin's own folder",
                    output_dir);
    return true;
}

static void add_notes(const SpecFile *file, const GPtrArray *notes)
{
    FOR_EACH (char, note, notes)
        g_ptr_array_add(file->all->notes, g_strdup(note));
}

bool open_run(OutputDir *folder, const SpecFile *file, ApplyMode mode, GError **error)
{
    SyncSet *spec = file->spec;
    g_autofree char *home = home_open(error);

    if (!home || !check_folder(file, home, mode, error))
        return false;

    g_autofree char *blob_folder = home_blobs(home), *token = g_uuid_string_random();
    g_autoptr(Prepared) prepared = train_prepare(spec->train, blob_folder, error);
    if (!prepared)
        return false;
    add_notes(file, prepared->notes);

    g_autoptr(json_t) forecast = estimate_memory(spec, prepared), plan = make_plan(spec, forecast, mode, error);
    if (!plan)
        return false;

    char *disk_warning = disk_estimate_warning(spec, forecast);
    if (disk_warning)
        g_ptr_array_add(file->all->notes, disk_warning);
    output_dir_init(folder, &(Definition){spec, plan}, token, false);

    bool opened = output_dir_open(folder, error);
    add_notes(file, folder->notes);
    return opened && place_inputs(folder, blob_folder, error);
}
