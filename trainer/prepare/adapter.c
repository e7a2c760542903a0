#include "trainer/prepare/adapter.h"

#include "syncset/base/file_set.h"
#include "trainer/model/adapted_tables.h"
#include "trainer/model/adapter.h"
#include "trainer/model/config.h"
#include "trainer/model/origin.h"

void adapter_work_clear(AdapterWork *work)
{
    adapter_folder_clear(&work->start);
    g_free(work->start_weights);
    json_decref(work->config);
    json_decref(work->base_config);
    json_decref(work->base_generation);
    g_clear_pointer(&work->notes, g_ptr_array_unref);
}

static bool open_start(AdapterWork *work, Hub *hub, ModelSpec *model, ModelFolder *base, GError **error)
{
    ModelFolder files;

    if (!folder_or_repo_open(&files, hub, model->adapter, NULL, error))
        return false;
    if (!model_folder_has(&files, ADAPTER_CONFIG))
        return fail(error, SPIN_ERROR_INPUT, "%s is not an adapter's folder: it has no " ADAPTER_CONFIG, files.label);
    if (!adapter_folder_open(&work->start, &files, work->notes, error) ||
        !(work->start_weights = adapter_folder_weights(&work->start, error)))
        return false;
    if (model->from)
        return true;
    if (adapter_base_is_random(&work->start)) {
        model->init = INIT_RANDOM;
        return true;
    }
    if (model->init == INIT_RANDOM)
        return fail(error, SPIN_ERROR_INPUT, "%s was not trained on a random base; leave model.init out", files.label);
    work->names_base = true;
    model->from = work->start.record->from;
    return adapter_folder_find_base(&work->start, hub, base, "model.from says where it is", error);
}

bool adapter_work_open(AdapterWork *work, Hub *hub, ModelSpec *model, ModelFolder *base, GError **error)
{
    work->notes = g_ptr_array_new_with_free_func(g_free);
    if (!model->adapter || open_start(work, hub, model, base, error))
        return true;
    g_prefix_error(error, "model.adapter: ");
    return false;
}

static bool read_base(AdapterWork *work, const ModelFolder *base, int64_t tokens, GError **error)
{
    g_autoptr(json_t) stored = model_folder_config(base, error);
    g_autofree char *path = g_build_filename(base->path, GENERATION_CONFIG, NULL);

    if (!stored || !model_folder_fetch(base, GENERATION_CONFIG, error))
        return false;
    if (model_config_is_multimodal(stored))
        return fail(error, SPIN_ERROR_INPUT,
                    "%s has a vision tower, beside which PEFT would not find the adapter's layers; save its language "
                    "model with `spinctl export MODEL FOLDER --dtype bf16`, and name that folder in model.from",
                    base->label);
    /* Transformers runs a model's own code only if it is told to. */
    json_object_del(stored, "auto_map");
    work->base_config = model_config_resolve(stored, NULL, &(Vocabulary){tokens, UNSET}, NULL);
    work->base_generation = json_read_file(path, NULL);
    return true;
}

static const char *difference_from_base(const json_t *base, const json_t *config, const json_t *overrides)
{
    if (!base)
        return "what Spin cannot compute";
    if (json_object_get(overrides, "vocab_size") &&
        json_get_int(config, "vocab_size") != json_get_int(base, "vocab_size"))
        return "vocab_size";

    /* Transformers, too, unties a stored head that differs from the embeddings. */
    g_autoptr(json_t) compared = json_deep_copy(config);
    if (!json_get_bool(config, "tie_word_embeddings"))
        json_object_del(compared, "tie_word_embeddings");
    return model_config_difference(compared, base);
}

bool adapter_work_check_base(AdapterWork *work, const TrainSpec *spec, const ModelFolder *base, const json_t *config,
                             int64_t tokens, GError **error)
{
    if ((!spec->lora && !work->start.lora) || !base->path || spec->model.init == INIT_RANDOM ||
        !model_folder_has(base, CHECKPOINT_MODEL_CONFIG))
        return true;
    if (!read_base(work, base, tokens, error))
        return false;

    const char *key = spec->args.do_train ? difference_from_base(work->base_config, config, spec->model.config) : NULL;
    return !key ||
           fail(error, SPIN_ERROR_INPUT,
                "%s differs from the config.json of %s in %s, and PEFT would load the adapter on a base built "
                "from that file; make the change in a copy of the base's folder, and name the copy in model.from. "
                "A job that has begun goes on from there",
                json_object_size(spec->model.config) ? "model.config" : "the " ADAPTER_BASE " of model.adapter",
                base->label, key);
}

