#include "trainer/model/adapter.h"

#include <math.h>

#include "syncset/base/suggest.h"
#include "trainer/model/declare.h"

/* A module of Transformers even where it has no weight of its own. */
#define OUTPUT_HEAD "lm_head"

/* The modules that one of LoraConfig's keys names. */
typedef struct {
    const json_t *names; /* or NULL */
    GRegex *pattern;     /* or NULL */
} Selector;

static void selector_clear(Selector *selector)
{
    g_clear_pointer(&selector->pattern, g_regex_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Selector, selector_clear)

static bool is_all_linear(const json_t *targets)
{
    return json_is_string(targets) && g_ascii_strcasecmp(json_string_value(targets), LORA_ALL_LINEAR) == 0;
}

static bool selector_init(Selector *selector, const char *key, const json_t *value, GError **error)
{
    g_autoptr(GError) fault = NULL;

    if (!json_is_string(value)) {
        selector->names = value;
        return true;
    }

    g_autofree char *whole = g_strdup_printf("\\A(?:%s)\\z", json_string_value(value));
    selector->pattern = g_regex_new(whole, 0, 0, &fault);
    return selector->pattern ||
           fail(error, SPIN_ERROR_INPUT, "lora.%s is text, and so a regular expression: %s", key, fault->message);
}

/* "h.0.attn" has the tails "attn", "0.attn" and itself. */
static bool has_tail(const char *module, const char *tail)
{
    return g_str_has_suffix(module, tail) &&
           (strlen(module) == strlen(tail) || module[strlen(module) - strlen(tail) - 1] == '.');
}

/* Whether `name` is a tail of the module or of one that holds it. */
static bool lies_in(const char *module, const char *name)
{
    g_autofree char *path = g_strconcat(".", module, ".", NULL), *part = g_strconcat(".", name, ".", NULL);

    return strstr(path, part);
}

static bool any_name(const json_t *names, const char *module, bool (*matches)(const char *, const char *))
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (matches(module, json_string_value(json_array_get(names, i))))
            return true;
    return false;
}

static bool selects(const Selector *selector, const char *module)
{
    return selector->pattern ? g_regex_match(selector->pattern, module, 0, NULL)
                             : any_name(selector->names, module, has_tail);
}

/* "weight" or "bias", of a weight's name; or a module's own name. */
static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');

    return dot ? dot + 1 : name;
}

static char *module_of(const Weight *weight)
{
    return g_strndup(weight->name, MAX(last_part(weight->name) - weight->name - 1, 0));
}

static bool is_linear(const Weight *weight)
{
    return weight->role != ROLE_OTHER && !weight->is_task_head;
}

static json_t *targets_of(const Model *model, const LoraSpec *lora)
{
    if (lora->target_modules && !is_all_linear(lora->target_modules))
        return json_incref(lora->target_modules);

    json_t *names = json_array();
    for (const char *const *name = model->family->lora_targets; !lora->target_modules && *name; name++)
        json_array_append_new(names, json_string(*name));
    for (size_t i = 0; lora->target_modules && i < model->weights->len; i++) {
        g_autofree char *module = module_of(model_weight(model, i));

        if (is_linear(model_weight(model, i)) && !any_name(names, module, has_tail))
            json_array_append_new(names, json_string(last_part(module)));
    }
    return names;
}

static Weight *declare_factor(Model *model, const char *module, const char *name, Weight weight)
{
    weight.adapter_key = g_strdup_printf(ADAPTER_KEY_PREFIX "%s.%s.weight", module, name);
    weight.is_low_rank = true;
    return declare_weight(model, g_strdup(weight.adapter_key + strlen(ADAPTER_KEY_PREFIX)), weight);
}

static void add_low_rank(Model *model, Weight *weight, const char *module, const LoraSpec *lora)
{
    bool in_out = weight->role == ROLE_LINEAR_IN_OUT;
    int64_t in = in_out ? weight->rows : weight->columns, out = in_out ? weight->columns : weight->rows;
    Weight a = {.rows = lora->r, .columns = in};

    if (lora->init_lora_weights == LORA_INIT_GAUSSIAN)
        a.deviation = 1 / (float)lora->r;
    else
        a.uniform_bound = 1 / sqrtf((float)in);
    weight->low_rank.a = declare_factor(model, module, "lora_A", a);
    weight->low_rank.b = declare_factor(model, module, "lora_B", (Weight){.rows = out, .columns = lora->r});
    weight->low_rank.scale = (float)(lora->lora_alpha / (lora->use_rslora ? sqrt((double)lora->r) : (double)lora->r));
    weight->low_rank.dropout = lora->lora_dropout;
}

