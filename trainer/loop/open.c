/* Sets a rank up from its inputs. */
#include <fcntl.h>

#include "syncset/base/files.h"
#include "syncset/base/units.h"
#include "syncset/protocol/input_names.h"
#include "syncset/spec/schedule.h"
#include "trainer/comm/nccl_environment.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/device/loader/cuda_loader.h"
#include "trainer/device/self_test.h"
#include "trainer/loop/label_scores.h"
#include "trainer/loop/reference.h"
#include "trainer/loop/samples.h"
#include "trainer/model/adapter.h"
#include "trainer/model/base_record.h"

#define ROWS_SUFFIX ".rows"
#define PROFILE_VARIABLE "SPIN_PROFILE_STEP"

/* The paths, sorted and NULL-terminated, of the files with a suffix in a folder of the inputs, which may be missing. */
static char **list_inputs(const RankSetup *setup, const char *name, const char *suffix, GError **error)
{
    g_autofree char *folder = g_build_filename(setup->inputs, name, NULL);

    if (!g_file_test(folder, G_FILE_TEST_EXISTS))
        return g_new0(char *, 1);

    g_autoptr(GDir) listing = g_dir_open(folder, 0, error);
    if (!listing)
        return NULL;

    GPtrArray *paths = g_ptr_array_new();
    for (const char *file; (file = g_dir_read_name(listing));)
        if (g_str_has_suffix(file, suffix))
            g_ptr_array_add(paths, g_build_filename(folder, file, NULL));
    sort_paths(paths);
    g_ptr_array_add(paths, NULL);
    return (char **)g_ptr_array_free(paths, FALSE);
}

static void validation_set_clear(void *data)
{
    ValidationSet *set = data;

    g_free(set->name);
    row_file_close(set->rows);
}

static bool open_validation_sets(Trainer *rank, GError **error)
{
    g_auto(GStrv) paths = list_inputs(rank->setup, INPUT_VALIDATION, ROWS_SUFFIX, error);

    rank->validation_sets = g_array_new(FALSE, FALSE, sizeof(ValidationSet));
    g_array_set_clear_func(rank->validation_sets, validation_set_clear);
    for (char **path = paths; path && *path; path++) {
        Blob blob;
        ValidationSet set = {.rows = blob_of_file(*path, &blob, error) ? row_file_open(*path, error) : NULL};

        if (!set.rows)
            return false;
        set.checksum = blob.checksum;
        set.name = g_path_get_basename(*path);
        set.name[strlen(set.name) - strlen(ROWS_SUFFIX)] = '\0';
        g_array_append_val(rank->validation_sets, set);
    }
    return paths != NULL;
}

static void asset_free(void *data)
{
    g_autofree Asset *asset = data;

    g_free(asset->name);
    fd_close(&asset->fd);
}

static bool open_assets(Trainer *rank, GError **error)
{
    g_auto(GStrv) paths = list_inputs(rank->setup, INPUT_ASSETS, "", error);

    rank->assets = g_ptr_array_new_with_free_func(asset_free);
    for (char **path = paths; path && *path; path++) {
        int fd = open(*path, O_RDONLY | O_CLOEXEC);

        if (fd < 0)
            return fail_errno(error, "cannot read %s", *path);
        g_ptr_array_add(rank->assets, NEW(Asset, g_path_get_basename(*path), fd));
    }
    return paths != NULL;
}

static bool open_training_rows(Trainer *rank, GError **error)
{
    const RankSetup *setup = rank->setup;
    g_autofree char *path = g_build_filename(setup->inputs, INPUT_TRAIN, NULL);

    rank->train_rows = row_file_open(path, error);
    if (!rank->train_rows)
        return false;

    int64_t rows = row_file_count(rank->train_rows);
    if (train_steps_per_epoch(rank->args, rows, setup->global_batch_size) == 0)
        return fail(error, SPIN_ERROR_INPUT,
                    "%" G_GINT64_FORMAT " rows do not fill one batch of %" G_GINT64_FORMAT
                    "; use a smaller batch, or turn dataloader_drop_last off",
                    rows, setup->global_batch_size);
    rank->max_steps = train_max_steps(rank->args, rows, setup->global_batch_size);
    rank->sampler = sampler_new(setup->spec, rows, setup->global_batch_size);
    return true;
}

static int longest_row(const Trainer *rank)
{
    int longest = rank->train_rows ? row_file_longest(rank->train_rows) : 1;

    for (size_t i = 0; i < rank->validation_sets->len; i++)
        longest = MAX(longest, row_file_longest(g_array_index(rank->validation_sets, ValidationSet, i).rows));
    return longest;
}

static bool must_halt(const void *setup)
{
    return ((const RankSetup *)setup)->order() >= ORDER_HALT;
}

