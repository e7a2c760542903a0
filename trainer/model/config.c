#include "trainer/model/config.h"

#include "syncset/base/suggest.h"
#include "trainer/model/families/rope.h"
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

/* Those that a causal model has only with a classifier's head. */
static const ConfigKey head_keys[] = {LABEL_KEYS, {0}};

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
static bool merge(json_t *config, const Family *family, bool has_score, const json_t *source, bool strict,
                  GError **error)
{
    g_autoptr(json_t) settings = json_deep_copy(source);
    const char *name;
    json_t *value;

    if (strict)
        json_object_del(settings, "architectures"); /* it is the family's, and says nothing about stored weights */
    if (settings && family->spell_out)
        family->spell_out(settings);
    if (settings && has_score)
        labels_spell_out(settings);
    json_object_foreach (settings, name, value) {
        const ConfigKey *key = key_find(family->keys, name) ?: has_score ? key_find(head_keys, name) : NULL;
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

static const Family *choose_family(const json_t *stored, const json_t *overrides, GError **error)
{
    const json_t *named = json_object_get(overrides, "model_type") ?: json_object_get(stored, "model_type");
    const Family *family = named ? family_find(json_string_value(named)) : stored ? NULL : &gpt2_family;

    if (!family) {
        g_autofree char *type = named ? json_to_line(named) : NULL;
        g_autofree char *names = family_names(NULL);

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
    if (json_object_size(json_object_get(config, "quantization_config")) > 0)
        return fail(error, SPIN_ERROR_INPUT,
                    "quantization_config is not supported; name the model as it was before quantizing (as model.from "
                    "or --base, under an adapter), and Spin quantizes it with model.load_in_4bit or --load-in-4bit. If "
                    "its weights are not quantized, set the key to null in model.config");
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

static bool check_head(json_t *config, GError **error)
{
    for (const ConfigKey *key = head_keys; key->name; key++)
        if (!config_settle_value(config, key, error))
            return false;
    return labels_settle(config, error);
}

/* LlamaForCausalLM becomes LlamaForSequenceClassification. A model_type such as gemma3_text adds "Text" to it. */
static json_t *name_classifier(const Family *family)
{
    const char *name = family->architecture, *end = strstr(name, "ForCausalLM") ?: strstr(name, "LMHeadModel");

    return json_sprintf("%.*s%s" CLASSIFIER_SUFFIX, (int)(end - name), name,
                        g_str_has_suffix(family->model_type, "_text") ? "Text" : "");
}

json_t *model_config_resolve_for(int task, const json_t *stored, const json_t *overrides, const Vocabulary *vocabulary,
                                 GError **error)
{
    const Family *family = choose_family(stored, overrides, error);

    if (!family)
        return NULL;

    g_autoptr(json_t) config = defaults_of(family);
    bool has_score =
        family->kind->is_causal && (task == UNSET ? config_is_of_classifier(stored) : task == TASK_CLASSIFICATION);

    merge(config, family, has_score, stored, false, NULL);
    labels_yield_to_problem(config, overrides);
    adopt_vocabulary(config, vocabulary, stored != NULL);
    if (!merge(config, family, has_score, overrides, true, error) || !check_config(config, family, vocabulary, error) ||
        (has_score && !check_head(config, error)))
        return NULL;
    json_object_set_new(config, "architectures",
                        json_pack("[o]", has_score ? name_classifier(family) : json_string(family->architecture)));
    if (model_parameters(config) > MOST_PARAMETERS) {
        fail(error, SPIN_ERROR_INPUT, "the model is too large: it has more than a trillion parameters");
        return NULL;
    }

    for (size_t i = 0; i < G_N_ELEMENTS(stale_keys); i++)
        json_object_del(config, stale_keys[i]);
    json_object_set_new(config, "dtype", json_string("float32"));
    return g_steal_pointer(&config);
}

bool model_config_is_multimodal(const json_t *stored)
{
    return g_strcmp0(json_get_string(stored, "model_type"), "gemma3") == 0 &&
           json_is_object(json_object_get(stored, "text_config"));
}

json_t *model_config_of_language_model(json_t *stored)
{
    static const char *const outer_keys[] = {"bos_token_id",        "eos_token_id",        "pad_token_id",
                                             "tie_word_embeddings", "quantization_config", "auto_map"};

    if (!model_config_is_multimodal(stored))
        return json_incref(stored);

    json_t *text = json_deep_copy(json_object_get(stored, "text_config"));

    config_imply(text, "model_type", json_string(gemma3_family.model_type));
    for (size_t i = 0; i < G_N_ELEMENTS(outer_keys); i++)
        if (!json_is_null(json_object_get(stored, outer_keys[i])))
            json_object_set(text, outer_keys[i], json_object_get(stored, outer_keys[i]));
    return text;
}

json_t *model_config_resolve(const json_t *stored, const json_t *overrides, const Vocabulary *vocabulary,
                             GError **error)
{
    return model_config_resolve_for(UNSET, stored, overrides, vocabulary, error);
}

const ModelKind *model_kind(const json_t *config)
{
    return kind_with_head(model_family(config)->kind, config);
}

/* A table of positions or tokens has the same first rows at any size. */
static bool changes_outputs(const Family *family, const ConfigKey *key)
{
    static const char *const others[] = {"pad_token_id", "vocab_size", "reorder_and_upcast_attn",
                                         "num_labels",   "id2label",   "label2id",
                                         "problem_type", NULL};

    return key->kind != KEY_INERT && key->kind != KEY_PROBABILITY && key->kind != KEY_OPTIONAL_PROBABILITY &&
           g_strcmp0(key->name, family->max_length_key) != 0 && !g_str_has_prefix(key->name, "initializer_") &&
           !g_strv_contains(others, key->name);
}

const char *model_config_difference(const json_t *config, const json_t *other)
{
    const Family *family = model_family(config);

    if (family != model_family(other))
        return "model_type";
    for (const ConfigKey *key = family->keys; key->name; key++) {
        const json_t *ours = json_object_get(config, key->name), *theirs = json_object_get(other, key->name);

        if (changes_outputs(family, key) && ours && theirs && !json_equal(ours, theirs))
            return key->name;
    }
    if (rope_depends_on_max_length(config) && model_max_length(config) != model_max_length(other))
        return family->max_length_key;
    return model_first_position(config) != model_first_position(other) ? "pad_token_id" : NULL;
}

int64_t model_max_length(const json_t *config)
{
    const char *key = model_family(config)->max_length_key;

    return key ? json_get_int(config, key) - model_first_position(config) : MOST_POSITIONS;
}

int64_t model_token_types(const json_t *config)
{
    return key_find(model_family(config)->keys, "type_vocab_size") ? json_get_int(config, "type_vocab_size") : 0;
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
