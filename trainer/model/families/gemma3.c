/* Gemma 3's text model. Most of its layers have a sliding window, and a RoPE with a smaller base. */
#include <math.h>

#include "trainer/model/families/decoder.h"

#define PATTERN "sliding_window_pattern"

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "262208"},
    {"hidden_size", KEY_COUNT, "2304"},
    {"intermediate_size", KEY_COUNT, "9216"},
    {"num_hidden_layers", KEY_COUNT, "26"},
    {"num_attention_heads", KEY_COUNT, "8"},
    {"num_key_value_heads", KEY_COUNT, "4"},
    {"head_dim", KEY_COUNT, "256"},
    {"hidden_activation", KEY_TEXT, "\"gelu_pytorch_tanh\""},
    {"max_position_embeddings", KEY_COUNT, "131072"},
    {"rms_norm_eps", KEY_POSITIVE, "1e-6"},
    {"tie_word_embeddings", KEY_FLAG, "true"},
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "0"},
    {"attention_bias", KEY_FLAG, "false"},
    {"query_pre_attn_scalar", KEY_COUNT, "256"},
    {"rope_theta", KEY_POSITIVE, "1e6"},
    {"rope_local_base_freq", KEY_POSITIVE, "10000"},
    {PARTIAL_ROTARY, KEY_COMPOUND},
    {"sliding_window", KEY_COUNT, "4096"},
    {PATTERN, KEY_COUNT, "6", "_" PATTERN},
    {LAYER_TYPES, KEY_COMPOUND, "null"},
    {"attn_logit_softcapping", KEY_COMPOUND},
    {"final_logit_softcapping", KEY_COMPOUND},
    {"use_bidirectional_attention", KEY_FLAG},
    {"cache_implementation", KEY_INERT},
    DECODER_KEYS,
    {0},
};

static void spell_out(json_t *settings)
{
    if (json_is_null(json_object_get(settings, PATTERN)))
        json_object_del(settings, PATTERN);
    layer_types_follow(settings, (const char *const[]){"num_hidden_layers", PATTERN, NULL});
    rope_spell_out_by_layer(settings, "rope_theta", "rope_local_base_freq");
}

static bool check(json_t *config, GError **error)
{
    static const char *const caps[] = {"attn_logit_softcapping", "final_logit_softcapping"};

    for (size_t i = 0; i < G_N_ELEMENTS(caps); i++)
        if (json_object_get(config, caps[i]))
            return fail(error, SPIN_ERROR_INPUT,
                        "%s is not supported; set it to null in model.config to train without soft-capping", caps[i]);
    if (json_get_bool(config, "use_bidirectional_attention"))
        return fail(error, SPIN_ERROR_INPUT,
                    "use_bidirectional_attention is not supported; such a model is no "
                    "language model, so train it with a `command`");
    return decoder_check_shape(config, error) && layer_types_check(config, error) &&
           config_activation(config, "hidden_activation", &(Activation){0}, error) &&
           rope_settle(config, (int)json_get_int(config, "head_dim"), false, error);
}

static bool slides(const json_t *config, int layer)
{
    return (layer + 1) % json_get_int(config, PATTERN) != 0;
}

static void *declare(Model *model, const json_t *config)
{
    bool bias = json_get_bool(config, "attention_bias");
    DecoderDesign design = {
        .qkv_bias = bias,
        .output_bias = bias,
        .has_head_norms = true,
        .has_output_norms = true,
        .norm_offset = 1,
        .embedding_scale = (float)sqrt(json_get_number(config, "hidden_size")),
        .attention_scale = (float)(1 / sqrt(json_get_number(config, "query_pre_attn_scalar"))),
        .activation_key = "hidden_activation",
        .slides = slides,
        .sliding_rope_base = (float)json_get_number(config, "rope_local_base_freq"),
    };

    return decoder_declare(model, config, design);
}

const Family gemma3_family = {
    DECODER_FIELDS("q_proj", "v_proj"),
    .model_type = "gemma3_text",
    .is_published_in_bf16 = true,
    .architecture = "Gemma3ForCausalLM",
    .keys = keys,
    .spell_out = spell_out,
    .check = check,
    .declare = declare,
};
