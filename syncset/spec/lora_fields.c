/* The fields of `spec.train.lora`, which also read an adapter's own configuration. */
#include "syncset/spec/field_tables.h"
#include "syncset/spec/lora_spec.h"

/* clang-format off */
#define LORA(name, type) #name, type, offsetof(LoraSpec, name)

/* These change the experiment only through the adapter that they come to, which is what an edit is judged by. */
const Field lora_fields[] = {
    {LORA(r, FIELD_INTEGER), "The rank.", "8", .min = 1, .max = 4096},
    {LORA(lora_alpha, FIELD_NUMBER), "The adapter's output is scaled by this / `r`.", "8", .min = 1e-6, .max = 1e6},
    {LORA(lora_dropout, FIELD_NUMBER), "Dropout on the adapter's input.", "0", .max = 0.999},
    {LORA(use_rslora, FIELD_BOOL), "Scale by `lora_alpha` / √`r`.", "false"},
    {LORA(target_modules, FIELD_TEXT_OR_LIST),
     "Linear layers: a list of the last parts of their names, a regular expression for whole names, or `all-linear`.",
     .otherwise = "PEFT's for the family"},
    {LORA(exclude_modules, FIELD_TEXT_OR_LIST), "Layers to leave out of those: a list or a regular expression."},
    {LORA(modules_to_save, FIELD_TEXT_LIST), "Modules that train whole, and are saved with the adapter.",
     .otherwise = "a classifier's head"},
    {LORA(bias, FIELD_CHOICE), "Which of the model's biases train.", "none", WORDS("none", "all", "lora_only")},
    {LORA(init_lora_weights, FIELD_CHOICE), "A starts uniform or normal; B starts at zero.", "true",
     WORDS("true", "gaussian")},
    {LORA(task_type, FIELD_CHOICE), "Must agree with `task`.", .otherwise = "that of `task`",
     WORDS("CAUSAL_LM", "SEQ_2_SEQ_LM", "SEQ_CLS")},

    INERT("auto_mapping"), INERT("base_model_name_or_path"), INERT("fan_in_fan_out"), INERT("inference_mode"),
    INERT("megatron_core"), INERT("peft_version"), INERT("qalora_group_size"), INERT("revision"),
    INERT("runtime_config"),

    PLANNED("alora_invocation_tokens"), PLANNED("alpha_pattern"), PLANNED("arrow_config"), PLANNED("corda_config"),
    PLANNED_BUT("ensure_weight_tying", "false"), PLANNED("eva_config"), PLANNED("layer_replication"),
    PLANNED("layers_pattern"), PLANNED("layers_to_transform"), PLANNED("loftq_config"),
    PLANNED_BUT("lora_bias", "false"), PLANNED("megatron_config"), PLANNED_BUT("peft_type", "LORA"),
    PLANNED("rank_pattern"), PLANNED("target_parameters"), PLANNED("trainable_token_indices"),
    PLANNED_BUT("use_dora", "false"), PLANNED_BUT("use_qalora", "false"),
    {0},
};
/* clang-format on */

LoraSpec lora_spec_decode(json_t *canonical)
{
    LoraSpec lora;

    fields_decode(lora_fields, canonical, &lora);
    return lora;
}

/* PEFT writes every key that it has, and each of its releases has more. */
static void drop_keys_that_are_off(json_t *config)
{
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe (config, next, key, value)
        if (json_is_null(value) || json_is_false(value) || (json_is_array(value) && !json_array_size(value)) ||
            (json_is_object(value) && !json_object_size(value)))
            json_object_del(config, key);
}

json_t *lora_config_read(const char *path, GError **error)
{
    g_autoptr(json_t) config = json_read_file(path, error);
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(YamlFile) nodes = yaml_file_new();

    if (!config)
        return NULL;
    if (g_strcmp0(json_get_string(config, "peft_type"), "LORA") != 0) {
        fail(error, SPIN_ERROR_INPUT, "%s: peft_type must be \"LORA\", the only kind of adapter that is supported",
             path);
        return NULL;
    }
    drop_keys_that_are_off(config);
    return fields_read(lora_fields, yaml_from_json(nodes, config), &(Source){path, "/", notes}, error);
}
