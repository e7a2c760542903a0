#include "trainer/model/families/rope.h"

#include <math.h>

/* The frequencies are fp32 at each step, as in Transformers: far positions multiply the rounding. */
static float wavelength_of(float base, int pair, int rotary_width)
{
    return powf(base, (float)(2 * pair) / (float)rotary_width);
}

static Rope unscaled_rope(float base, int head_width, int rotary_width)
{
    Rope rope = {head_width, rotary_width, .scale = 1};

    for (int i = 0; i < rotary_width / 2; i++)
        rope.frequencies[false][i] = 1 / wavelength_of(base, i, rotary_width);
    return rope;
}

Rope rope_of_base(float base, int head_width)
{
    return unscaled_rope(base, head_width, head_width);
}

/* The types of scaling. */

static void scale_linear(Rope *rope, const json_t *scaling, const json_t *config)
{
    for (int i = 0; i < rope->rotary_width / 2; i++)
        rope->frequencies[false][i] /= (float)json_get_number(scaling, "factor");
}

/* Slows the waves that are long beside the original context, keeps the short ones, and blends those between. */
static void scale_llama3(Rope *rope, const json_t *scaling, const json_t *config)
{
    float low = json_get_number(scaling, "low_freq_factor"), high = json_get_number(scaling, "high_freq_factor");

    for (int i = 0; i < rope->rotary_width / 2; i++) {
        float *frequency = &rope->frequencies[false][i];
        float turns = (float)json_get_number(scaling, ORIGINAL_LENGTH) / ((float)(2 * G_PI) / *frequency);
        float kept = CLAMP((turns - low) / (high - low), 0, 1);

        *frequency = (1 - kept) * *frequency / (float)json_get_number(scaling, "factor") + kept * *frequency;
    }
}

static double yarn_magnitude(double factor, double mscale)
{
    return factor <= 1 ? 1 : 0.1 * mscale * log(factor) + 1;
}

/* Blends as Llama 3 does, but by the pair's number: between those that turn beta_fast and beta_slow times. */
static void scale_yarn(Rope *rope, const json_t *scaling, const json_t *config)
{
    double base = json_get_number(config, "rope_theta"), length = json_get_number(scaling, ORIGINAL_LENGTH);
    double factor = json_get_number(scaling, "factor"), pairs_per_log = rope->rotary_width / (2 * log(base));
    double low = pairs_per_log * log(length / (2 * G_PI * (json_get_number(scaling, "beta_fast") ?: 32)));
    double high = pairs_per_log * log(length / (2 * G_PI * (json_get_number(scaling, "beta_slow") ?: 1)));
    double mscale = json_get_number(scaling, "mscale"), all_dim = json_get_number(scaling, "mscale_all_dim");
    bool truncates = !json_is_false(json_object_get(scaling, "truncate"));

    low = fmax(truncates ? floor(low) : low, 0);
    high = fmin(truncates ? ceil(high) : high, rope->rotary_width - 1);
    for (int i = 0; i < rope->rotary_width / 2; i++) {
        float kept = 1 - CLAMP(((float)i - (float)low) / (float)(high - low ?: 0.001), 0, 1);
        float slowed = 1 / ((float)factor * wavelength_of((float)base, i, rope->rotary_width));

        rope->frequencies[false][i] = slowed * (1 - kept) + rope->frequencies[false][i] * kept;
    }
    rope->scale = (float)(json_get_number(scaling, "attention_factor")
                              ?: mscale && all_dim ? yarn_magnitude(factor, mscale) / yarn_magnitude(factor, all_dim)
                                                   : yarn_magnitude(factor, 1));
}

static const char *const longrope_lists[] = {[false] = "short_factor", [true] = "long_factor"};

static void scale_longrope(Rope *rope, const json_t *scaling, const json_t *config)
{
    double length = json_get_number(config, ORIGINAL_LENGTH);
    double factor = json_get_number(scaling, "factor") ?: json_get_number(config, "max_position_embeddings") / length;
    float base = json_get_number(config, "rope_theta");

    for (int is_long = 0; is_long < 2; is_long++)
        for (int i = 0; i < rope->rotary_width / 2; i++) {
            float slowing = json_number_value(json_array_get(json_object_get(scaling, longrope_lists[is_long]), i));

            rope->frequencies[is_long][i] = 1 / (slowing * wavelength_of(base, i, rope->rotary_width));
        }
    rope->longest_short_row = (int)length;
    rope->scale = (float)(json_get_number(scaling, "attention_factor")
                              ?: factor <= 1 ? 1
                                             : sqrt(1 + log(factor) / log(length)));
}

typedef struct {
    const char *name;
    const char *type_key; /* Under Transformers 4, Phi knows only the older one. */
    void (*scale)(Rope *rope, const json_t *scaling, const json_t *config);
    ConfigKey required[5], optional[7];
} Scaling;

