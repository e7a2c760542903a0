#include "trainer/export/adapter_folder.h"

#include "syncset/base/files.h"
#include "syncset/spec/lora_spec.h"
#include "syncset/spec/model_spec.h"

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

static json_t *read_record(const ModelFolder *files, GError **error)
{
    g_autofree char *path = g_build_filename(files->path, ADAPTER_BASE, NULL);
    g_autoptr(json_t) record = model_folder_fetch(files, ADAPTER_BASE, error) ? json_read_file(path, error) : NULL;

    if (!record)
        return NULL;
    if (json_get_int(record, "format") > ADAPTER_BASE_FORMAT)
        fail(error, SPIN_ERROR_INPUT, "%s is of a newer format; use a newer Spin", path);
    else if (!json_is_object(json_object_get(record, "config")))
        fail(error, SPIN_ERROR_INPUT, "%s is damaged: it has no \"config\"", path);
    else if (!json_is_object(json_object_get(record, "weights")) && !json_is_integer(json_object_get(record, "seed")))
        fail(error, SPIN_ERROR_INPUT, "%s is damaged: it has neither \"weights\" nor a \"seed\"", path);
    else
        return g_steal_pointer(&record);
    return NULL;
}

bool adapter_folder_open(AdapterFolder *adapter, const ModelFolder *files, GError **error)
{
    g_autofree char *path = g_build_filename(files->path, ADAPTER_CONFIG, NULL);

    adapter->files = *files;
    if (!model_folder_fetch(files, ADAPTER_CONFIG, error) || !(adapter->lora = lora_config_read(path, error)))
        return false;

    g_autoptr(json_t) stored = json_read_file(path, error);
    if (!stored)
        return false;
    adapter->base = model_folder_has(files, ADAPTER_BASE) ? read_record(files, error) : json_object();
    if (!adapter->base)
        return false;

    /* People mend PEFT's own keys when a base has moved, so those count. */
    const char *from = json_get_string(stored, "base_model_name_or_path");
    if (from && *from)
        json_object_update_new(adapter->base,
                               json_pack("{ss ss?}", "from", from, "revision", json_get_string(stored, "revision")));
    return true;
}

void adapter_folder_clear(AdapterFolder *adapter)
{
    json_decref(adapter->lora);
    json_decref(adapter->base);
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

bool adapter_folder_find_base(const AdapterFolder *adapter, Hub *hub, ModelFolder *base, const char *way_out,
                              GError **error)
{
    const char *from = json_get_string(adapter->base, "from");
    g_autoptr(GError) fault = NULL;

    if (!from)
        return fail(error, SPIN_ERROR_INPUT, "%s does not name its base model; %s", adapter->files.label, way_out);
    if (!g_path_is_absolute(from) && !is_hub_id(from))
        return fail(error, SPIN_ERROR_INPUT, "%s names its base model as %s, from a folder that it does not name; %s",
                    adapter->files.label, from, way_out);
    return folder_or_repo_open(base, hub, from, json_get_string(adapter->base, "revision"), &fault) ||
           fail(error, fault->code, "cannot find the base model of %s: %s; %s", adapter->files.label, fault->message,
                way_out);
}

bool adapter_fits_weights(const AdapterFolder *adapter, const json_t *weights)
{
    const json_t *recorded = json_object_get(adapter->base, "weights");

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
    const char *from = json_get_string(adapter->base, "from");

    if (!from || json_get_string(adapter->base, "revision") || !g_file_test(from, G_FILE_TEST_IS_DIR))
        return;

    g_autofree char *path = g_canonicalize_filename(from, NULL);
    json_object_set_new(adapter->base, "from", json_text(path));
}
