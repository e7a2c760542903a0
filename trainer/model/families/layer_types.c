#include "trainer/model/families/layer_types.h"

#define SLIDING "sliding_attention"
#define FULL "full_attention"

void layer_types_follow(json_t *settings, const char *const *keys)
{
    for (const char *const *key = keys; *key; key++)
        if (json_object_get(settings, *key))
            config_imply(settings, LAYER_TYPES, json_null());
}

bool layer_types_check(const json_t *config, GError **error)
{
    const json_t *types = json_object_get(config, LAYER_TYPES);
    int layers = (int)json_get_int(config, "num_hidden_layers");

    if (!types || json_is_null(types))
        return true;
    if (json_array_size(types) != (size_t)layers)
        return fail(error, SPIN_ERROR_INPUT, LAYER_TYPES " must be null, or a list with a type for each of %d layers",
                    layers);
    for (int i = 0; i < layers; i++) {
        const char *type = json_string_value(json_array_get(types, i));

        if (g_strcmp0(type, SLIDING) != 0 && g_strcmp0(type, FULL) != 0) {
            g_autofree char *text = json_to_line(json_array_get(types, i));
            return fail(error, SPIN_ERROR_INPUT,
                        LAYER_TYPES " has %s, which is not supported; use " FULL " or " SLIDING, text);
        }
    }
    return true;
}

bool layer_is_sliding(const json_t *config, int layer, bool without_list)
{
    const char *type = json_string_value(json_array_get(json_object_get(config, LAYER_TYPES), layer));

    return type ? g_str_equal(type, SLIDING) : without_list;
}