static Collectives *join_gang(const Trainer *rank, GError **error)
{
    const RankSetup *setup = rank->setup;
    ProcessGroup gang = {
        setup->rank, setup->world_size, setup->master_address, setup->master_port, setup->gang_key, must_halt, setup};

    if (setup->world_size == 1)
        return collectives_none();
    if (setup->open_device != cuda_device_open)
        return collectives_host(&gang, zero_scheduler_depth(rank->zero));

    Communicator *communicator = cuda_communicator_open(rank->device, error);
    return communicator
               ? collectives_nccl(&gang, rank->device, communicator, zero_scheduler_inbox_elements(rank->zero), error)
               : NULL;
}

static bool open_device(Trainer *rank, GError **error)
{
    const RankSetup *setup = rank->setup;
    const char *profiled_step = g_getenv(PROFILE_VARIABLE);

    if (setup->open_device == cuda_device_open && setup->world_size > 1)
        nccl_prepare_environment();

    Device *device = rank->device = (setup->open_device ?: cpu_device_open)(setup->threads, error);
    if (!device)
        return false;
    if (rank->args->bf16 && device->lacks_bf16)
        return fail(error, SPIN_ERROR_INPUT,
                    "this GPU (%s) has no bf16; use fp16, or choose another with node_selector", device->name);
    if (profiled_step && (!device->profile || !parse_count(profiled_step, INT64_MAX, &rank->profiled_step)))
        return fail(error, SPIN_ERROR_INPUT, PROFILE_VARIABLE " takes the number of a step, and needs a GPU");
    if (device->identity && setup->verdicts && !self_test_once(device, setup->verdicts, error))
        return false;
    device->allows_tf32 = rank->args->tf32;
    if (device->name)
        say("rank %d trains on %s", setup->rank, device->name);
    return true;
}

static bool allocate_and_join(Trainer *rank, const json_t *config, GError **error)
{
    const RankSetup *setup = rank->setup;
    RowRoom room = batch_room_for_model(batch_row_room(setup->spec, rank->train_rows, longest_row(rank)), rank->model);
    BatchExtent capacity = batch_capacity(rank->args, room);
    Device *device = rank->device;

    rank->tape = model_measure(rank->model, rank->objective->loss, rank->args, capacity, !device_is_host(device));
    rank->parameters = parameters_new(
        rank->model, rank->tape, sharding_choose(rank->args, setup->rank, setup->world_size, device_is_host(device)));
    if (!batch_is_accumulated(rank->args, room, setup->global_batch_size, setup->world_size))
        tape_alias_buffers(rank->tape, rank->parameters->idle_ranges);
    rank->zero = zero_scheduler_new(rank->parameters);
    rank->collectives = join_gang(rank, error);
    if (!rank->collectives)
        return false;
    bool pads = device->plans_shapes[rank->tape->compute_type];
    rank->batcher = batcher_new(device, rank->objective, config, capacity, room.longest, pads, error);
    rank->score = rank->batcher ? device->allocate(device, sizeof(Score), error) : NULL;
    if (!rank->score || !parameters_attach(rank->parameters, device, error))
        return false;
    rank->tape->alias_base = rank->parameters->on_device.base;
    return zero_scheduler_attach(rank->zero, device, rank->collectives, error) &&
           tape_attach(rank->tape, device, error);
}

static bool load_weights(Trainer *rank, const Origin *origin, GError **error)
{
    for (size_t i = 0; i < rank->model->weights->len; i++)
        if (!parameters_load_weight(rank->parameters, i, origin, error) || !rank_advance(rank, error))
            return false;
    return true;
}

/* NULL if the inputs have no such file. */
static char *find_input(const RankSetup *setup, const char *name)
{
    g_autofree char *path = g_build_filename(setup->inputs, name, NULL);

    return file_size(path) >= 0 ? g_steal_pointer(&path) : NULL;
}

static BaseRecord *read_base_record(const RankSetup *setup, GError **error)
{
    g_autofree char *path = find_input(setup, INPUT_ASSETS "/" ADAPTER_BASE);

    return path ? base_record_read(path, error) : codec_new(&base_record_codec);
}

static bool open_model(Trainer *rank, const json_t *config, const BaseRecord *record, GError **error)
{
    g_autofree char *path = find_input(rank->setup, INPUT_ASSETS "/" ADAPTER_CONFIG);
    g_autoptr(json_t) lora = path ? lora_config_read(path, error) : NULL;

    if (!path || lora)
        rank->model = adapted_model_new(config, lora, base_quantization(&rank->setup->spec->model, record), error);
    return rank->model != NULL;
}

/* Frozen weights come from here at every attempt. A random base may have the seed of an earlier run. */
static bool open_base(const Trainer *rank, const json_t *config, const BaseRecord *record, Origin *origin,
                      GError **error)
{
    g_auto(GStrv) paths = list_inputs(rank->setup, INPUT_WEIGHTS, ".safetensors", error);

    origin->adapter_seed = rank->args->seed;
    origin->base_seed = record->seed != UNSET ? record->seed : rank->args->seed;
    return paths && origin_add_base(origin, config, (const char *const *)paths, error);
}

