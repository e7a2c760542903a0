#include "trainer/model/families/rope.h"

#include <math.h>

#define PARTIAL "partial_rotary_factor"
#define ORIGINAL_LENGTH "original_max_position_embeddings"

static const ConfigKey linear_keys[] = {{"factor", KEY_POSITIVE}, {0}};
static const ConfigKey llama3_keys[] = {
    {"factor", KEY_POSITIVE},
    {"low_freq_factor", KEY_POSITIVE},
    {"high_freq_factor", KEY_POSITIVE},
    {ORIGINAL_LENGTH, KEY_COUNT},
    {0},
};

static void move_key(json_t *from, json_t *to, const char *key)
{
    json_t *value = json_object_get(from, key);

    if (value && json_object_set(to, key, value) == 0)
        json_object_del(from, key);
}

void rope_spell_out(json_t *settings)
{
    json_t *scaling = json_object_get(settings, "rope_scaling"), *newer = json_object_get(settings, "rope_parameters");

    if (newer && (!scaling || json_is_null(scaling)))
        json_object_set(settings, "rope_scaling", scaling = newer);
    json_object_del(settings, "rope_parameters");
    move_key(scaling, settings, "rope_theta");
    move_key(scaling, settings, PARTIAL);
}

/* Moves the keys of one type out of `given`. */
static bool take_keys(json_t *scaling, json_t *given, const ConfigKey *keys, GError **error)
{
    for (const ConfigKey *key = keys; key->name; key++) {
        move_key(given, scaling, key->name);
        if (!json_object_get(scaling, key->name))
            return fail(error, SPIN_ERROR_INPUT, "%s is missing", key->name);
        if (!config_settle_value(scaling, key, error))
            return false;
    }
    return true;
}

/* A new object with `rope_type` and exactly the keys of that type, or null for no scaling. */
static json_t *settle_scaling(json_t *given, json_t *length, GError **error)
{
    const json_t *named = json_object_get(given, "rope_type") ?: json_object_get(given, "type");
    g_autofree char *type = named ? json_to_line(named) : g_strdup("\"default\"");
    bool is_linear = g_str_equal(type, "\"linear\""), is_llama3 = g_str_equal(type, "\"llama3\"");
    g_autoptr(json_t) scaling = is_linear || is_llama3 ? json_pack("{sO}", "rope_type", named) : json_null();

    if (json_is_null(scaling) && !g_str_equal(type, "\"default\"")) {
        fail(error, SPIN_ERROR_INPUT, "rope_type %s is not supported; use one of: default, linear, llama3", type);
        return NULL;
    }
    config_imply(given, ORIGINAL_LENGTH, json_incref(length));
    if (!json_is_null(scaling) && !take_keys(scaling, given, is_linear ? linear_keys : llama3_keys, error))
        return NULL;
    if (is_llama3 && json_get_number(scaling, "high_freq_factor") <= json_get_number(scaling, "low_freq_factor")) {
        fail(error, SPIN_ERROR_INPUT, "high_freq_factor must be above low_freq_factor");
        return NULL;
    }
    json_object_del(given, "rope_type");
    json_object_del(given, "type");
    json_object_del(given, ORIGINAL_LENGTH);
    if (json_object_size(given) > 0) {
        fail(error, SPIN_ERROR_INPUT, "rope_type %s has no key \"%s\"", type,
             json_object_iter_key(json_object_iter(given)));
        return NULL;
    }
    return g_steal_pointer(&scaling);
}

bool rope_settle(json_t *config, GError **error)
{
    json_t *given = json_object_get(config, "rope_scaling"), *partial = json_object_get(config, PARTIAL);

    if (partial && !json_is_null(partial) && json_number_value(partial) != 1)
        return fail(error, SPIN_ERROR_INPUT, PARTIAL " is not supported, except as 1");
    if (json_is_null(given))
        return true;
    if (!json_is_object(given))
        return fail(error, SPIN_ERROR_INPUT, "rope_scaling or rope_parameters must be null or a mapping");

    json_t *scaling = settle_scaling(given, json_object_get(config, "max_position_embeddings"), error);

    if (!scaling) {
        g_prefix_error(error, "rope_scaling or rope_parameters: ");
        return false;
    }
    json_object_set_new(config, "rope_scaling", scaling);
    return true;
}

/* Slows the waves that are long beside the original context, keeps the short ones, and blends those between. */
static float llama3_frequency(const json_t *scaling, float frequency)
{
    float low = json_get_number(scaling, "low_freq_factor"), high = json_get_number(scaling, "high_freq_factor");
    float turns = (float)json_get_number(scaling, ORIGINAL_LENGTH) / ((float)(2 * G_PI) / frequency);
    float kept = CLAMP((turns - low) / (high - low), 0, 1);

    return (1 - kept) * frequency / (float)json_get_number(scaling, "factor") + kept * frequency;
}

/* In fp32, as Transformers computes them: far positions multiply the rounding. */
Rope rope_of_config(const json_t *config, int head_width)
{
    const json_t *scaling = json_object_get(config, "rope_scaling");
    const char *type = json_get_string(scaling, "rope_type");
    float base = json_get_number(config, "rope_theta");
    Rope rope = {head_width};

    for (int i = 0; i < head_width / 2; i++) {
        float frequency = 1 / powf(base, (float)(2 * i) / (float)head_width);

        if (g_strcmp0(type, "linear") == 0)
            frequency /= (float)json_get_number(scaling, "factor");
        else if (g_strcmp0(type, "llama3") == 0)
            frequency = llama3_frequency(scaling, frequency);
        rope.frequencies[i] = frequency;
    }
    return rope;
}
