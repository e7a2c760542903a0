#include "trainer/export/loaded_model.h"

#include "trainer/export/tokenizer_folder.h"
#include "trainer/model/adapted_tables.h"
#include "trainer/model/adapter.h"
#include "trainer/model/config.h"

#define WAY_TO_BASE "--base says where it is"

/* Where the weights are; each may be NULL. */
typedef struct {
    Checkpoint *checkpoint;
    char *adapter;
    GStrv plain; /* of a whole model, or of an adapter's base */
} Files;

static void files_clear(Files *files)
{
    checkpoint_free(files->checkpoint);
    g_free(files->adapter);
    g_strfreev(files->plain);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Files, files_clear)

const ModelFolder *loaded_model_folder_of(const LoadedModel *loaded, const char *name)
{
    return loaded->base.path && !model_folder_has(&loaded->folder, name) ? &loaded->base : &loaded->folder;
}

static bool open_adapter(LoadedModel *loaded, Hub *hub, const char *base, GError **error)
{
    if (!model_folder_has(&loaded->folder, ADAPTER_CONFIG))
        return !base || fail(error, SPIN_ERROR_INPUT, "%s holds no adapter, so it has no base", loaded->folder.label);
    if (!adapter_folder_open(&loaded->adapter, &loaded->folder, loaded->notes, error))
        return false;
    if (base)
        return folder_or_repo_open(&loaded->base, hub, base, NULL, error);
    adapter_folder_look_here(&loaded->adapter);
    return adapter_base_is_random(&loaded->adapter) ||
           adapter_folder_find_base(&loaded->adapter, hub, &loaded->base, WAY_TO_BASE, error);
}

static bool open_tokenizer(LoadedModel *loaded, GError **error)
{
    const ModelFolder *folder = loaded_model_folder_of(loaded, TOKENIZER_FILE);
    g_autoptr(json_t) config = model_folder_config(loaded->base.path ? &loaded->base : &loaded->folder, NULL);
    TokenizerUse use = {json_get_string(config, "model_type"), .vocab_size = json_get_int(config, "vocab_size")};

    return !tokenizer_folder_has_one(folder) || (loaded->tokenizer = tokenizer_folder_open_for(folder, use, error));
}

/* PEFT does not record how many labels its classifier had. */
static json_t *implied_by_adapter(const char *path)
{
    static const char *const heads[] = {ADAPTER_KEY_PREFIX "classifier.weight",
                                        ADAPTER_KEY_PREFIX "classifier.out_proj.weight",
                                        ADAPTER_KEY_PREFIX "score.weight"};
    g_autoptr(Safetensors) file = path ? safetensors_open(path, NULL) : NULL;
    const StoredTensor *head = NULL;

    for (size_t i = 0; file && !head && i < G_N_ELEMENTS(heads); i++)
        head = safetensors_find(file, heads[i]);
    return head ? json_pack("{sI}", "num_labels", (json_int_t)head->shape[0]) : NULL;
}

/* The tokenizer of an adapter may have grown the embeddings of its base. */
static bool resolve_config(LoadedModel *loaded, const Files *files, GError **error)
{
    json_t *recorded = adapter_recorded_config(&loaded->adapter);
    g_autoptr(json_t) stored = adapter_folder_config(
        &loaded->adapter, loaded->base.path ? &loaded->base : &loaded->folder, files->adapter, error);
    g_autoptr(json_t) implied = recorded ? NULL : implied_by_adapter(files->adapter);
    Vocabulary vocabulary = {loaded->tokenizer ? tokenizer_size(loaded->tokenizer->tokenizer) : 0, UNSET};

    int task = implied ? TASK_CLASSIFICATION : UNSET;

    if (!stored)
        return false;
    if (json_get_int(implied, "num_labels") == (json_int_t)json_object_size(json_object_get(stored, "id2label")))
        g_clear_pointer(&implied, json_decref);
    loaded->config = model_config_resolve_for(task, stored, implied, &vocabulary, error);
    if (!loaded->config) {
        g_prefix_error(error, "%s: ", loaded->folder.label);
        return false;
    }
    return recorded || !files->plain ||
           model_fit_weights(loaded->config, NULL, (const char *const *)files->plain, files->adapter, loaded->notes,
                             error);
}

static bool check_base_is_unchanged(const LoadedModel *loaded, char **paths, bool is_users_choice, GError **error)
{
    g_autoptr(json_t) weights = json_object();

    for (; *paths && loaded->adapter.record->weights; paths++) {
        g_autofree char *name = g_path_get_basename(*paths);
        Blob blob;

        if (!blob_of_file(*paths, &blob, error))
            return false;
        json_object_set_new(weights, name, blob_to_json(&blob));
    }
    if (adapter_fits_weights(&loaded->adapter, weights) && !adapter_base_is_random(&loaded->adapter))
        return true;
    g_ptr_array_add(loaded->notes, adapter_note_other_weights(&loaded->adapter));
    return is_users_choice ||
           fail(error, SPIN_ERROR_INPUT,
                "the weights in %s are not those that %s was trained on; --base names the right ones, or these to use "
                "them all the same",
                loaded->base.label, loaded->folder.label);
}