static bool add_starting_adapter(const Trainer *rank, Origin *origin, GError **error)
{
    g_autofree char *adapter = find_input(rank->setup, INPUT_ADAPTER);

    return !adapter || origin_add_adapter(origin, rank->model, adapter, error);
}

/* Loads the starting weights, unless there is a checkpoint and it has all that the rest of the run needs of them. */
static bool prepare_reference(Trainer *rank, const json_t *config, const Origin *start, const Checkpoint *checkpoint,
                              GError **error)
{
    if (!reference_open(rank, checkpoint, error))
        return false;
    return (reference_is_complete(rank) && checkpoint) ||
           (load_weights(rank, start, error) && reference_complete(rank, config, start, error));
}

static bool start_afresh(Trainer *rank, const json_t *config, Origin *origin, GError **error)
{
    if (!add_starting_adapter(rank, origin, error))
        return false;
    rank->state = (TrainState){.warmup_steps = schedule_warmup_steps(rank->args, rank->max_steps),
                               .warmup_ratio = rank->args->warmup_ratio,
                               .evaluation_due = rank->args->eval_on_start};
    return rank->setup->spec->task == TASK_DPO ? prepare_reference(rank, config, origin, NULL, error)
                                               : load_weights(rank, origin, error);
}

static bool resume(Trainer *rank, const json_t *config, Origin *origin, GError **error)
{
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(rank->setup->resume, error);
    const TrainArgs *args = rank->args;
    TrainState *state = &rank->state;

    if (!checkpoint || !state_from_json(state, checkpoint->state, error))
        return false;
    for (guint i = 0; i < rank->validation_sets->len; i++)
        best_resume(&rank->best, checkpoint->evaluations,
                    g_array_index(rank->validation_sets, ValidationSet, i).checksum.hex);
    rank->start_step = rank->progress.report.step = state->step;
    state->warmup_steps =
        schedule_resumed_warmup_steps(args, rank->max_steps, state->warmup_steps, state->warmup_ratio);
    state->warmup_ratio = args->warmup_ratio;
    if (rank->setup->spec->task == TASK_DPO &&
        !(add_starting_adapter(rank, origin, error) && prepare_reference(rank, config, origin, checkpoint, error)))
        return false;
    g_clear_pointer(&origin->adapter, safetensors_close);
    return origin_add_checkpoint(origin, rank->model, checkpoint, error) && load_weights(rank, origin, error);
}

bool rank_open(Trainer *rank, const RankSetup *setup, GError **error)
{
    g_autofree char *config_path = g_build_filename(setup->inputs, INPUT_CONFIG, NULL);
    g_autoptr(json_t) config = json_read_file(config_path, error);
    g_autoptr(BaseRecord) record = config ? read_base_record(setup, error) : NULL;
    g_auto(Origin) origin = {0};

    rank->setup = setup;
    rank->progress.report.loss = NAN;
    rank->args = &setup->spec->args;
    rank->best = (Best){rank->args, json_array()};
    rank->objective = objective_of(setup->spec);
    if (!record || !open_model(rank, config, record, error) || !open_base(rank, config, record, &origin, error))
        return false;
    if ((rank->args->do_train && !open_training_rows(rank, error)) || !open_validation_sets(rank, error) ||
        !open_assets(rank, error) || !open_device(rank, error) || !allocate_and_join(rank, config, error))
        return false;
    if (setup->spec->samples.prompts && setup->rank == 0 &&
        !(rank->samples = samples_open(setup->inputs, config, error)))
        return false;
    rank->label_scores = label_scores_new(rank, config);
    if (!setup->resume)
        return start_afresh(rank, config, &origin, error);
    if (resume(rank, config, &origin, error))
        return true;
    g_prefix_error(error, "cannot resume from %s: ", setup->resume);
    return false;
}

void rank_close(Trainer *rank)
{
    rank->collectives->close(rank->collectives);
    rank->device->release(rank->device, rank->score, sizeof(Score));
    if (rank->reference)
        reference_close(rank);
    batcher_free(rank->batcher);
    zero_scheduler_free(rank->zero);
    parameters_free(rank->parameters);
    tape_free(rank->tape);
    model_free(rank->model);
    device_close(rank->device);
    g_array_unref(rank->validation_sets);
    g_ptr_array_unref(rank->assets);
    g_clear_pointer(&rank->label_scores, label_scores_free);
    g_clear_pointer(&rank->samples, samples_free);
    best_clear(&rank->best);
    g_clear_pointer(&rank->sampler, sampler_free);
    g_clear_pointer(&rank->train_rows, row_file_close);
}
