#include "trainer/loop/save.h"

#include <errno.h>
#include <glob.h>
#include <sys/statvfs.h>

#include "syncset/run/staging.h"
#include "trainer/device/pages.h"
#include "trainer/loop/reports.h"

enum {
    DISK_POLL_US = 100 * 1000,
    RETRY_US = 1000 * 1000,
};

struct Save {
    const RankSetup *setup;
    SavedReport report; /* It gains its files as they are written. */
    char *path;
    const GPtrArray *assets;
    size_t bytes;   /* This counts all the parts, since they may all be for this disk. */
    GArray *slices; /* of TensorSlice */
    Parameters *parameters;
    ParamStore copy;  /* of the share, section after section; or empty */
    Streams *streams; /* that make the copy, into pinned memory; or NULL */
    Mark copied;

    GThread *thread;
    int finished, waits_for_disk;
    GError *failure;
};

static bool write_assets(const Save *save, GError **error)
{
    FOR_EACH (Asset, asset, save->assets) {
        g_autofree char *source = g_strdup_printf("/proc/self/fd/%d", asset->fd);

        if (!checkpoint_write_asset(save->path, asset->name, source, save->report.files, error))
            return false;
    }
    return true;
}

static bool write_files(const Save *save, GError **error)
{
    const SavedReport *part = &save->report;

    return checkpoint_write_part(save->path, part->part, part->parts, (TensorSlice *)save->slices->data,
                                 save->slices->len, part->files, error) &&
           (part->part != 0 || write_assets(save, error)) && staging_write_report(save->setup->staging, part, error);
}

/* A save's folder is there until the save is in output_dir. */
static bool has_earlier_saves(const Save *save)
{
    g_autoptr(GDir) own = g_dir_open(save->setup->staging, 0, NULL);

    for (const char *name; own && (name = g_dir_read_name(own));)
        if (staged_step(name) != UNSET && staged_step(name) < save->report.step)
            return true;
    if (!save->setup->earlier_saves)
        return false;

    g_autofree char *pattern = g_strconcat(save->setup->earlier_saves, "/" STAGED_SAVE_PREFIX "*", NULL);
    glob_t found = {0};
    bool has_any = false;

    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        has_any |= !path_is_within(found.gl_pathv[i], save->setup->staging);
    globfree(&found);
    return has_any;
}

/* Logs and journals must still fit afterwards, unless the job is stopping and will add little to them. */
static bool lacks_room(const Save *save)
{
    struct statvfs disk;
    bool is_stopping = save->setup->order() == ORDER_STOP;

    return make_folder(save->setup->staging, NULL) && statvfs(save->setup->staging, &disk) == 0 &&
           disk.f_bavail * disk.f_frsize <
               save->bytes + (is_stopping ? 0 : MIN(disk.f_blocks * disk.f_frsize / 20, 1 << 30));
}

/* Cleaning up after a failed write changes errno, but its text ends the message. */
static bool is_disk_full(const GError *error)
{
    return g_str_has_suffix(error->message, g_strerror(ENOSPC)) || g_str_has_suffix(error->message, g_strerror(EDQUOT));
}

/*
 * A broken gang does not wait, since its restart would. Any other failure has a second try, since the user may have
 * deleted the folder under the first.
 */
static bool write_when_there_is_room(Save *save, GError **error)
{
    for (int tries = 2;;) {
        g_autoptr(GError) fault = NULL;
        bool may_wait = save->setup->order() < ORDER_HALT && has_earlier_saves(save);

        if (!(may_wait && lacks_room(save)) && write_files(save, &fault))
            return true;
        if (may_wait && (!fault || is_disk_full(fault))) {
            g_atomic_int_set(&save->waits_for_disk, true);
            g_usleep(fault ? RETRY_US : DISK_POLL_US);
            g_atomic_int_set(&save->waits_for_disk, false);
        } else if (--tries == 0) {
            return fail(error, fault->code, "%s", fault->message);
        }
    }
}

static void *write_part(void *data)
{
    Save *save = data;
    bool written = !save->failure && write_when_there_is_room(save, &save->failure);

    if (!save->streams)
        pages_unmap(save->copy.base, save->copy.bytes);
    if (written) {
        if (save->report.part == 0)
            say("step %" G_GINT64_FORMAT ": saved", save->report.step);
        report(save->setup, (EngineReport){ENGINE_SAVED, .saved = save->report});
    }
    g_atomic_int_set(&save->finished, true);
    return NULL;
}

static Shard share_of(const Save *save, const ParamShard *param)
{
    return param_trains(param) ? param_share(param, save->report.part, save->report.parts) : (Shard){0};
}

static size_t share_bytes(const Save *save)
{
    const Parameters *p = save->parameters;
    size_t bytes = 0;

    for (size_t i = 0; i < p->model->weights->len; i++)
        for (Section section = 0; section < N_SECTIONS; section++)
            if (p->params[i].sections[section])
                bytes += section_bytes(section, share_of(save, &p->params[i]).count);
    return bytes;
}

