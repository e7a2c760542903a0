#include "trainer/model/config.h"

#include <math.h>

#include "syncset/base/suggest.h"
#include "trainer/model/model.h"

/* Keeps every size in bytes far inside int64_t. */
#define MOST_PARAMETERS INT64_C(1000000000000)

static const ConfigKey common_keys[] = {
    {"model_type", KEY_TEXT},
    {"architectures", KEY_INERT},
    {"bos_token_id", KEY_INERT},
    {"eos_token_id", KEY_INERT},
    {"pad_token_id", KEY_INERT},
    {"use_cache", KEY_INERT},
    {"task_specific_params", KEY_INERT},
    {"transformers_version", KEY_INERT},
    {0},
};

/* They describe the files that a model came from, not those that training writes. */
static const char *const stale_keys[] = {"torch_dtype", "_name_or_path", "transformers_version"};
/* Transformers would build another network than the family's. */
static const char *const refused_keys[] = {"quantization_config", "pruned_heads", "auto_map", NULL};

static const ConfigKey *key_find(const ConfigKey *keys, const char *name)
{
    for (const ConfigKey *key = keys; key->name; key++)
        if (g_str_equal(key->name, name) || g_strcmp0(key->alias, name) == 0)
            return key;
    return NULL;
}

static bool refuse_unknown_key(const Family *family, const char *name, GError **error)
{
    g_autoptr(GPtrArray) known = g_ptr_array_new();

    for (const ConfigKey *key = family->keys; key->name; key++)
        g_ptr_array_add(known, (char *)key->name);
    for (const ConfigKey *key = common_keys; key->name; key++)
        g_ptr_array_add(known, (char *)key->name);
    g_ptr_array_add(known, NULL);

    g_autofree char *hint = suggestion(name, (const char *const *)known->pdata);
    return fail(error, SPIN_ERROR_INPUT, "unknown key \"%s\" for a %s model%s", name, family->model_type, hint);
}

/* Published configurations are full of keys that Transformers no longer reads, so only the user's own are strict. */
static bool merge(json_t *config, const Family *family, const json_t *source, bool strict, GError **error)
{
    g_autoptr(json_t) settings = json_deep_copy(source);
    const char *name;
    json_t *value;

    if (strict)
        json_object_del(settings, "architectures"); /* it is the family's, and says nothing about stored weights */
    if (settings && family->spell_out)
        family->spell_out(settings);
    json_object_foreach (settings, name, value) {
        const ConfigKey *key = key_find(family->keys, name);
        bool is_refused = g_strv_contains(refused_keys, name);

        if (!key && strict && !is_refused && !key_find(common_keys, name))
            return refuse_unknown_key(family, name, error);
        if (json_is_null(value) && (key ? !key->fallback && key->kind != KEY_INERT : strict && is_refused))
            json_object_del(config, name);
        else
            json_object_set(config, key ? key->name : name, value);
    }
    return true;
}

/* What the value should have been, or NULL if it is right. */
static const char *fault_of(const json_t *value, KeyKind kind, int64_t vocabulary)
{
    double number = json_number_value(value);
    bool is_count = json_is_number(value) && number >= 1 && number <= LARGEST_COUNT && number == (int)number;
    bool is_probability = json_is_number(value) && number >= 0 && number < 1;
    bool is_index = json_is_integer(value) && fabs(number + 0.5) < (double)vocabulary;

    switch (kind) {
    case KEY_COUNT:
        return is_count ? NULL : "a whole number from 1 to 16777216";
    case KEY_OPTIONAL_COUNT:
        return is_count || json_is_null(value) ? NULL : "null or a whole number from 1 to 16777216";
    case KEY_POSITIVE:
        return number > 0 ? NULL : "a number above 0";
    case KEY_PROBABILITY:
        return is_probability ? NULL : "at least 0 and below 1";
    case KEY_OPTIONAL_PROBABILITY:
        return is_probability || json_is_null(value) ? NULL : "null, or at least 0 and below 1";
    case KEY_FLAG:
        return json_is_boolean(value) ? NULL : "true or false";
    case KEY_TEXT:
        return json_is_string(value) ? NULL : "a string";
    case KEY_TOKEN:
        return is_index && number >= 0 ? NULL : "an id below vocab_size";
    case KEY_OPTIONAL_TOKEN:
        return is_index || json_is_null(value) ? NULL : "null or an id below vocab_size";
    case KEY_COMPOUND:
    case KEY_INERT:
        break;
    }
    return NULL;
}