static bool refuse_target(const char *module, GError **error)
{
    return fail(error, SPIN_ERROR_INPUT,
                "lora.target_modules takes in %s, but only the linear layers inside the model can have an adapter; "
                "modules_to_save trains a module whole",
                module);
}

/* How many of the module and of those that hold it have one of the names. */
static int count_named_levels(const json_t *names, const char *module)
{
    g_autofree char *level = g_strdup(module);
    int count = 0;

    for (char *end = level + strlen(level); end; end = strrchr(level, '.')) {
        *end = '\0';
        count += any_name(names, level, has_tail);
    }
    return count;
}

/* PEFT trains a copy of a module, which the other users of its weight never see. */
static bool check_can_be_saved(const Model *model, const json_t *config, const LoraSpec *lora, const Weight *weight,
                               GError **error)
{
    g_autofree char *module = module_of(weight);
    const ModelKind *kind = model->family->kind;

    if (count_named_levels(lora->modules_to_save, module) > 1)
        return fail(error, SPIN_ERROR_INPUT,
                    "lora.modules_to_save takes in %s twice, as one of them holds another; keep the outer one", module);
    if (weight->row_meaning != ROWS_VOCABULARY || kind->is_classifier)
        return true;

    const char *other_use = json_get_bool(config, "tie_word_embeddings") ? "the output head (tie_word_embeddings)"
                            : kind->is_encoder_decoder && !g_str_equal(module, OUTPUT_HEAD)
                                ? "the embed_tokens of the encoder and the decoder"
                                : NULL;
    return !other_use || fail(error, SPIN_ERROR_INPUT,
                              "lora.modules_to_save: %s is also %s, and training it beside an adapter is not supported",
                              module, other_use);
}

static bool adapt(Model *model, const json_t *config, const LoraSpec *lora, GError **error)
{
    g_autoptr(json_t) target_modules = targets_of(model, lora);
    g_auto(Selector) targets = {0}, excluded = {0};
    size_t n_base_weights = model->weights->len;

    if (!selector_init(&targets, "target_modules", target_modules, error) ||
        !selector_init(&excluded, "exclude_modules", lora->exclude_modules, error))
        return false;
    if (lora->task_type != UNSET && lora->task_type != (int)model->family->kind->task)
        return fail(error, SPIN_ERROR_INPUT, "lora.task_type is not the task of a %s model; leave it out",
                    model->family->model_type);
    if (!model->family->kind->is_classifier && selects(&targets, OUTPUT_HEAD) && !selects(&excluded, OUTPUT_HEAD))
        return refuse_target(OUTPUT_HEAD, error);
    for (size_t i = 0; i < n_base_weights; i++) {
        Weight *weight = model_weight(model, i);
        g_autofree char *module = module_of(weight);
        bool is_saved = weight->is_task_head || any_name(lora->modules_to_save, module, lies_in);
        bool is_target = !is_saved && selects(&targets, module) && !selects(&excluded, module);
        bool is_bias = g_str_equal(last_part(weight->name), "bias");

        if (is_saved && !check_can_be_saved(model, config, lora, weight, error))
            return false;
        if (is_target && !is_bias && !is_linear(weight))
            return refuse_target(module, error);
        if (is_target && !is_bias)
            add_low_rank(model, weight, module, lora);
        weight->is_frozen =
            !is_saved && !(is_bias && (lora->bias == BIASES_ALL || (lora->bias == BIASES_OF_TARGETS && is_target)));
        weight->adapter_key = g_strdup_printf(ADAPTER_KEY_PREFIX "%s.%s%s", module, is_target ? "base_layer." : "",
                                              last_part(weight->name));
    }
    return model->weights->len > n_base_weights ||
           fail(error, SPIN_ERROR_INPUT, "lora.target_modules leaves no layer to adapt%s",
                targets.pattern ? "; as text it must match a layer's whole name, and a list such as [a, b] their ends"
                                : "");
}

