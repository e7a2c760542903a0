#include "trainer/model/adapter.h"

#include <math.h>

#include "syncset/base/suggest.h"
#include "trainer/model/adapted_tables.h"
#include "trainer/model/families/declare.h"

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

static bool selects(const Selector *selector, const char *module)
{
    return selector->pattern ? g_regex_match(selector->pattern, module, 0, NULL)
                             : any_name(selector->names, module, has_tail);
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

static bool matches_tail(const char *module, const char *key)
{
    g_autofree char *pattern = g_strdup_printf("\\A(.*\\.)?(%s)\\z", key);

    return g_regex_match_simple(pattern, module, 0, 0);
}

/* The first key of `rank_pattern` or `alpha_pattern` that matches a tail of the module gives its number. */
static double number_for(const char *module, json_t *patterns, double otherwise)
{
    const char *key;
    json_t *number;

    json_object_foreach (patterns, key, number)
        if (matches_tail(module, key))
            return json_number_value(number);
    return otherwise;
}

/* The number in the module's name after one of `layers_pattern`, or after any name but the first; or -1. */
static int64_t layer_of(const char *module, const json_t *layers_pattern)
{
    size_t count = json_is_string(layers_pattern) ? 1 : json_array_size(layers_pattern);

    for (size_t i = 0; i < MAX(count, 1); i++) {
        const char *name = json_string_value(json_array_get(layers_pattern, i) ?: layers_pattern);
        g_autofree char *pattern =
            g_strdup_printf("\\A(?:%s.*?\\.)%s\\.(?<layer>\\d+)\\.", name ? "|" : "", name ?: "[^.]*");
        g_autoptr(GRegex) regex = g_regex_new(pattern, 0, 0, NULL);
        g_autoptr(GMatchInfo) match = NULL;
        g_autofree char *layer =
            regex && g_regex_match(regex, module, 0, &match) ? g_match_info_fetch_named(match, "layer") : NULL;

        if (layer && *layer)
            return g_ascii_strtoll(layer, NULL, 10);
    }
    return -1;
}

static bool is_named(const char *module, const char *name)
{
    return g_str_equal(module, name);
}

/* A target that is named in full is taken in any layer. */
static bool is_in_chosen_layer(const char *module, const LoraSpec *lora)
{
    const json_t *layers = lora->layers_to_transform;
    size_t count = json_is_integer(layers) ? 1 : json_array_size(layers);

    if (count == 0 || any_name(lora->target_modules, module, is_named))
        return true;

    int64_t layer = layer_of(module, lora->layers_pattern);
    for (size_t i = 0; i < count; i++)
        if (json_integer_value(json_array_get(layers, i) ?: layers) == layer)
            return true;
    return false;
}

static void add_low_rank(Model *model, Weight *weight, const char *module, const LoraSpec *lora)
{
    double r = number_for(module, lora->rank_pattern, (double)lora->r);
    bool in_out = weight->role == ROLE_LINEAR_IN_OUT;
    int64_t in = in_out ? weight->rows : weight->columns, out = in_out ? weight->columns : weight->rows;
    Weight a = {.rows = (int64_t)r, .columns = in};

    if (lora->init_lora_weights == LORA_INIT_GAUSSIAN)
        a.deviation = 1 / (float)r;
    else
        a.uniform_bound = 1 / sqrtf((float)in);
    weight->low_rank.a = declare_factor(model, module, "lora_A", a);
    weight->low_rank.b = declare_factor(model, module, "lora_B", (Weight){.rows = out, .columns = a.rows});
    weight->low_rank.scale =
        (float)(number_for(module, lora->alpha_pattern, lora->lora_alpha) / (lora->use_rslora ? sqrt(r) : r));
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

static bool adapt(Model *model, const LoraSpec *lora, GError **error)
{
    g_autoptr(json_t) target_modules = targets_of(model, lora);
    g_auto(Selector) targets = {0}, excluded = {0};
    size_t n_base_weights = model->weights->len;

    if (!selector_init(&targets, "target_modules", target_modules, error) ||
        !selector_init(&excluded, "exclude_modules", lora->exclude_modules, error))
        return false;
    if (lora->task_type != UNSET && lora->task_type != (int)model->kind->task)
        return fail(error, SPIN_ERROR_INPUT, "lora.task_type is not the task of a %s model; leave it out",
                    model->family->model_type);
    if (!model->kind->is_classifier && selects(&targets, OUTPUT_HEAD) && !selects(&excluded, OUTPUT_HEAD))
        return refuse_target(OUTPUT_HEAD, error);
    for (size_t i = 0; i < n_base_weights; i++) {
        Weight *weight = model_weight(model, i);
        g_autofree char *module = module_of(weight);
        bool is_saved = weight->is_task_head || any_name(lora->modules_to_save, module, lies_in);
        bool is_target =
            !is_saved && selects(&targets, module) && !selects(&excluded, module) && is_in_chosen_layer(module, lora);
        bool is_bias = g_str_equal(last_part(weight->name), "bias");

        if (count_named_levels(lora->modules_to_save, module) > 1)
            return fail(error, SPIN_ERROR_INPUT,
                        "lora.modules_to_save takes in %s twice, as one of them holds another; keep the outer one",
                        module);
        if (weight->is_task_head && strchr(module, '.') && any_name(lora->modules_to_save, module, has_tail))
            return fail(error, SPIN_ERROR_INPUT,
                        "lora.modules_to_save takes in %s, but PEFT saves a classifier's head only whole; leave that "
                        "out, since the head always trains",
                        module);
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

/* Beside linear layers in 4 bits, or with a large vocabulary, embeddings in fp32 would be much of the memory. */
static void quantize(const Family *family, Weight *weight, Quantization quantization)
{
    bool may_round = is_nf4(quantization) || (weight->is_frozen && family->is_published_in_bf16);

    if (is_linear(weight) && !(is_nf4(quantization) && weight->is_never_in_4bit))
        weight->quantization = quantization;
    weight->has_rounded_lookups = may_round && weight->row_meaning == ROWS_VOCABULARY;
}

Model *adapted_model_new(const json_t *config, json_t *lora, Quantization quantization, GError **error)
{
    LoraSpec spec = lora ? lora_spec_decode(lora) : (LoraSpec){0};
    g_autoptr(Model) model = adapted_tables_base_new(config, &spec);

    if (lora && !(lora_spec_check(lora, "lora", &(Source){0}, NULL, error) && adapt(model, &spec, error) &&
                  adapted_tables_declare(model, config, &spec, error)))
        return NULL;
    for (size_t i = 0; i < model->weights->len; i++)
        if (model_weight(model, i)->is_frozen || !lora)
            quantize(model->family, model_weight(model, i), quantization);
    return g_steal_pointer(&model);
}

static bool check_name(const Model *model, const char *key, const char *name, GError **error)
{
    /* PEFT adds these to the `modules_to_save` of every classifier. */
    static const char *const classifier_heads[] = {"classifier", "score", "pre_classifier", NULL};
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
    if (model->kind->is_classifier ? is_saved && g_strv_contains(classifier_heads, name)
                                   : g_str_equal(name, OUTPUT_HEAD))
        return true;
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

static bool check_keys_match(const GPtrArray *adapted, const json_t *lora, const char *name, GError **error)
{
    const char *key;
    json_t *number;

    json_object_foreach (json_object_get(lora, name), key, number) {
        bool matches = false;

        for (guint i = 0; i < adapted->len && !matches; i++)
            matches = matches_tail(adapted->pdata[i], key);
        if (!matches)
            return fail(error, SPIN_ERROR_INPUT, "lora.%s: \"%.80s\" matches no layer that is adapted, such as %s",
                        name, key, (char *)adapted->pdata[0]);
    }
    return true;
}

static bool check_blocks_exist(const GPtrArray *adapted, const json_t *lora, GError **error)
{
    const json_t *layers = json_object_get(lora, "layers_to_transform");
    g_autoptr(GHashTable) blocks = g_hash_table_new(NULL, NULL);

    for (guint i = 0; json_array_size(layers) && i < adapted->len; i++)
        g_hash_table_add(blocks,
                         GSIZE_TO_POINTER(layer_of(adapted->pdata[i], json_object_get(lora, "layers_pattern"))));
    for (size_t i = 0; i < json_array_size(layers); i++) {
        json_int_t block = json_integer_value(json_array_get(layers, i));

        if (!g_hash_table_contains(blocks, GSIZE_TO_POINTER(block)))
            return fail(error, SPIN_ERROR_INPUT,
                        "lora.layers_to_transform: no block %lld has a layer to adapt; blocks are counted from 0",
                        block);
    }
    return true;
}

bool adapter_check_choices(const Model *model, const json_t *lora, GError **error)
{
    g_autoptr(GPtrArray) adapted = g_ptr_array_new_with_free_func(g_free);

    for (size_t i = 0; i < model->weights->len; i++)
        if (model_weight(model, i)->low_rank.a)
            g_ptr_array_add(adapted, module_of(model_weight(model, i)));
    return check_keys_match(adapted, lora, "rank_pattern", error) &&
           check_keys_match(adapted, lora, "alpha_pattern", error) && check_blocks_exist(adapted, lora, error);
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

static json_t *number_as_typed(double number)
{
    return number == floor(number) ? json_integer((json_int_t)number) : json_real(number);
}

/* Patterns may overlap, and a file does not keep their order, so each layer that they set is named in full. */
static void describe_pattern(const Model *model, json_t *config, const char *key)
{
    json_t *patterns = json_object_get(config, key), *by_layer = json_object();

    for (size_t i = 0; i < model->weights->len; i++) {
        g_autofree char *module = module_of(model_weight(model, i));
        double number = model_weight(model, i)->low_rank.a ? number_for(module, patterns, 0) : 0;

        if (number > 0)
            json_object_set_new(by_layer, module, number_as_typed(number));
    }
    json_object_set_new(config, key, by_layer);
    if (json_object_size(by_layer) == 0)
        json_object_del(config, key);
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
        /* PEFT saves a head of several layers as one module, and would wrap a layer that is named too a second time. */
        if (weight->is_task_head && !any_name(saved, module, lies_in))
            json_array_append_new(saved, json_stringn(module, strcspn(module, ".")));
    }
    json_object_update_new(config,
                           json_pack("{ss ss sb sb so so}", "peft_type", "LORA", "task_type",
                                     model->kind->peft_task_type, "inference_mode", true, "fan_in_fan_out", in_out,
                                     "target_modules", describe_targets(model, &spec), "modules_to_save", saved));
    if (json_array_size(saved) == 0)
        json_object_set_new(config, "modules_to_save", json_null());
    if (spec.init_lora_weights == LORA_INIT_UNIFORM)
        json_object_set_new(config, "init_lora_weights", json_true());
    json_object_set_new(config, "lora_alpha", number_as_typed(spec.lora_alpha));
    describe_pattern(model, config, "rank_pattern");
    describe_pattern(model, config, "alpha_pattern");
    adapted_tables_describe(model, config);
    if (!spec.ensure_weight_tying)
        json_object_del(config, "ensure_weight_tying");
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