/* Transformers checks types, so 1e2 becomes 100 where it wants a count and 1 becomes 1.0 where it wants a real. */
bool config_settle_value(json_t *config, const ConfigKey *key, GError **error)
{
    const json_t *value = json_object_get(config, key->name);
    const char *fault = value ? fault_of(value, key->kind, json_get_int(config, "vocab_size")) : NULL;

    if (fault) {
        g_autofree char *text = json_to_line(value);
        return fail(error, SPIN_ERROR_INPUT, "%s must be %s, not %s", key->name, fault, text);
    }
    if (json_is_real(value) && (key->kind == KEY_COUNT || key->kind == KEY_OPTIONAL_COUNT))
        json_object_set_new(config, key->name, json_integer((json_int_t)json_real_value(value)));
    else if (json_is_number(value) &&
             (key->kind == KEY_POSITIVE || key->kind == KEY_PROBABILITY || key->kind == KEY_OPTIONAL_PROBABILITY))
        json_object_set_new(config, key->name, json_real(json_number_value(value)));
    return true;
}

static const Family *choose_family(const json_t *stored, const json_t *overrides, GError **error)
{
    const json_t *named = json_object_get(overrides, "model_type") ?: json_object_get(stored, "model_type");
    const Family *family = named ? family_find(json_string_value(named)) : stored ? NULL : &gpt2_family;

    if (!family) {
        g_autofree char *type = named ? json_to_line(named) : NULL;
        g_autofree char *names = family_names(UNSET);

        if (type)
            fail(error, SPIN_ERROR_INPUT, "model_type %s is not supported; the engine trains: %s", type, names);
        else
            fail(error, SPIN_ERROR_INPUT, "config.json has no model_type; the engine trains: %s", names);
    }
    return family;
}

static json_t *defaults_of(const Family *family)
{
    json_t *config = json_pack("{ss}", "model_type", family->model_type);

    for (const ConfigKey *key = family->keys; key->name; key++)
        if (key->fallback)
            json_object_set_new(config, key->name, json_loads(key->fallback, JSON_DECODE_ANY, NULL));
    return config;
}

static void adopt_vocabulary(json_t *config, const Vocabulary *vocabulary, bool has_own)
{
    if (!has_own || json_get_int(config, "vocab_size") < vocabulary->size)
        json_object_set_new(config, "vocab_size", json_integer(vocabulary->size));
    if (!has_own) {
        g_autoptr(json_t) end = vocabulary->end_of_text == UNSET ? json_null() : json_integer(vocabulary->end_of_text);
        json_object_set(config, "bos_token_id", end);
        json_object_set(config, "eos_token_id", end);
    }
}

static bool check_config(json_t *config, const Family *family, const Vocabulary *vocabulary, GError **error)
{
    for (const ConfigKey *key = family->keys; key->name; key++)
        if (!config_settle_value(config, key, error))
            return false;
    for (const char *const *key = refused_keys; *key; key++)
        if (json_object_size(json_object_get(config, *key)) > 0)
            return fail(error, SPIN_ERROR_INPUT,
                        "%s is not supported; if this is a plain %s model all the same, set it to null in model.config",
                        *key, family->model_type);
    if (json_get_int(config, "vocab_size") < vocabulary->size)
        return fail(error, SPIN_ERROR_INPUT,
                    "vocab_size is %" G_GINT64_FORMAT ", but the tokenizer has %" G_GINT64_FORMAT
                    " tokens; raise it or leave it out",
                    json_get_int(config, "vocab_size"), vocabulary->size);
    return family->check(config, error);
}