static const Scaling scalings[] = {
    {"linear", "rope_type", scale_linear, {{"factor", KEY_POSITIVE}}},
    {"llama3",
     "rope_type",
     scale_llama3,
     {{"factor", KEY_POSITIVE},
      {"low_freq_factor", KEY_POSITIVE},
      {"high_freq_factor", KEY_POSITIVE},
      {ORIGINAL_LENGTH, KEY_COUNT}}},
    {"yarn",
     "rope_type",
     scale_yarn,
     {{"factor", KEY_POSITIVE}, {ORIGINAL_LENGTH, KEY_COUNT}},
     {{"attention_factor", KEY_POSITIVE},
      {"beta_fast", KEY_POSITIVE},
      {"beta_slow", KEY_POSITIVE},
      {"mscale", KEY_POSITIVE},
      {"mscale_all_dim", KEY_POSITIVE},
      {"truncate", KEY_FLAG}}},
    {"longrope",
     "type",
     scale_longrope,
     {{"short_factor", KEY_COMPOUND}, {"long_factor", KEY_COMPOUND}},
     {{"factor", KEY_POSITIVE}, {"attention_factor", KEY_POSITIVE}}},
};

static const json_t *type_of(const json_t *scaling)
{
    return json_object_get(scaling, "rope_type") ?: json_object_get(scaling, "type");
}

static const Scaling *scaling_find(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(scalings); i++)
        if (g_strcmp0(name, scalings[i].name) == 0)
            return &scalings[i];
    return NULL;
}

bool rope_depends_on_max_length(const json_t *config)
{
    const json_t *scaling = json_object_get(config, "rope_scaling");

    return json_object_get(scaling, longrope_lists[true]) && !json_object_get(scaling, "factor") &&
           !json_object_get(scaling, "attention_factor");
}

static int rotary_width_of(const json_t *config, int head_width)
{
    return (int)(head_width * (json_get_number(config, PARTIAL_ROTARY) ?: 1));
}

Rope rope_of_config(const json_t *config, int head_width)
{
    const json_t *scaling = json_object_get(config, "rope_scaling");
    const Scaling *type = scaling_find(json_string_value(type_of(scaling)));
    Rope rope = unscaled_rope(json_get_number(config, "rope_theta"), head_width, rotary_width_of(config, head_width));

    if (type)
        type->scale(&rope, scaling, config);
    return rope;
}

/* Spellings. */

static void move_key_to(json_t *from, const char *key, json_t *to, const char *new_key)
{
    json_t *value = json_object_get(from, key);

    if (value && json_object_set(to, new_key, value) == 0)
        json_object_del(from, key);
}

static void move_key(json_t *from, json_t *to, const char *key)
{
    move_key_to(from, key, to, key);
}

static void take_scaling(json_t *settings, json_t *parameters, const char *base_key)
{
    json_t *scaling = json_object_get(settings, "rope_scaling");

    if (parameters && (!scaling || json_is_null(scaling)))
        json_object_set(settings, "rope_scaling", scaling = parameters);
    move_key_to(scaling, "rope_theta", settings, base_key);
    move_key(scaling, settings, PARTIAL_ROTARY);
}

void rope_spell_out(json_t *settings)
{
    take_scaling(settings, json_object_get(settings, "rope_parameters"), "rope_theta");
    json_object_del(settings, "rope_parameters");
}

void rope_spell_out_by_layer(json_t *settings, const char *full_base_key, const char *sliding_base_key)
{
    json_t *parameters = json_object_get(settings, "rope_parameters");
    json_t *full = json_object_get(parameters, "full_attention");
    json_t *sliding = json_object_get(parameters, "sliding_attention");

    move_key_to(full, "rope_theta", settings, full_base_key);
    take_scaling(settings, full, full_base_key);
    json_object_del(parameters, "full_attention");
    move_key_to(sliding, "rope_theta", settings, sliding_base_key);
    if (g_strcmp0(json_get_string(sliding, "rope_type"), "default") == 0)
        json_object_del(sliding, "rope_type");
    if (json_is_null(sliding) || (json_is_object(sliding) && json_object_size(sliding) == 0))
        json_object_del(parameters, "sliding_attention");
    if (json_is_object(parameters) && json_object_size(parameters) == 0)
        json_object_del(settings, "rope_parameters");
}

/* Checks. */

/* Moves the keys of one type out of `given`. */
static bool take_keys(json_t *scaling, json_t *given, const ConfigKey *keys, bool are_required, GError **error)
{
    for (const ConfigKey *key = keys; key->name; key++) {
        move_key(given, scaling, key->name);
        if (!are_required && json_is_null(json_object_get(scaling, key->name)))
            json_object_del(scaling, key->name);
        if (are_required && !json_object_get(scaling, key->name))
            return fail(error, SPIN_ERROR_INPUT, "%s is missing", key->name);
        if (!config_settle_value(scaling, key, error))
            return false;
    }
    return true;
}

