#include "cmd/spin-train/opening.h"

#include <gio/gio.h>
#include <unistd.h>

#include "agent/host/gpus.h"
#include "agent/host/inventory.h"
#include "syncset/base/blob_hold.h"
#include "syncset/base/file_set.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/protocol/home.h"
#include "syncset/run/disk_estimate.h"
#include "syncset/run/staging.h"
#include "trainer/prepare/memory_estimate.h"

char *inputs_folder(const OutputDir *folder)
{
    return g_build_filename(folder->staging, STAGED_INPUTS, NULL);
}

static bool place_inputs(const OutputDir *folder, const char *blob_folder, GError **error)
{
    g_autofree char *inputs = inputs_folder(folder);

    FOR_FILES (file, folder->plan->inputs) {
        g_autofree char *blob = g_build_filename(blob_folder, file.checksum, NULL);
        g_autofree char *path = g_build_filename(inputs, file.name, NULL), *parent = g_path_get_dirname(path);
        g_autoptr(GFile) from = g_file_new_for_path(blob), to = g_file_new_for_path(path);

        if (!make_folder(parent, error) ||
            (link(blob, path) != 0 && !g_file_copy(from, to, G_FILE_COPY_NONE, NULL, NULL, NULL, error)))
            return false;
    }
    return true;
}

static bool latest_checkpoint_has(const char *output_dir, const char *origin)
{
    g_autoptr(Checkpoint) latest = NULL;

    return checkpoints_peek_latest(output_dir, &latest, NULL) && latest && g_strcmp0(latest->job.origin, origin) == 0;
}

/*
 * `resume_from_checkpoint` holds until a checkpoint has its origin. With no database to remember a random origin, its
 * own value serves, so that running the same command again goes on instead of going back.
 */
static Plan *make_plan(const SpecFile *file, const Plan *estimated, ApplyMode mode, GError **error)
{
    const SyncSet *spec = file->spec;
    const char *start = spec->train->args.resume_from_checkpoint;
    g_autoptr(SyncSet) judged = syncset_from_json(spec->json);
    g_auto(Verdict) verdict = {0};

    if (start && mode != APPLY_FRESH && latest_checkpoint_has(spec->output_dir, start))
        judged->train->args.resume_from_checkpoint = NULL;
    if (!judge_apply(NULL, judged, estimated, mode, &verdict, error))
        return NULL;
    if (verdict.rate_change)
        g_ptr_array_add(file->all->notes, g_steal_pointer(&verdict.rate_change));
    replace_text(&verdict.plan->origin, g_strdup(start));
    return g_steal_pointer(&verdict.plan);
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

/* Each launcher that has run the job leaves a file of its name, which --fresh moves aside with the rest. */
static char *mark_path(const char *output_dir, const char *supervisor)
{
    return g_strconcat(output_dir, "/" PRIVATE_FOLDER "/launcher-", supervisor, NULL);
}

static bool leave_marks(const char *output_dir, const GPtrArray *supervisors, GError **error)
{
    FOR_EACH (char, supervisor, supervisors) {
        g_autofree char *path = mark_path(output_dir, supervisor);

        if (!g_file_set_contents(path, "", 0, error))
            return false;
    }
    return true;
}

/* A launcher repeats the command line when it restarts the ranks, but --fresh was meant for the first time. */
static ApplyMode choose_mode(const Run *run, const GPtrArray *supervisors)
{
    bool is_restart = run->launcher.restarted;

    FOR_EACH (char, supervisor, supervisors) {
        g_autofree char *path = mark_path(run->file.spec->output_dir, supervisor);

        is_restart |= file_size(path) >= 0;
    }
    if (run->mode != APPLY_FRESH || !is_restart)
        return run->mode;
    g_ptr_array_add(run->file.all->notes, g_strdup("the launcher is restarting the run, so --fresh no longer holds"));
    return APPLY_PLAIN;
}

/*
 * Each rank on this machine has one of the GPUs that the launcher has left. All of them fill a batch that fits by
 * itself, so it gets a share of the memory. A rare long row is met by one rank, which may take all of it.
 */
static RankMemory memory_limit_here(const SyncSet *spec, int64_t ranks)
{
    /* The driver's library stays open for as long as the process lasts. */
    static Gpus *gpus;
    int64_t gpu_bytes = INT64_MAX;
    int here = launcher_ranks_here();

    gpus = gpus ?: spec->resources.gpus > 0 ? gpus_open(NULL) : NULL;

    uint64_t withheld = gpus ? gpus_withheld(gpus, g_getenv("CUDA_VISIBLE_DEVICES")) : 0;
    for (int id = 0, used = 0; gpus && id < gpus_count(gpus) && used < here; id++) {
        if (withheld >> id & 1)
            continue;
        gpu_bytes = MIN(gpu_bytes, gpus_memory_bytes(gpus, id) ?: INT64_MAX);
        used++;
    }
    return (RankMemory){node_allowance().memory_bytes / (train_fits_itself(&spec->train->args) ? here : 1), gpu_bytes};
}

bool open_run(OutputDir *folder, const Run *run, const GPtrArray *supervisors, GError **error)
{
    const SpecFile *file = &run->file;
    ApplyMode mode = choose_mode(run, supervisors);
    SyncSet *spec = file->spec;
    g_autofree char *home = home_open(error);

    if (!home || !check_folder(file, home, mode, error))
        return false;

    g_autofree char *blob_folder = home_blobs(home), *token = g_uuid_string_random();
    G_GNUC_UNUSED g_auto(Fd) hold = blobs_hold(blob_folder);
    g_autofree char *date = earlier_template_date(spec);
    g_autoptr(Prepared) prepared = train_prepare_on(spec->train, date, blob_folder, error);
    if (!prepared)
        return false;
    add_notes(file, prepared->notes);

    g_autoptr(BatchFit) earlier = mode == APPLY_FRESH ? NULL : earlier_batch_fit(spec);
    Placement placement = {memory_limit_here, earlier,
                           train_fits_itself(&spec->train->args) ? run->launcher.world_size : 0};
    g_autoptr(Plan) estimated = plan_training(spec, prepared, blob_folder, placement, error);
    g_autoptr(Plan) plan = estimated ? make_plan(file, estimated, mode, error) : NULL;
    if (!plan)
        return false;

    char *disk_warning = disk_estimate_warning(spec, estimated);
    if (disk_warning)
        g_ptr_array_add(file->all->notes, disk_warning);
    output_dir_init(folder, &(Definition){spec, plan}, token, false);

    bool opened = output_dir_open(folder, error);
    add_notes(file, folder->notes);
    return opened && leave_marks(spec->output_dir, supervisors, error) && place_inputs(folder, blob_folder, error);
}
