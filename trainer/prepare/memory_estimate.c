#include "trainer/prepare/memory_estimate.h"

#include "syncset/base/file_set.h"
#include "syncset/spec/lora_spec.h"
#include "trainer/loop/estimate.h"
#include "trainer/loop/samples.h"
#include "trainer/model/adapter.h"
#include "trainer/parallel/moments.h"
#include "trainer/prepare/batch_search.h"
#include "trainer/prepare/outliers.h"

#define LAST_ZERO_STAGE 3

typedef struct {
    const Objective *objective;
    RowRoom room;
    Model *model;
    TrainArgs args;
    int ranks;
    bool on_gpu;
    int64_t global_batch_size;
    bool batch_divides_evenly; /* else no micro batch and accumulation multiply to it */
    int64_t least_bytes;       /* of the memory that it computes in */
    GPtrArray *lighter;
    int64_t sample_bytes, threads;
} Search;

static MemoryEstimate estimate(const Search *search)
{
    MemoryEstimate memory = estimate_rank_memory(search->objective, search->model, &search->args, search->room,
                                                 search->global_batch_size, search->ranks, search->on_gpu);

    *(search->on_gpu ? &memory.gpu_bytes : &memory.host_bytes) += search->sample_bytes;
    memory.host_bytes += search->threads * memory.thread_bytes;
    return memory;
}

/* Which node a job gets is not known yet, so this machine's cores stand in for all of a node's. */
static int64_t count_threads(const SyncSet *spec)
{
    int64_t millicpus = spec->resources.millicpus;

    return millicpus == ALL_CPUS || millicpus == UNSET ? g_get_num_processors() : MAX(millicpus / 1000, 1);
}

/* Lists the change just made to the arguments, on top of `earlier` (or NULL), if it saves memory. Returns its name. */
G_GNUC_PRINTF(3, 4) static const char *offer(Search *search, const char *earlier, const char *format, ...)
{
    MemoryEstimate memory = estimate(search);
    int64_t bytes = memory.gpu_bytes ?: memory.host_bytes;
    va_list arguments;

    if (bytes >= search->least_bytes)
        return NULL;
    va_start(arguments, format);
    g_autofree char *change = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    LighterSettings *lighter = g_new(LighterSettings, 1);
    *lighter = (LighterSettings){earlier ? g_strconcat(earlier, " + ", change, NULL) : g_strdup(change),
                                 {memory.host_bytes, memory.gpu_bytes}};
    g_ptr_array_add(search->lighter, lighter);
    search->least_bytes = bytes;
    return lighter->change;
}

/* Leaves the lightest in the arguments. Returns its name, or `earlier` if none saves memory. */
static const char *offer_smaller_batches(Search *search, const char *earlier)
{
    TrainArgs *args = &search->args, lightest = *args;
    const char *kept = earlier;

    for (int64_t factor = 2; args->per_device_train_batch_size > 1;) {
        if (args->per_device_train_batch_size % factor) {
            factor++;
            continue;
        }
        args->per_device_train_batch_size /= factor;
        args->gradient_accumulation_steps *= factor;

        const char *name =
            offer(search, earlier, "a batch of %" G_GINT64_FORMAT " accumulated %" G_GINT64_FORMAT " times",
                  args->per_device_train_batch_size, args->gradient_accumulation_steps);
        kept = name ?: kept;
        lightest = name ? *args : lightest;
    }
    *args = lightest;
    return kept;
}

/* Each keeps the best of the changes before it, and none changes the global batch. */
static void find_lighter(Search *search)
{
    TrainArgs *args = &search->args;
    const char *kept = NULL;

    for (int best = args->zero_stage, stage = best + 1; stage <= LAST_ZERO_STAGE; stage++) {
        args->zero_stage = stage;

        const char *name = offer(search, NULL, "ZeRO stage %d", stage);
        kept = name ?: kept;
        args->zero_stage = best = name ? stage : best;
    }
    if (search->on_gpu && !args->offload_optimizer) {
        TrainArgs before = *args;

        args->offload_optimizer = true;
        args->zero_stage = MAX(args->zero_stage, 2);

        const char *name = offer(search, NULL, "ZeRO stage %d with offload_optimizer", args->zero_stage);
        kept = name ?: kept;
        *args = name ? *args : before;
    }
    if (!args->gradient_checkpointing) {
        args->gradient_checkpointing = true;

        const char *name = offer(search, kept, "gradient checkpointing");
        kept = name ?: kept;
        args->gradient_checkpointing = name;
    }
    if (search->batch_divides_evenly)
        kept = offer_smaller_batches(search, kept);
    /* Only this one changes the experiment, so it must save a twentieth. A DeepSpeed config's optimizer rules it out.
     */
    if (args->optim == OPTIM_ADAMW_TORCH && !args->decays_every_parameter) {
        args->optim = OPTIM_ADAMW_8BIT;
        search->least_bytes -= search->least_bytes / 20;
        offer(search, kept, "optim: adamw_8bit");
    }
}