static bool check_longrope_list(const json_t *scaling, const char *key, int pairs, GError **error)
{
    const json_t *list = json_object_get(scaling, key);
    bool is_right = json_array_size(list) == (size_t)pairs;

    for (int i = 0; is_right && i < pairs; i++)
        is_right = json_number_value(json_array_get(list, i)) > 0;
    return is_right || fail(error, SPIN_ERROR_INPUT,
                            "%s must be a list of %d numbers above 0, one for each rotated pair of a head", key, pairs);
}

static bool check_values(const Scaling *type, const json_t *scaling, const json_t *config, int pairs, GError **error)
{
    if (type->scale == scale_llama3 &&
        json_get_number(scaling, "high_freq_factor") <= json_get_number(scaling, "low_freq_factor"))
        return fail(error, SPIN_ERROR_INPUT, "high_freq_factor must be above low_freq_factor");
    if (type->scale == scale_yarn && json_get_number(config, "rope_theta") <= 1)
        return fail(error, SPIN_ERROR_INPUT, "yarn needs a rope_theta above 1");
    if (type->scale != scale_longrope)
        return true;
    if (json_get_int(config, ORIGINAL_LENGTH) < 2)
        return fail(error, SPIN_ERROR_INPUT, "longrope needs an " ORIGINAL_LENGTH " above 1");
    return check_longrope_list(scaling, longrope_lists[false], pairs, error) &&
           check_longrope_list(scaling, longrope_lists[true], pairs, error);
}

/* Leaves in `scaling` the type and exactly the keys that it has. */
static bool take_type(json_t *scaling, json_t *given, const Scaling *type, const json_t *config, int pairs,
                      GError **error)
{
    json_object_set_new(scaling, type->type_key, json_string(type->name));
    if (type->scale == scale_yarn) /* Transformers prefers one that stands beside the scaling. */
        json_object_set(given, ORIGINAL_LENGTH, json_object_get(config, ORIGINAL_LENGTH));
    config_imply(given, ORIGINAL_LENGTH, json_incref(json_object_get(config, "max_position_embeddings")));
    return take_keys(scaling, given, type->required, true, error) &&
           take_keys(scaling, given, type->optional, false, error) && check_values(type, scaling, config, pairs, error);
}

static bool settle_scaling(json_t *config, json_t *given, int pairs, bool is_phi, GError **error)
{
    static const char *const names_of_longrope[] = {"longrope", "su", "yarn", NULL};
    const char *name = type_of(given) ? json_string_value(type_of(given)) ?: "" : "default";
    const Scaling *type = scaling_find(is_phi && g_strv_contains(names_of_longrope, name) ? "longrope" : name);
    g_autofree char *shown = type_of(given) ? json_to_line(type_of(given)) : g_strdup("\"default\"");
    g_autoptr(json_t) scaling = type ? json_object() : json_null();

    if (type ? is_phi != (type->scale == scale_longrope) : !g_str_equal(name, "default"))
        return fail(error, SPIN_ERROR_INPUT, "rope_type %s is not supported; use one of: default, %s", shown,
                    is_phi ? "longrope" : "linear, llama3, yarn");
    if (type && !take_type(scaling, given, type, config, pairs, error))
        return false;
    json_object_del(given, "rope_type");
    json_object_del(given, "type");
    json_object_del(given, ORIGINAL_LENGTH);
    if (json_object_size(given) > 0)
        return fail(error, SPIN_ERROR_INPUT,
                    "rope_type %s has no key \"%s\"; give rope_scaling without it in model.config", shown,
                    json_object_iter_key(json_object_iter(given)));
    json_object_set(config, "rope_scaling", scaling);
    return true;
}

bool rope_settle(json_t *config, int head_width, bool is_phi, GError **error)
{
    json_t *given = json_object_get(config, "rope_scaling"), *partial = json_object_get(config, PARTIAL_ROTARY);

    if (!is_phi && partial && !json_is_null(partial) && json_number_value(partial) != 1)
        return fail(error, SPIN_ERROR_INPUT, PARTIAL_ROTARY " is not supported, except as 1");

    int rotated = json_number_value(partial) > 1 ? 0 : rotary_width_of(config, head_width);

    if (rotated == 0 || rotated % 2)
        return fail(error, SPIN_ERROR_INPUT,
                    PARTIAL_ROTARY " must be at most 1, and leave an even number of a head's %d elements to rotate",
                    head_width);
    if (json_object_get(config, "rope_parameters"))
        return fail(error, SPIN_ERROR_INPUT,
                    "rope_parameters may have only full_attention and sliding_attention, and the second only a "
                    "rope_theta");
    if (json_is_null(given))
        return true;
    if (!json_is_object(given))
        return fail(error, SPIN_ERROR_INPUT, "rope_scaling or rope_parameters must be null or a mapping");
    if (settle_scaling(config, given, rotated / 2, is_phi, error))
        return true;
    g_prefix_error(error, "rope_scaling or rope_parameters: ");
    return false;
}