Model *adapted_model_new(const json_t *config, json_t *lora, bool in_8bit, GError **error)
{
    g_autoptr(Model) model = model_new(config);

    if (lora) {
        LoraSpec spec = lora_spec_decode(lora);

        if (!adapt(model, config, &spec, error))
            return NULL;
    }
    for (size_t i = 0; in_8bit && i < model->weights->len; i++) {
        Weight *weight = model_weight(model, i);

        weight->is_quantized = is_linear(weight) && (weight->is_frozen || !lora);
    }
    return g_steal_pointer(&model);
}

static bool check_name(const Model *model, const char *key, const char *name, GError **error)
{
    bool is_saved = g_str_equal(key, "modules_to_save");
    g_autoptr(GPtrArray) known = g_ptr_array_new_with_free_func(g_free);

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);
        g_autofree char *module = module_of(weight);

        if (weight->is_low_rank)
            break;
        if (is_saved ? lies_in(module, name) : has_tail(module, name))
            return true;
        if ((is_saved || is_linear(weight)) &&
            !g_ptr_array_find_with_equal_func(known, last_part(module), g_str_equal, NULL))
            g_ptr_array_add(known, g_strdup(last_part(module)));
    }
    if (g_str_equal(name, OUTPUT_HEAD) && !model->family->kind->is_classifier)
        return !is_saved || fail(error, SPIN_ERROR_INPUT,
                                 "lora.modules_to_save: " OUTPUT_HEAD " is also the table of embeddings "
                                 "(tie_word_embeddings), and training it beside an adapter is not supported");
    g_ptr_array_add(known, NULL);

    g_autofree char *choices = g_strjoinv(", ", (char **)known->pdata);
    g_autofree char *hint = suggestion(name, (const char *const *)known->pdata);
    return fail(error, SPIN_ERROR_INPUT, "lora.%s: the model has no \"%.80s\"; it has %s%s", key, name, choices, hint);
}

bool adapter_check_names(const Model *model, const json_t *lora, GError **error)
{
    static const char *const keys[] = {"target_modules", "exclude_modules", "modules_to_save"};

    for (size_t k = 0; k < G_N_ELEMENTS(keys); k++) {
        const json_t *names = json_object_get(lora, keys[k]);

        for (size_t i = 0; i < json_array_size(names); i++)
            if (!check_name(model, keys[k], json_string_value(json_array_get(names, i)), error))
                return false;
    }
    return true;
}

/* A pattern becomes its layers' names: PEFT would refuse one that also matches a block or an activation. */
static json_t *describe_targets(const Model *model, const LoraSpec *lora)
{
    if (!json_is_string(lora->target_modules) || is_all_linear(lora->target_modules))
        return targets_of(model, lora);

    json_t *names = json_array();
    for (size_t i = 0; i < model->weights->len; i++) {
        g_autofree char *module = module_of(model_weight(model, i));

        if (model_weight(model, i)->low_rank.a)
            json_array_append_new(names, json_string(module));
    }
    return names;
}

json_t *adapter_describe(const Model *model, json_t *lora)
{
    LoraSpec spec = lora_spec_decode(lora);
    json_t *config = json_copy(lora), *saved = json_copy(spec.modules_to_save) ?: json_array();
    bool in_out = false;

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);
        g_autofree char *module = module_of(weight);

        in_out |= weight->role == ROLE_LINEAR_IN_OUT;
        if (weight->is_task_head && !any_name(saved, module, lies_in))
            json_array_append_new(saved, json_string(module));
    }
    json_object_update_new(config, json_pack("{ss ss sb sb so so}", "peft_type", "LORA", "task_type",
                                             model->family->kind->peft_task_type, "inference_mode", true,
                                             "fan_in_fan_out", in_out, "target_modules", describe_targets(model, &spec),
                                             "modules_to_save", saved));
    if (json_array_size(saved) == 0)
        json_object_set_new(config, "modules_to_save", json_null());
    if (spec.init_lora_weights == LORA_INIT_UNIFORM)
        json_object_set_new(config, "init_lora_weights", json_true());
    if (spec.lora_alpha == floor(spec.lora_alpha))
        json_object_set_new(config, "lora_alpha", json_integer((json_int_t)spec.lora_alpha));
    return config;
}

int64_t model_trained_parameters(const Model *model)
{
    int64_t parameters = 0;

    for (size_t i = 0; i < model->weights->len; i++)
        if (weight_trains(model_weight(model, i)))
            parameters += weight_elements(model_weight(model, i));
    return parameters;
}