static bool open_checkpoint(const ModelFolder *folder, Files *files, GError **error)
{
    return folder->repo || !model_folder_has(folder, CHECKPOINT_MANIFEST) ||
           ((files->checkpoint = checkpoint_open(folder->path, error)) && checkpoint_verify(files->checkpoint, error));
}

static bool find_weights(const LoadedModel *loaded, Files *files, GError **error)
{
    if (!loaded->adapter.lora)
        return files->checkpoint || (files->plain = model_folder_weights(&loaded->folder, error));
    return (files->checkpoint || (files->adapter = adapter_folder_weights(&loaded->adapter, error))) &&
           (!loaded->base.path || (files->plain = model_folder_weights(&loaded->base, error)));
}

static bool open_origin(LoadedModel *loaded, const Files *files, GError **error)
{
    Origin *origin = &loaded->origin;

    if (adapter_base_is_random(&loaded->adapter))
        origin->base_seed = loaded->adapter.record->seed;
    if (files->checkpoint && !origin_add_checkpoint(origin, loaded->model, files->checkpoint, error)) {
        g_prefix_error(error, "%s: ", files->checkpoint->path);
        return false;
    }
    return (!files->adapter || origin_add_adapter(origin, loaded->model, files->adapter, error)) &&
           origin_add_base(origin, loaded->config, (const char *const *)files->plain, error);
}

/* Training would start such a layer at random. A head is among the last, and the likeliest to be missed. */
static bool check_nothing_is_missing(const LoadedModel *loaded, const Files *files, GError **error)
{
    for (size_t i = loaded->model->weights->len; i-- > 0;) {
        const Weight *weight = model_weight(loaded->model, i);

        if (files->adapter && !origin_check_is_in_adapter(&loaded->origin, weight, files->adapter, error))
            return false;
        if (origin_holds(&loaded->origin, weight) || (weight->is_frozen && !files->plain))
            continue;
        if (weight->is_task_head)
            return fail(error, SPIN_ERROR_INPUT,
                        "%s has no trained classifier (\"%s\"); fine-tune it with task: classification first",
                        loaded->folder.label, weight->name);
        return fail(error, SPIN_ERROR_INPUT, "%s has no \"%s\", and would answer at random without it",
                    loaded->base.label ?: loaded->folder.label, weight->name);
    }
    return true;
}

static Quantization quantization_for(WeightsChoice choice, const BaseRecord *record)
{
    ModelSpec spec = {.load_in_8bit = choice == WEIGHTS_IN_8BIT,
                      .load_in_4bit = choice == WEIGHTS_AS_TRAINED ? UNSET : choice == WEIGHTS_IN_4BIT,
                      .bnb_4bit_use_double_quant = UNSET};

    return base_quantization(&spec, record);
}

LoadedModel *loaded_model_open(Hub *hub, const char *from, const char *base, WeightsChoice weights, GError **error)
{
    g_autoptr(LoadedModel) loaded = g_new0(LoadedModel, 1);
    g_auto(Files) files = {0};

    loaded->notes = g_ptr_array_new_with_free_func(g_free);
    if (!folder_or_repo_open(&loaded->folder, hub, from, NULL, error) ||
        !open_checkpoint(&loaded->folder, &files, error) || !open_adapter(loaded, hub, base, error) ||
        !open_tokenizer(loaded, error) || !find_weights(loaded, &files, error) ||
        (files.plain && loaded->adapter.lora && !check_base_is_unchanged(loaded, files.plain, base != NULL, error)) ||
        !resolve_config(loaded, &files, error))
        return NULL;
    loaded->model = adapted_model_new(loaded->config, loaded->adapter.lora,
                                      quantization_for(weights, loaded->adapter.record), error);
    if (!loaded->model)
        g_prefix_error(error, "the " ADAPTER_CONFIG " of %s: ", loaded->folder.label);
    if (!loaded->model || !open_origin(loaded, &files, error) || !check_nothing_is_missing(loaded, &files, error))
        return NULL;
    if (adapted_tables_are_untied(loaded->model))
        json_object_set_new(loaded->config, "tie_word_embeddings", json_false());
    return g_steal_pointer(&loaded);
}

void loaded_model_free(LoadedModel *loaded)
{
    origin_clear(&loaded->origin);
    g_clear_pointer(&loaded->model, model_free);
    tokenizer_bundle_free(loaded->tokenizer);
    json_decref(loaded->config);
    adapter_folder_clear(&loaded->adapter);
    g_ptr_array_unref(loaded->notes);
    g_free(loaded);
}

Parameters *loaded_model_place(const LoadedModel *loaded, const Tape *tape, Device *device, GError **error)
{
    g_autoptr(Parameters) parameters = parameters_new(loaded->model, tape, (Sharding){.world_size = 1});

    if (!parameters_attach(parameters, device, error))
        return NULL;
    for (size_t i = 0; i < loaded->model->weights->len; i++)
        if (!parameters_load_weight(parameters, i, &loaded->origin, error))
            return NULL;
    return g_steal_pointer(&parameters);
}