/* A frozen weight is not saved, so whoever loads the adapter must find the same one in the base. */
static bool check_is_of_base(const AdapterWork *work, const Origin *origin, const Weight *weight, GError **error)
{
    bool is_changed;

    if (!origin_adapter_changes(origin, weight, &is_changed, error))
        return false;
    if (is_changed)
        return fail(error, SPIN_ERROR_INPUT,
                    "%s replaces \"%s\", which would be frozen and not saved again; train it too (lora.bias, "
                    "lora.modules_to_save), or start from the model that `spinctl export --merge` makes",
                    work->start_weights, weight->name);
    return !origin->pretrained || origin_base_holds(origin, weight) ||
           fail(error, SPIN_ERROR_INPUT,
                "the model's files have no \"%s\", which would stay random and not be saved; name its module in "
                "lora.modules_to_save",
                weight->name);
}

/* The adapter's file does not say whose rows it holds, so they must come first. */
static bool check_rows_go_on(const Weight *saved, const Weight *table, GError **error)
{
    const TrainedRows *before = &saved->trained_rows, *now = table ? &table->trained_rows : &(TrainedRows){0};

    return !before->values ||
           (now->values && now->values->rows >= before->values->rows &&
            memcmp(now->ids, before->ids, before->values->rows * sizeof(int32_t)) == 0) ||
           fail(error, SPIN_ERROR_INPUT,
                "lora.trainable_token_indices must begin with the ids that model.adapter has for %s; leave it out to "
                "keep those",
                saved->name);
}

/* Modules that only the spec trains start from the base. */
static bool check_start_is_whole(const AdapterWork *work, const Model *model, const json_t *config, Origin *origin,
                                 GError **error)
{
    g_autoptr(Model) saved = adapted_model_new(config, work->start.lora, QUANTIZATION_NONE, NULL);

    for (size_t i = 0; saved && i < saved->weights->len; i++)
        if (!check_rows_go_on(model_weight(saved, i), model_find_weight(model, model_weight(saved, i)->name), error))
            return false;
    if (!origin_add_adapter(origin, model, work->start_weights, error))
        return false;
    for (size_t i = 0; saved && i < saved->weights->len; i++)
        if (weight_trains(model_find_weight(model, model_weight(saved, i)->name)) &&
            !origin_check_is_in_adapter(origin, model_weight(saved, i), work->start_weights, error))
            return false;
    return true;
}

/* PEFT would look for the head's copy of the table in the result, which has each tensor once. */
static bool check_can_train(const Model *model, const json_t *config, GError **error)
{
    return model->kind->is_classifier || !json_get_bool(config, "tie_word_embeddings") ||
           adapted_tables_are_untied(model) || model_tokens(model)->is_frozen ||
           fail(
               error, SPIN_ERROR_INPUT,
               "lora.ensure_weight_tying: true is not supported for training the whole of %s; set it to false to train "
               "the embeddings and " OUTPUT_HEAD
               " apart, or leave both out of modules_to_save: new tokens train anyway",
               model_tokens(model)->name);
}

bool adapter_work_resolve(AdapterWork *work, const TrainSpec *spec, const json_t *config, Prepared *result,
                          GError **error)
{
    result->quantization = base_quantization(&spec->model, work->start.record);
    if (!spec->lora && !work->start.lora)
        return true;
    if (is_nf4(result->quantization) && spec->model.load_in_4bit == UNSET)
        g_ptr_array_add(work->notes, g_strdup("model.adapter was trained on 4-bit weights, so it gets them again; "
                                              "model.load_in_4bit: false gives it the stored ones"));
    g_ptr_array_extend_and_steal(result->notes, g_steal_pointer(&work->notes));
    result->lora = json_copy(work->start.lora) ?: json_object();
    json_object_update(result->lora, spec->lora);

    g_auto(Origin) origin = {0};
    g_autoptr(Model) base = model_new(config);
    g_autoptr(Model) model = adapter_check_names(base, spec->lora, error)
                                 ? adapted_model_new(config, result->lora, QUANTIZATION_NONE, error)
                                 : NULL;
    return model && adapter_check_choices(model, spec->lora, error) &&
           (!spec->args.do_train || check_can_train(model, config, error)) &&
           (!work->start_weights || check_start_is_whole(work, model, config, &origin, error));
}

