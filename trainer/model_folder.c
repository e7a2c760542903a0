#include "trainer/model_folder.h"

#include <string.h>

#include "syncset/files.h"
#include "syncset/safetensors.h"

#define WEIGHTS_FILE "model.safetensors"
#define INDEX_FILE WEIGHTS_FILE ".index.json"

static bool has_file(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);

    return file_size(path) >= 0;
}

/* The spec has made it absolute, so "gpt2" and "org/name" show as one or two missing names at the end of a path. */
static bool looks_like_hub_id(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *grandparent = g_path_get_dirname(parent);

    return g_regex_match_simple("/\\w[\\w.-]*$", path, 0, 0) && !g_str_has_suffix(path, ".json") &&
           g_file_test(grandparent, G_FILE_TEST_IS_DIR);
}

bool model_folder_check_exists(const char *key, const char *path, GError **error)
{
    return file_size(path) >= 0 ||
           fail(error, SPIN_ERROR_INPUT, "%s: %s does not exist%s", key, path,
                looks_like_hub_id(path) ? "; Hub ids are not supported yet, so download the files and name their folder"
                                        : "");
}

json_t *model_folder_config(const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, "config.json", NULL);

    if (file_size(path) < 0) {
        fail(error, SPIN_ERROR_INPUT, "%s is not a model's folder: it has no config.json", folder);
        return NULL;
    }

    g_autoptr(json_t) config = json_read_file(path, error);

    if (config && !json_is_object(config)) {
        fail(error, SPIN_ERROR_INPUT, "%s must hold a JSON object", path);
        return NULL;
    }
    return g_steal_pointer(&config);
}

static bool add_weights(GStrvBuilder *paths, const char *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(GError) cause = NULL;
    g_autoptr(Safetensors) file = safetensors_open(path, &cause);

    g_strv_builder_add(paths, path);
    return file || fail(error, SPIN_ERROR_INPUT, "%s", cause->message);
}

static bool add_shards(GStrvBuilder *paths, const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(folder, INDEX_FILE, NULL);
    g_autoptr(json_t) index = json_read_file(path, error);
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
        if (g_hash_table_add(seen, (char *)name) && !add_weights(paths, folder, name, error))
            return false;
    }
    return g_hash_table_size(seen) > 0 || fail(error, SPIN_ERROR_INPUT, "%s has no weight_map", path);
}

static bool add_all_weights(GStrvBuilder *paths, const char *folder, GError **error)
{
    if (has_file(folder, WEIGHTS_FILE))
        return add_weights(paths, folder, WEIGHTS_FILE, error);
    if (has_file(folder, INDEX_FILE))
        return add_shards(paths, folder, error);
    if (has_file(folder, "pytorch_model.bin") || has_file(folder, "pytorch_model.bin.index.json"))
        return fail(error, SPIN_ERROR_INPUT,
                    "%s has its weights only as pytorch_model.bin, which is not supported; load the model in "
                    "Transformers and save it as safetensors with save_pretrained()",
                    folder);
    return fail(error, SPIN_ERROR_INPUT,
                "%s has no " WEIGHTS_FILE "; to train from its configuration alone, set model.init to random", folder);
}

GStrv model_folder_weights(const char *folder, GError **error)
{
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();

    return add_all_weights(paths, folder, error) ? g_strv_builder_end(paths) : NULL;
}