/* Goes from the largest gang down, since a second rank adds NCCL's memory. Large sizes are an eighth apart. */
static void list_gang_sizes(Search search, int most_ranks, GPtrArray *sizes)
{
    int fewest_ranks = search.ranks;
    int64_t most_bytes = 0;

    for (search.ranks = most_ranks;; search.ranks = MAX(search.ranks - MAX(search.ranks / 8, 1), fewest_ranks)) {
        int64_t bytes = estimate(&search).gpu_bytes;

        if (bytes <= most_bytes)
            g_free(g_ptr_array_remove_index(sizes, 0));
        most_bytes = MAX(bytes, most_bytes);
        g_ptr_array_insert(sizes, 0, g_memdup2(&(GangSize){search.ranks, most_bytes}, sizeof(GangSize)));
        if (search.ranks == fewest_ranks)
            return;
    }
}

/* The estimate counts a copy for saving only if a save precedes the end. */
static TrainArgs args_in_steps(const SyncSet *spec, int64_t rows)
{
    TrainArgs args = spec->train->args;
    int64_t batch = train_global_batch_size(&args, spec->ranks.max);
    int64_t interval = train_save_interval(&args, train_steps_per_epoch(&args, rows, batch));

    args.max_steps = train_max_steps(&args, rows, batch);
    if (interval >= args.max_steps)
        args.save_strategy = EVERY_NO;
    return args;
}

/* The adapter's parameters are included, as in PEFT's count. */
static int64_t count_parameters(const Model *model)
{
    int64_t parameters = 0;

    for (size_t i = 0; i < model->weights->len; i++)
        parameters += weight_elements(model_weight(model, i));
    return parameters;
}

static RankMemory estimate_with_room(RowRoom room, const void *context)
{
    Search search = *(const Search *)context;

    search.room = room;

    MemoryEstimate memory = estimate(&search);

    return (RankMemory){memory.host_bytes, memory.gpu_bytes};
}

static bool count_samples(Search *search, const Prepared *prepared, const char *blob_folder, GError **error)
{
    const char *checksum = file_set_get(prepared->inputs, INPUT_SAMPLES).checksum;

    if (!checksum)
        return true;

    g_autofree char *path = g_build_filename(blob_folder, checksum, NULL);
    g_autoptr(json_t) json = json_read_file(path, error);
    g_autoptr(SamplePrompts) prompts = json ? sample_prompts_decode(json, error) : NULL;

    search->sample_bytes = prompts ? samples_cache_bytes(prompts, search->model, &search->args) : 0;
    return prompts != NULL;
}

static void take_fit(Search *search, const BatchFit *fit)
{
    TrainArgs *args = &search->args;

    search->global_batch_size = fit->global_batch_size;
    args->per_device_train_batch_size = fit->micro_batch_size;
    args->gradient_accumulation_steps = fit->accumulation;
    args->gradient_checkpointing = fit->gradient_checkpointing;
    if (!args->do_train)
        args->per_device_eval_batch_size = fit->micro_batch_size;
}

static RankMemory estimate_with_fit(const BatchFit *fit, int64_t ranks, const void *context)
{
    Search search = *(const Search *)context;

    search.ranks = (int)ranks;
    take_fit(&search, fit);
    return estimate_with_room(search.room, &search);
}

static bool fits_as_adapter(Search search, const Prepared *prepared, Quantization quantization, RankMemory limit)
{
    g_autoptr(json_t) lora = json_incref(prepared->lora) ?: json_pack("{s:s}", "target_modules", LORA_ALL_LINEAR);
    g_autoptr(Model) model = search.model = adapted_model_new(prepared->config, lora, quantization, NULL);

    return model && memory_fits(estimate_with_room(search.room, &search), limit);
}