json_t *model_config_resolve(const json_t *stored, const json_t *overrides, const Vocabulary *vocabulary,
                             GError **error)
{
    const Family *family = choose_family(stored, overrides, error);

    if (!family)
        return NULL;

    g_autoptr(json_t) config = defaults_of(family);
    merge(config, family, stored, false, NULL);
    adopt_vocabulary(config, vocabulary, stored != NULL);
    if (!merge(config, family, overrides, true, error) || !check_config(config, family, vocabulary, error))
        return NULL;
    if (model_parameters(config) > MOST_PARAMETERS) {
        fail(error, SPIN_ERROR_INPUT, "the model is too large: it has more than a trillion parameters");
        return NULL;
    }

    for (size_t i = 0; i < G_N_ELEMENTS(stale_keys); i++)
        json_object_del(config, stale_keys[i]);
    json_object_set_new(config, "architectures", json_pack("[s]", family->architecture));
    json_object_set_new(config, "dtype", json_string("float32"));
    return g_steal_pointer(&config);
}

void config_imply(json_t *settings, const char *key, json_t *value)
{
    if (json_object_get(settings, key))
        json_decref(value);
    else
        json_object_set_new(settings, key, value);
}

bool config_check_at_most(const json_t *config, const char *key, int most, GError **error)
{
    return json_get_int(config, key) <= most ||
           fail(error, SPIN_ERROR_INPUT, "%s is too large; the most is %d", key, most);
}

bool config_check_multiple(const json_t *config, const char *key, const char *of, GError **error)
{
    int whole = (int)json_get_int(config, key), part = (int)json_get_int(config, of);

    return part == 0 || whole % part == 0 ||
           fail(error, SPIN_ERROR_INPUT, "%s (%d) must be a multiple of %s (%d)", key, whole, of, part);
}

bool config_activation(const json_t *config, const char *key, Activation *activation, GError **error)
{
    static const struct {
        const char *name;
        Activation activation;
    } known[] = {
        {"gelu_new", ACTIVATION_GELU_TANH},  {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu", ACTIVATION_GELU_ERF},
        {"relu", ACTIVATION_RELU},           {"silu", ACTIVATION_SILU},
        {"swish", ACTIVATION_SILU},
    };
    const char *name = json_get_string(config, key);
    g_autoptr(GString) names = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        if (g_str_equal(name, known[i].name)) {
            *activation = known[i].activation;
            return true;
        }
        g_string_append_printf(names, "%s%s", i ? ", " : "", known[i].name);
    }
    return fail(error, SPIN_ERROR_INPUT, "%s \"%s\" is not supported; use one of: %s", key, name, names->str);
}

static const Family *family_of(const json_t *config)
{
    return family_find(json_get_string(config, "model_type"));
}

TrainTask model_task(const json_t *config)
{
    return family_of(config)->task;
}

static int64_t window_of(const json_t *config)
{
    const Family *family = family_of(config);

    return (family->window ? family->window(config) : 0) ?: MOST_POSITIONS;
}

static bool refuse_task(const Family *family, int task, GError **error)
{
    static const char *const tasks[] = {
        [TASK_CAUSAL_LM] = "causal_lm",
        [TASK_SEQ2SEQ] = "seq2seq",
        [TASK_CLASSIFICATION] = "classification",
    };
    g_autofree char *others = family_names(task);

    return fail(
        error, SPIN_ERROR_INPUT,
        "train.task is %s, but a %s model is for %s; set train.task to that, or use a model whose model_type is: %s",
        tasks[task], family->model_type, tasks[family->task], others);
}

bool model_check_spec(const json_t *config, const TrainSpec *spec, GError **error)
{
    int64_t window = window_of(config);

    if (spec->task != (int)model_task(config))
        return refuse_task(family_of(config), spec->task, error);
    return window == MOST_POSITIONS || spec->data.max_length <= window ||
           fail(error, SPIN_ERROR_INPUT,
                "data.max_length is %" G_GINT64_FORMAT ", but the model's sliding_window of %" G_GINT64_FORMAT
                " is not supported in longer rows; lower data.max_length to that, or set sliding_window to null in "
                "model.config",
                spec->data.max_length, window);
}

int64_t model_max_length(const json_t *config)
{
    const char *key = family_of(config)->max_length_key;

    return MIN(key ? json_get_int(config, key) : MOST_POSITIONS, window_of(config));
}

int32_t model_decoder_start(const json_t *config)
{
    return (int32_t)json_get_int(config, "decoder_start_token_id");
}

int64_t model_parameters(const json_t *config)
{
    g_autoptr(Model) model = model_new(config);
    int64_t parameters = 0;

    for (size_t i = 0; i < model->weights->len; i++)
        parameters += weight_elements(model_weight(model, i));
    return parameters;
}
