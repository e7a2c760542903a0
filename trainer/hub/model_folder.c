#include "trainer/hub/model_folder.h"

#include <string.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/checkpoint/safetensors.h"

#define CONFIG_FILE "config.json"
#define WEIGHTS_FILE CHECKPOINT_EXPORTED_WEIGHTS
#define INDEX_FILE WEIGHTS_FILE ".index.json"
#define FETCH_AGAIN "copy or download that file again"

bool model_folder_open(ModelFolder *folder, Hub *hub, const char *section, const char *from, const char *revision,
                       GError **error)
{
    g_autoptr(GError) fault = NULL;

    *folder = (ModelFolder){.path = from, .label = from};
    if (g_path_is_absolute(from)) {
        if (file_size(from) < 0)
            return fail(error, SPIN_ERROR_INPUT, "%s.from: %s does not exist", section, from);
        return !revision ||
               fail(error, SPIN_ERROR_INPUT, "%s.revision goes with an id on the Hub, but %s is local", section, from);
    }
    folder->repo = hub_open(hub, HUB_MODEL, from, revision, &fault);
    if (!folder->repo)
        return fail(error, fault->code, "%s.from: there is no folder %s beside the spec, so it is an id on the Hub: %s",
                    section, from, fault->message);
    folder->path = hub_repo_snapshot(folder->repo);
    folder->label = hub_repo_label(folder->repo);
    return true;
}

bool model_folder_has(const ModelFolder *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder->path, name, NULL);

    return folder->repo ? hub_repo_has(folder->repo, name) : file_size(path) >= 0;
}

bool model_folder_fetch(const ModelFolder *folder, const char *name, GError **error)
{
    if (!folder->repo || !hub_repo_has(folder->repo, name))
        return true;

    g_autofree char *path = hub_repo_fetch(folder->repo, name, error);

    return path != NULL;
}

/* Explains a missing file: the Hub's cache holds links, which a plain copy breaks. */
static bool check_is_no_broken_link(const ModelFolder *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder->path, name, NULL);

    return folder->repo || !g_file_test(path, G_FILE_TEST_IS_SYMLINK) ||
           fail(error, SPIN_ERROR_INPUT, "%s is a link that leads nowhere; copy the folder again with cp -rL", path);
}

json_t *model_folder_config(const ModelFolder *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder->path, CONFIG_FILE, NULL);

    if (!model_folder_has(folder, CONFIG_FILE)) {
        if (check_is_no_broken_link(folder, CONFIG_FILE, error))
            fail(error, SPIN_ERROR_INPUT, "%s is not a model's folder: it has no " CONFIG_FILE, folder->label);
        return NULL;
    }
    if (!model_folder_fetch(folder, CONFIG_FILE, error))
        return NULL;

    g_autoptr(json_t) config = json_read_file(path, error);

    if (config && !json_is_object(config)) {
        fail(error, SPIN_ERROR_INPUT, "%s must hold a JSON object", path);
        return NULL;
    }
    return g_steal_pointer(&config);
}

static bool add_weights(GStrvBuilder *paths, const ModelFolder *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder->path, name, NULL);
    g_autoptr(GError) cause = NULL;

    if (!model_folder_fetch(folder, name, error))
        return false;

    g_autoptr(Safetensors) file = safetensors_open(path, &cause);

    g_strv_builder_add(paths, path);
    return file || fail(error, SPIN_ERROR_INPUT, "%s%s", cause->message,
                        cause->code == SPIN_ERROR_DAMAGED ? "; " FETCH_AGAIN : "");
}

static bool add_shards(GStrvBuilder *paths, const ModelFolder *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder->path, INDEX_FILE, NULL);
    g_autoptr(json_t) index = model_folder_fetch(folder, INDEX_FILE, error) ? json_read_file(path, error) : NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    const char *tensor;
    json_t *shard;

    if (!index)
        return false;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, shard) {
        const char *name = json_string_value(shard);

        if (!name || strchr(name, '/') || !g_str_has_suffix(name, ".safetensors"))
            return fail(error, SPIN_ERROR_INPUT, "%s: \"%s\" must be in a .safetensors file of the same folder", path,
                        tensor);
        if (!g_hash_table_add(seen, (char *)name))
            continue;
        if (!model_folder_has(folder, name))
            return check_is_no_broken_link(folder, name, error) &&
                   fail(error, SPIN_ERROR_INPUT, "%s has no %s, a shard that " INDEX_FILE " lists; " FETCH_AGAIN,
                        folder->label, name);
        if (!add_weights(paths, folder, name, error))
            return false;
    }
    return g_hash_table_size(seen) > 0 || fail(error, SPIN_ERROR_INPUT, "%s has no weight_map", path);
}

static const char *why_no_weights(const ModelFolder *folder)
{
    g_autoptr(GArray) steps = checkpoints_list(folder->path);

    if (model_folder_has(folder, ADAPTER_CONFIG))
        return ": it holds an adapter, which `spinctl export --merge` makes a model of";
    if (model_folder_has(folder, CHECKPOINT_MANIFEST))
        return ": it is a checkpoint, which `spinctl export` makes a model of";
    if (steps->len > 0)
        return ": its run has not ended, but its checkpoint-STEP folders can be tried and exported";
    return model_folder_has(folder, CONFIG_FILE) ? "; to train from its configuration alone, set model.init to random"
                                                 : "";
}

static bool has_file_like(const ModelFolder *folder, const char *pattern)
{
    g_autoptr(GDir) listing = folder->repo ? NULL : g_dir_open(folder->path, 0, NULL);

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        if (g_pattern_match_simple(pattern, name))
            return true;
    return false;
}

static bool add_all_weights(GStrvBuilder *paths, const ModelFolder *folder, GError **error)
{
    if (model_folder_has(folder, WEIGHTS_FILE))
        return add_weights(paths, folder, WEIGHTS_FILE, error);
    if (model_folder_has(folder, INDEX_FILE))
        return add_shards(paths, folder, error);
    if (!check_is_no_broken_link(folder, WEIGHTS_FILE, error) || !check_is_no_broken_link(folder, INDEX_FILE, error))
        return false;
    if (has_file_like(folder, "model-*-of-*.safetensors"))
        return fail(error, SPIN_ERROR_INPUT, "%s has shards, but not the " INDEX_FILE " that lists them; " FETCH_AGAIN,
                    folder->label);
    if (model_folder_has(folder, "pytorch_model.bin") || model_folder_has(folder, "pytorch_model.bin.index.json"))
        return fail(error, SPIN_ERROR_INPUT,
                    "%s has its weights only as pytorch_model.bin, which is not supported; load the model in "
                    "Transformers and save it as safetensors with save_pretrained()",
                    folder->label);
    return fail(error, SPIN_ERROR_INPUT, "%s has no " WEIGHTS_FILE "%s", folder->label, why_no_weights(folder));
}

GStrv model_folder_weights(const ModelFolder *folder, GError **error)
{
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();

    return add_all_weights(paths, folder, error) ? g_strv_builder_end(paths) : NULL;
}