/* The search has the lightest settings that `auto` can choose. */
static bool refuse_fit(const SyncSet *spec, const Prepared *prepared, const Search *search, const Plan *plan,
                       GError **error)
{
    g_autoptr(GString) text = g_string_new("no batch size fits: even with 1 row at once");
    RankMemory limit = plan->fit->limit;
    bool may_adapt = prepared->lora || spec->train->model.init == INIT_PRETRAINED;
    const char *lighter = NULL, *adapter = NULL;

    FOR_EACH (LighterSettings, option, plan->lighter)
        lighter = lighter ?: memory_fits(option->memory, limit) ? option->change : NULL;
    if (may_adapt && !prepared->lora && search->args.do_train &&
        fits_as_adapter(*search, prepared, QUANTIZATION_NONE, limit))
        adapter = "train.lora";
    else if (may_adapt && fits_as_adapter(*search, prepared, QUANTIZATION_NF4_DOUBLE, limit))
        adapter = prepared->lora || !search->args.do_train ? "load_in_4bit" : "train.lora + load_in_4bit";

    g_string_append(text, search->args.gradient_checkpointing ? " and gradient checkpointing, " : ", ");
    add_shortfall(text, spec, plan->memory, limit);
    if (lighter || adapter)
        g_string_append_printf(text, ". It would fit with %s%s%s", lighter ?: "",
                               lighter && adapter ? ", or with " : "", adapter ?: "");
    else
        g_string_append(text,
                        ". It needs more memory, more ranks under ZeRO, a lower data.max_length or a smaller model");
    return fail(error, SPIN_ERROR_INPUT, "%s", text->str);
}

Plan *plan_training(const SyncSet *spec, const Prepared *prepared, const char *blob_folder, Placement placement,
                    GError **error)
{
    RankRange ranks = placement.ranks ? (RankRange){placement.ranks, placement.ranks} : spec->ranks;
    const char *checksum = file_set_get(prepared->inputs, INPUT_TRAIN).checksum;
    g_autofree char *path = checksum ? g_build_filename(blob_folder, checksum, NULL) : NULL;
    g_autoptr(RowFile) rows = path ? row_file_open(path, error) : NULL;

    if (path && !rows)
        return NULL;

    g_autoptr(Model) model = adapted_model_new(prepared->config, prepared->lora, prepared->quantization, NULL);
    g_autoptr(Plan) plan = plan_new(json_incref(prepared->inputs));
    Search search = {objective_of(spec->train),
                     batch_row_room(spec->train, rows, prepared->longest_row),
                     model,
                     args_in_steps(spec, prepared->rows),
                     (int)ranks.min,
                     spec->resources.gpus > 0,
                     train_global_batch_size(&spec->train->args, spec->ranks.max),
                     .lighter = plan->lighter,
                     .threads = count_threads(spec)};

    if (!count_samples(&search, prepared, blob_folder, error))
        return NULL;

    bool fits = false;

    if (train_fits_itself(&search.args)) {
        BatchSearch batches = {spec,
                               ranks,
                               placement,
                               search.room.usual.rows,
                               count_parameters(model),
                               model_trained_parameters(model),
                               prepared->quantization,
                               estimate_with_fit,
                               &search};

        if (!(plan->fit = search_batch(&batches, &fits, error)))
            return NULL;
        take_fit(&search, plan->fit);
    }

    MemoryEstimate memory = estimate(&search);
    Search as_given = search;

    /* Under ZeRO, an elastic job may wait for a gang that is large enough for its GPUs. */
    as_given.ranks = search.on_gpu ? (int)ranks.max : search.ranks;
    if (search.on_gpu && !placement.ranks)
        list_gang_sizes(search, (int)spec->ranks.max, plan->gang_sizes);
    search.least_bytes = memory.gpu_bytes ?: memory.host_bytes;
    search.batch_divides_evenly = search.global_batch_size % (search.args.gradient_accumulation_steps * ranks.max) == 0;
    if (search.args.do_train)
        find_lighter(&search);
    plan->memory = (RankMemory){memory.host_bytes, memory.gpu_bytes};

    OutlierCheck outliers = {spec, prepared, rows, plan->lighter, placement.node_limit, estimate_with_room, &as_given};

    if (!fits &&
        (!check_outliers(&outliers, error) || (plan->fit && !refuse_fit(spec, prepared, &as_given, plan, error))))
        return NULL;

    plan->config = json_incref(prepared->config);
    plan->hub = json_incref(prepared->hub);
    plan->data = codec_copy(&data_summary_codec, prepared->data);
    plan->adapter = codec_copy(&adapter_summary_codec, prepared->adapter);
    plan->rows = prepared->rows;
    plan->validation_rows = json_incref(prepared->validation_rows);
    plan->upgrade_steps = g_strdupv(prepared->upgrade_steps);
    plan->stored_labels = prepared->stored_labels;
    plan->parameters = count_parameters(model);
    plan->trainable_parameters = model_trained_parameters(model);
    plan->state_bytes = model_state_bytes(model, spec->train->args.optim);
    return g_steal_pointer(&plan);
}
