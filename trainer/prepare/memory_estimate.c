#include "trainer/prepare/memory_estimate.h"

#include "trainer/loop/batcher.h"
#include "trainer/loop/estimate.h"
#include "trainer/model/adapter.h"

#define LAST_ZERO_STAGE 3

typedef struct {
    Extent longest;
    Model *model;
    TrainArgs args;
    int ranks;
    bool on_gpu;
    int64_t global_batch_size;
    bool batch_divides_evenly; /* else no micro batch and accumulation multiply to it */
    int64_t least_bytes;       /* of the memory that it computes in */
    json_t *lighter;
} Search;

static MemoryEstimate estimate(const Search *search)
{
    return rank_memory_estimate(search->model, &search->args, search->longest, search->global_batch_size, search->ranks,
                                search->on_gpu);
}

static json_t *with_memory(json_t *object, MemoryEstimate memory)
{
    json_object_set_new(object, "memory_per_rank_bytes", json_integer(memory.host_bytes));
    if (memory.gpu_bytes > 0)
        json_object_set_new(object, "gpu_memory_per_rank_bytes", json_integer(memory.gpu_bytes));
    return object;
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

    json_t *name = earlier ? json_sprintf("%s + %s", earlier, change) : json_string(change);
    json_array_append_new(search->lighter, with_memory(json_pack("{s:o}", "change", name), memory));
    search->least_bytes = bytes;
    return json_string_value(name);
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
    if (!search->batch_divides_evenly)
        return;
    for (int64_t factor = 2; args->per_device_train_batch_size > 1;) {
        if (args->per_device_train_batch_size % factor) {
            factor++;
            continue;
        }
        args->per_device_train_batch_size /= factor;
        args->gradient_accumulation_steps *= factor;
        offer(search, kept, "a batch of %" G_GINT64_FORMAT " accumulated %" G_GINT64_FORMAT " times",
              args->per_device_train_batch_size, args->gradient_accumulation_steps);
    }
}

/* From the largest down, since a second rank adds NCCL's share. Among large sizes it takes steps of an eighth. */
static json_t *list_gang_sizes(Search search, int most_ranks)
{
    json_t *sizes = json_array();
    int fewest_ranks = search.ranks;
    int64_t most_bytes = 0;

    for (search.ranks = most_ranks;; search.ranks = MAX(search.ranks - MAX(search.ranks / 8, 1), fewest_ranks)) {
        int64_t bytes = estimate(&search).gpu_bytes;

        if (bytes <= most_bytes)
            json_array_remove(sizes, 0);
        most_bytes = MAX(bytes, most_bytes);
        json_array_insert_new(
            sizes, 0,
            json_pack("{s:i, s:I}", "ranks", search.ranks, "gpu_memory_per_rank_bytes", (json_int_t)most_bytes));
        if (search.ranks == fewest_ranks)
            return sizes;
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

/* With an adapter's, as PEFT counts them. */
static int64_t count_parameters(const Model *model)
{
    int64_t parameters = 0;

    for (size_t i = 0; i < model->weights->len; i++)
        parameters += weight_elements(model_weight(model, i));
    return parameters;
}

json_t *estimate_memory(const SyncSet *spec, const Prepared *prepared)
{
    g_autoptr(Model) model = adapted_model_new(prepared->config, prepared->lora, spec->train->model.load_in_8bit, NULL);
    int64_t parameters = count_parameters(model);
    Search search = {batch_longest(spec->train, prepared->longest_row),
                     model,
                     args_in_steps(spec, prepared->rows),
                     (int)spec->ranks.min,
                     spec->resources.gpus > 0,
                     train_global_batch_size(&spec->train->args, spec->ranks.max),
                     .lighter = json_array()};
    MemoryEstimate memory = estimate(&search);
    json_t *gang_sizes = search.on_gpu ? list_gang_sizes(search, (int)spec->ranks.max) : NULL;

    search.least_bytes = memory.gpu_bytes ?: memory.host_bytes;
    search.batch_divides_evenly =
        search.global_batch_size % (search.args.gradient_accumulation_steps * spec->ranks.max) == 0;
    if (search.args.do_train)
        find_lighter(&search);

    json_t *forecast =
        json_pack("{s:O, s:O, s:O?, s:O*, s:O*, s:I, s:I, s:I, s:o}", "inputs", prepared->inputs, "config",
                  prepared->config, "data", prepared->data, "hub", prepared->hub, "adapter", prepared->adapter, "rows",
                  (json_int_t)prepared->rows, "parameters", (json_int_t)parameters, "trainable_parameters",
                  (json_int_t)model_trained_parameters(model), "lighter", search.lighter);
    json_object_set_new(forecast, "gang_sizes", gang_sizes);
    json_object_set(forecast, "validation_rows", prepared->validation_rows);
    json_object_set_new(forecast, "stored_labels", json_integer(prepared->stored_labels));
    return with_memory(forecast, memory);
}
