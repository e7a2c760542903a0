#include "trainer/prepare/adapter.h"

#include "syncset/base/file_set.h"
#include "syncset/base/python_json.h"
#include "trainer/model/adapter.h"
#include "trainer/model/origin.h"

void adapter_work_clear(AdapterWork *work)
{
    adapter_folder_clear(&work->start);
    g_free(work->start_weights);
    json_decref(work->config);
}

static bool open_start(AdapterWork *work, Hub *hub, ModelSpec *model, ModelFolder *base, GError **error)
{
    ModelFolder files;

    if (!folder_or_repo_open(&files, hub, model->adapter, NULL, error))
        return false;
    if (!model_folder_has(&files, ADAPTER_CONFIG))
        return fail(error, SPIN_ERROR_INPUT, "%s is not an adapter's folder: it has no " ADAPTER_CONFIG, files.label);
    if (!adapter_folder_open(&work->start, &files, error) ||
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
    if (!model->adapter || open_start(work, hub, model, base, error))
        return true;
    g_prefix_error(error, "model.adapter: ");
    return false;
}

/* Only the oldest models leave their class unsaid. */
void adapter_name_tokenizer_class(TokenizerBundle *tokenizer, const char *model_type)
{
    bool is_bert = g_strcmp0(model_type, "bert") == 0;

    if (!is_bert)
        tokenizer_bundle_name_class(tokenizer);

    GBytes *stored = g_hash_table_lookup(tokenizer->files, TOKENIZER_CONFIG_FILE);
    g_autoptr(json_t) config = python_json_of_bytes(stored, NULL);
    if (!json_is_object(config) || json_get_string(config, "tokenizer_class"))
        return;
    json_object_set_new(config, "tokenizer_class", json_string(is_bert ? "BertTokenizer" : "GPT2Tokenizer"));

    char *text = json_dumps(config, JSON_INDENT(2));
    g_hash_table_insert(tokenizer->files, TOKENIZER_CONFIG_FILE, g_bytes_new_take(text, strlen(text)));
}

/* A frozen weight is not saved, so whoever loads the adapter must find the same one in the base. */
static bool check_is_of_base(const AdapterWork *work, const Origin *origin, const Weight *weight, GError **error)
{
    if (origin->adapter && safetensors_find(origin->adapter, weight->adapter_key))
        return fail(error, SPIN_ERROR_INPUT,
                    "%s replaces \"%s\", which would be frozen and not saved again; train it too (lora.bias, "
                    "lora.modules_to_save), or start from the model that `spinctl export --merge` makes",
                    work->start_weights, weight->name);
    return !origin->pretrained || pretrained_has(origin->pretrained, weight) ||
           fail(error, SPIN_ERROR_INPUT,
                "the model's files have no \"%s\", which would stay random and not be saved; name its module in "
                "lora.modules_to_save",
                weight->name);
}

/* Modules that only the spec trains start from the base. */
static bool check_start_is_whole(const AdapterWork *work, const Model *model, const json_t *config,
                                 const Origin *origin, GError **error)
{
    g_autoptr(Model) saved = adapted_model_new(config, work->start.lora, false, NULL);

    for (size_t i = 0; saved && i < model->weights->len && !model_weight(model, i)->is_low_rank; i++)
        if (!model_weight(model, i)->is_frozen &&
            !origin_check_is_in_adapter(origin, model_weight(saved, i), work->start_weights, error))
            return false;
    return true;
}

static bool check_files(const AdapterWork *work, const Model *model, const json_t *config, GStrv base_weights,
                        bool trains, GError **error)
{
    g_auto(Origin) origin = {0};

    if (!origin_add_base(&origin, config, (const char *const *)base_weights, error) ||
        (work->start_weights && (!origin_add_adapter(&origin, model, work->start_weights, error) ||
                                 !check_start_is_whole(work, model, config, &origin, error))))
        return false;
    for (size_t i = 0; trains && i < model->weights->len; i++)
        if (model_weight(model, i)->is_frozen && !check_is_of_base(work, &origin, model_weight(model, i), error))
            return false;
    return true;
}

/* The checksum is the same for all settings that train the same tensors. */
static char *checksum_of_tensors(const Model *model)
{
    g_autoptr(Hasher) hasher = hasher_new();

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);

        if (!weight->is_frozen)
            hasher_add(hasher, weight->name, strlen(weight->name) + 1);
    }

    Blob blob = hasher_result(hasher);
    return g_strdup(blob.checksum.hex);
}

bool adapter_work_resolve(AdapterWork *work, const TrainSpec *spec, const json_t *config, GStrv base_weights,
                          Prepared *result, GError **error)
{
    if (!spec->lora && !work->start.lora)
        return true;
    result->lora = json_copy(work->start.lora) ?: json_object();
    json_object_update(result->lora, spec->lora);

    g_autoptr(Model) base = model_new(config);
    g_autoptr(Model) model =
        adapter_check_names(base, spec->lora, error) ? adapted_model_new(config, result->lora, false, error) : NULL;
    if (!model || !check_files(work, model, config, base_weights, spec->args.do_train, error))
        return false;
    work->config = adapter_describe(model, result->lora);

    LoraSpec lora = lora_spec_decode(result->lora);
    result->adapter = g_new(AdapterSummary, 1);
    *result->adapter = (AdapterSummary){.r = lora.r,
                                        .tensors = checksum_of_tensors(model),
                                        .lora_alpha = lora.lora_alpha,
                                        .lora_dropout = lora.lora_dropout,
                                        .use_rslora = lora.use_rslora,
                                        .is_gaussian = lora.init_lora_weights == LORA_INIT_GAUSSIAN,
                                        .base_seed = UNSET};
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

    BaseRecord record = {BASE_RECORD_FORMAT, (json_t *)config, (char *)spec->model.from, commit, weights, UNSET};

    if (is_random) {
        result->adapter->base_seed = adapter_base_is_random(&work->start) ? work->start.record->seed : spec->args.seed;
        record = (BaseRecord){BASE_RECORD_FORMAT, (json_t *)config, .seed = result->adapter->base_seed};
    }
    json_object_update_new(work->config,
                           json_pack("{ss? ss?}", "base_model_name_or_path", record.from, "revision", record.revision));
    return base_record_encode(&record);
}
