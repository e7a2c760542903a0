/* Qwen2 has biases on its queries, keys and values, and Qwen3 a norm on each head. Their later layers may slide. */
#include "trainer/model/families/decoder.h"

/* clang-format off */
#define QWEN_KEYS                                       \
    {"vocab_size", KEY_COUNT, "151936"},                \
    {"intermediate_size", KEY_COUNT, "22016"},          \
    {"num_key_value_heads", KEY_OPTIONAL_COUNT, "32"},  \
    {"max_position_embeddings", KEY_COUNT, "32768"},    \
    {"use_sliding_window", KEY_FLAG, "false"},          \
    {"sliding_window", KEY_OPTIONAL_COUNT, "4096"},     \
    {"max_window_layers", KEY_COMPOUND, "28"},          \
    {LAYER_TYPES, KEY_COMPOUND, "null"},                \
    LLAMA_LIKE_KEYS
/* clang-format on */

static const ConfigKey qwen2_keys[] = {{"head_dim", KEY_OPTIONAL_COUNT}, QWEN_KEYS, {0}};
static const ConfigKey qwen3_keys[] = {
    {"head_dim", KEY_COUNT, "128"}, {"attention_bias", KEY_FLAG, "false"}, QWEN_KEYS, {0}};

static void spell_out(json_t *settings)
{
    layer_types_follow(settings, (const char *const[]){"num_hidden_layers", "max_window_layers", NULL});
    if (json_get_bool(settings, "use_sliding_window"))
        config_imply(settings, LAYER_TYPES, json_null());
    rope_spell_out(settings);
}

static bool has_window(const json_t *config)
{
    return json_get_bool(config, "use_sliding_window") && json_get_int(config, "sliding_window") > 0;
}

static bool slides(const json_t *config, int layer)
{
    return layer >= json_get_int(config, "max_window_layers");
}

static bool check(json_t *config, GError **error)
{
    const json_t *full_layers = json_object_get(config, "max_window_layers");

    if (!decoder_check(config, error) || !layer_types_check(config, error))
        return false;
    if (!json_is_integer(full_layers) || json_integer_value(full_layers) < 0)
        return fail(error, SPIN_ERROR_INPUT, "max_window_layers must be a whole number, 0 or more");
    for (int i = 0; !has_window(config) && i < json_get_int(config, "num_hidden_layers"); i++)
        if (layer_is_sliding(config, i, false))
            return fail(error, SPIN_ERROR_INPUT,
                        LAYER_TYPES " has sliding layers, which need use_sliding_window and a sliding_window; set "
                                    "those, or set " LAYER_TYPES " to null");
    return true;
}

static void *declare_qwen2(Model *model, const json_t *config)
{
    return decoder_declare(model, config,
                           (DecoderDesign){.qkv_bias = true, .slides = has_window(config) ? slides : NULL});
}

static void *declare_qwen3(Model *model, const json_t *config)
{
    bool bias = json_get_bool(config, "attention_bias");

    return decoder_declare(
        model, config,
        (DecoderDesign){bias, bias, .has_head_norms = true, .slides = has_window(config) ? slides : NULL});
}

const Family qwen2_family = {
    DECODER_FIELDS("q_proj", "v_proj"),
    .model_type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .keys = qwen2_keys,
    .spell_out = spell_out,
    .check = check,
    .declare = declare_qwen2,
};

const Family qwen3_family = {
    DECODER_FIELDS("q_proj", "v_proj"),
    .model_type = "qwen3",
    .is_published_in_bf16 = true,
    .architecture = "Qwen3ForCausalLM",
    .keys = qwen3_keys,
    .spell_out = spell_out,
    .check = check,
    .declare = declare_qwen3,
};
