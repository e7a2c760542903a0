#include "trainer/export/adapter_folder.h"

#include "syncset/base/files.h"
#include "syncset/spec/lora_spec.h"
#include "syncset/spec/model_spec.h"
#include "trainer/model/config.h"
#include "trainer/model/origin.h"

bool folder_or_repo_open(ModelFolder *folder, Hub *hub, const char *from, const char *revision, GError **error)
{
    *folder = (ModelFolder){.path = from, .label = from};
    if (g_path_is_absolute(from) || !is_hub_id(from))
        return (g_path_is_absolute(from) && file_size(from) >= 0) ||
               fail(error, SPIN_ERROR_INPUT, "%s does not exist", from);
    folder->repo = hub_open(hub, HUB_MODEL, from, revision, error);
    if (!folder->repo) {
        g_prefix_error(error, "there is no folder %s, so it is an id on the Hub: ", from);
        return false;
    }
    folder->path = hub_repo_snapshot(folder->repo);
    folder->label = hub_repo_label(folder->repo);
    return true;
}

static BaseRecord *read_record(const ModelFolder *files, GError **error)
{
    g_autofree char *path = g_build_filename(files->path, ADAPTER_BASE, NULL);

    if (!model_folder_has(files, ADAPTER_BASE))
        return codec_new(&base_record_codec);
    return model_folder_fetch(files, ADAPTER_BASE, error) ? base_record_read(path, error) : NULL;
}

bool adapter_folder_open(AdapterFolder *adapter, const ModelFolder *files, GPtrArray *notes, GError **error)
{
    g_autofree char *path = g_build_filename(files->path, ADAPTER_CONFIG, NULL);

    adapter->files = *files;
    if (!model_folder_fetch(files, ADAPTER_CONFIG, error) ||
        !(adapter->lora = lora_config_read_noting(path, notes, error)))
        return false;

    g_autoptr(json_t) stored = json_read_file(path, error);
    BaseRecord *record = adapter->record = stored ? read_record(files, error) : NULL;
    if (!record)
        return false;

    /* People edit PEFT's own keys when a base has moved, so those count. */
    const char *from = json_get_string(stored, "base_model_name_or_path");
    if (from && *from) {
        g_free(record->from);
        g_free(record->revision);
        record->from = g_strdup(from);
        record->revision = g_strdup(json_get_string(stored, "revision"));
    }
    return true;
}

void adapter_folder_clear(AdapterFolder *adapter)
{
    json_decref(adapter->lora);
    base_record_free(adapter->record);
}

char *adapter_folder_weights(const AdapterFolder *adapter, GError **error)
{
    const ModelFolder *files = &adapter->files;

    if (model_folder_has(files, ADAPTER_WEIGHTS))
        return model_folder_fetch(files, ADAPTER_WEIGHTS, error) ? g_build_filename(files->path, ADAPTER_WEIGHTS, NULL)
                                                                 : NULL;
    fail(error, SPIN_ERROR_INPUT, "%s has no " ADAPTER_WEIGHTS "%s", files->label,
         model_folder_has(files, CHECKPOINT_MANIFEST)
             ? ": it is a checkpoint, which `spinctl export` makes an adapter of"
         : model_folder_has(files, "adapter_model.bin")
             ? ", and adapter_model.bin is not supported; load it in PEFT and save it again with save_pretrained()"
             : "");
    return NULL;
}

json_t *adapter_folder_config(const AdapterFolder *adapter, const ModelFolder *base, const char *weights,
                              GError **error)
{
    if (adapter_recorded_config(adapter))
        return json_incref(adapter_recorded_config(adapter));

    /* Faults in the file or the configuration are found when they are used. */
    g_autoptr(json_t) whole = model_folder_config(base, error);
    json_t *stored = model_config_of_language_model(whole);
    g_autoptr(Safetensors) file = stored && weights ? safetensors_open(weights, NULL) : NULL;
    g_autoptr(json_t) config = file ? model_config_resolve(stored, NULL, &(Vocabulary){0, UNSET}, NULL) : NULL;
    g_autoptr(Model) model = config ? model_new(config) : NULL;

    for (size_t i = 0; model && i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);
        const StoredTensor *table = weight->row_meaning == ROWS_VOCABULARY ? adapter_find_tensor(file, weight) : NULL;

        if (table && table->dimensions == 2)
            json_object_set_new(stored, "vocab_size", json_integer(table->shape[0]));
    }
    return stored;
}

bool adapter_folder_find_base(const AdapterFolder *adapter, Hub *hub, ModelFolder *base, const char *way_out,
                              GError **error)
{
    const char *from = adapter->record->from;
    g_autoptr(GError) fault = NULL;

    if (!from)
        return fail(error, SPIN_ERROR_INPUT, "%s does not name its base model; %s", adapter->files.label, way_out);
    if (!g_path_is_absolute(from) && !is_hub_id(from))
        return fail(error, SPIN_ERROR_INPUT, "%s names its base model as %s, from a folder that it does not name; %s",
                    adapter->files.label, from, way_out);
    return folder_or_repo_open(base, hub, from, adapter->record->revision, &fault) ||
           fail(error, fault->code, "cannot find the base model of %s: %s; %s", adapter->files.label, fault->message,
                way_out);
}

bool adapter_fits_weights(const AdapterFolder *adapter, const json_t *weights)
{
    const json_t *recorded = adapter->record ? adapter->record->weights : NULL;

    return recorded ? json_equal(recorded, weights) : !adapter_base_is_random(adapter) || !json_object_size(weights);
}

char *adapter_note_other_weights(const AdapterFolder *adapter)
{
    return g_strdup_printf("%s was trained on other weights than those of this model; the configuration is still the "
                           "one in its " ADAPTER_BASE,
                           adapter->files.label);
}

void adapter_folder_look_here(AdapterFolder *adapter)
{
    BaseRecord *record = adapter->record;

    if (!record->from || record->revision || !g_file_test(record->from, G_FILE_TEST_IS_DIR))
        return;

    g_autofree char *relative = record->from;
    record->from = g_canonicalize_filename(relative, NULL);
}