static bool make_room(Save *save, GError **error)
{
    Parameters *p = save->parameters;
    size_t bytes = share_bytes(save);

    if (save->streams && p->snapshot.base && p->snapshot.bytes >= bytes)
        save->copy = (ParamStore){.base = g_steal_pointer(&p->snapshot.base), p->snapshot.bytes};
    else if (save->streams)
        save->copy = (ParamStore){.base = save->streams->allocate_pinned(save->streams, bytes, error), bytes};
    else
        save->copy = (ParamStore){.base = pages_map(bytes, error), bytes};
    /* The other ranks may have had room, and another attempt may. */
    if (!save->copy.base && error)
        (*error)->code = SPIN_ERROR_SYSTEM;
    return save->copy.base != NULL;
}

static void give_room_back(Save *save)
{
    if (save->streams && save->parameters->snapshot.base)
        save->streams->release_pinned(save->streams, save->copy.base);
    else if (save->streams)
        save->parameters->snapshot = save->copy;
}

static void take_share(Save *save)
{
    const Parameters *parameters = save->parameters;
    size_t n_weights = parameters->model->weights->len;
    char *room = save->copy.base;

    save->slices = g_array_new(FALSE, FALSE, sizeof(TensorSlice));
    for (Section section = 0; section < N_SECTIONS; section++)
        for (size_t i = 0; i < n_weights; i++) {
            const ParamShard *param = &parameters->params[i];
            Shard share = share_of(save, param);

            if (share.count == 0 || !param->sections[section])
                continue;

            TensorSlice slice = {section, weight_saved_name(param->weight), section_length(section, share.first),
                                 section_length(section, share.count), param_section_at(param, section, share.first)};
            size_t bytes = section_bytes(section, share.count);

            if (save->streams)
                save->streams->copy(save->streams, STREAM_OUT, room, slice.values, bytes);
            else if (room)
                memcpy(room, slice.values, bytes);
            if (room) {
                slice.values = room;
                room += bytes;
            }
            g_array_append_val(save->slices, slice);
        }
}

/* The copy runs beside the next step's passes, and only its update waits for it. */
static void take_share_from_device(Save *save)
{
    stream_follow(save->streams, STREAM_OUT, STREAM_COMPUTE);
    take_share(save);
    save->copied = save->parameters->snapshot_taken = save->streams->mark(save->streams, STREAM_OUT);
}

void save_hurry(Save *save)
{
    Device *device = save->parameters->optimizer_store->device;

    if (save->thread)
        return;
    if (save->streams) {
        save->streams->await(save->streams, save->copied);
        device->check(device, &save->failure);
    }
    save->thread = g_thread_new("save", write_part, save);
}

static json_t *describe_tensors(const Parameters *parameters)
{
    json_t *tensors = model_describe_weights(parameters->model);

    for (size_t i = 0, listed = 0; i < parameters->model->weights->len; i++) {
        if (parameters->params[i].has_8bit_moments)
            json_object_set_new(json_array_get(tensors, listed), CHECKPOINT_MOMENT_BITS, json_integer(8));
        listed += weight_trains(parameters->params[i].weight);
    }
    return tensors;
}

Save *save_begin(const RankSetup *setup, Parameters *parameters, SaveContents contents, SaveKind kind, GError **error)
{
    const TrainState *state = contents.state;
    bool alone = kind == SAVE_RESCUE;
    g_autofree Save *save = g_new0(Save, 1);
    g_autofree char *name =
        alone ? g_strdup_printf(STAGED_SAVE_PREFIX "%" G_GINT64_FORMAT "-rescued-by-%d", state->step, setup->rank)
              : g_strdup_printf(STAGED_SAVE_PREFIX "%" G_GINT64_FORMAT, state->step);

    *save = (Save){setup,
                   {state->step, .part = alone ? 0 : setup->rank, .parts = alone ? 1 : setup->world_size,
                    .best = contents.is_best},
                   .assets = contents.assets,
                   .parameters = parameters,
                   .streams = parameters->optimizer_store->device->streams};
    g_assert(!alone || !sharding_splits_state(&parameters->sharding));
    if ((kind == SAVE_AND_GO_ON || save->streams) && !make_room(save, error))
        return NULL;
    (save->streams ? take_share_from_device : take_share)(save);
    save->path = g_build_filename(setup->staging, name, NULL);
    save->report.folder = g_steal_pointer(&name);
    save->report.files = json_object();
    if (save->report.part == 0) {
        save->report.tensors = describe_tensors(parameters);
        save->report.state = state_to_json(state);
        save->report.evaluations = json_incref(contents.evaluations);
    }
    save->bytes = share_bytes(save) * save->report.parts;
    if (!save->streams)
        save_hurry(save);
    return g_steal_pointer(&save);
}

bool save_is_finished(Save *save)
{
    if (!save->thread && save->streams->is_reached(save->streams, save->copied))
        save_hurry(save);
    return g_atomic_int_get(&save->finished);
}

bool save_waits_for_disk(Save *save)
{
    return g_atomic_int_get(&save->waits_for_disk);
}

bool save_end(Save *save, GError **error)
{
    save_hurry(save);
    g_thread_join(save->thread);
    give_room_back(save);

    bool ok = !save->failure;
    if (!ok)
        g_propagate_prefixed_error(error, save->failure, "cannot save step %" G_GINT64_FORMAT ": ", save->report.step);
    codec_clear(&saved_report_codec, &save->report);
    g_array_unref(save->slices);
    g_free(save->path);
    g_free(save);
    return ok;
}