static bool check_frozen_weights(const AdapterWork *work, const Model *model, const json_t *config, GStrv base_weights,
                                 GError **error)
{
    g_auto(Origin) origin = {0};

    if (!origin_add_base(&origin, config, (const char *const *)base_weights, error) ||
        (work->start_weights && !origin_add_adapter(&origin, model, work->start_weights, error)))
        return false;
    for (size_t i = 0; i < model->weights->len; i++)
        if (model_weight(model, i)->is_frozen && !check_is_of_base(work, &origin, model_weight(model, i), error))
            return false;
    return true;
}

/* The checksum is the same for all settings that train the same tensors. `described` is the adapter's configuration. */
static char *checksum_of_tensors(const Model *model, const json_t *described)
{
    static const char *const keys[] = {"rank_pattern", "alpha_pattern"};
    g_autoptr(Hasher) hasher = hasher_new();

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);

        if (!weight->is_frozen && !weight_is_trained_rows(weight))
            hasher_add(hasher, weight->name, strlen(weight->name) + 1);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        const json_t *by_layer = json_object_get(described, keys[i]);
        g_autofree char *values = by_layer ? json_to_line(by_layer) : NULL;
        g_autofree char *text = g_strconcat(keys[i], values, NULL);

        if (by_layer)
            hasher_add(hasher, text, strlen(text));
    }

    Blob blob = hasher_result(hasher);
    return g_strdup(blob.checksum.hex);
}

bool adapter_work_settle(AdapterWork *work, const TrainSpec *spec, const json_t *config, GStrv base_weights,
                         Prepared *result, GError **error)
{
    if (!result->lora)
        return true;

    g_autoptr(Model) model = adapted_model_new(config, result->lora, QUANTIZATION_NONE, error);
    if (!model || (spec->args.do_train && !check_frozen_weights(work, model, config, base_weights, error)))
        return false;
    work->config = adapter_describe(model, result->lora);

    LoraSpec lora = lora_spec_decode(result->lora);
    result->adapter = g_new(AdapterSummary, 1);
    *result->adapter =
        (AdapterSummary){.r = lora.r,
                         .tensors = checksum_of_tensors(model, work->config),
                         .lora_alpha = lora.lora_alpha,
                         .lora_dropout = lora.lora_dropout,
                         .use_rslora = lora.use_rslora,
                         .is_gaussian = lora.init_lora_weights == LORA_INIT_GAUSSIAN,
                         .base_seed = UNSET,
                         .trained_tokens = json_incref(json_object_get(work->config, TRAINED_TOKENS_KEY))};
    return true;
}

static json_t *weights_among(json_t *inputs)
{
    json_t *weights = json_object();

    FOR_FILES (file, inputs)
        if (g_str_has_prefix(file.name, INPUT_WEIGHTS "/"))
            json_object_set(weights, file.name + strlen(INPUT_WEIGHTS "/"), file.json);
    return weights;
}

json_t *adapter_work_record_base(AdapterWork *work, const TrainSpec *spec, const ModelFolder *base,
                                 const json_t *config, Prepared *result, GError **error)
{
    g_autoptr(json_t) weights = weights_among(result->inputs);
    g_autofree char *commit = base->repo ? g_path_get_basename(base->path) : NULL;
    bool is_random = json_object_size(weights) == 0;

    if (!adapter_fits_weights(&work->start, weights)) {
        if (work->names_base) {
            fail(error, SPIN_ERROR_INPUT,
                 "model.adapter: the weights in %s are not those that it was trained on; model.from names the right "
                 "ones, or these to use them all the same",
                 base->label);
            return NULL;
        }
        g_ptr_array_add(result->notes, adapter_note_other_weights(&work->start));
    }

    BaseRecord record = {BASE_RECORD_PLAIN_FORMAT, (json_t *)config, (char *)spec->model.from, commit, weights, UNSET};

    if (is_random) {
        result->adapter->base_seed = adapter_base_is_random(&work->start) ? work->start.record->seed : spec->args.seed;
        record = (BaseRecord){BASE_RECORD_PLAIN_FORMAT, (json_t *)config, .seed = result->adapter->base_seed};
    }
    if (is_nf4(result->quantization)) {
        record.format = BASE_RECORD_FORMAT;
        record.quantization = result->quantization;
    }
    json_object_update_new(work->config,
                           json_pack("{ss? ss?}", "base_model_name_or_path", record.from, "revision", record.revision));
    return base_record_encode(&record);
}
