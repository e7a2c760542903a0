/* Phi-3, Phi-3.5 and Phi-4: fused projections, and a RoPE that may turn part of a head and slow down in long rows. */
#include "trainer/model/families/decoder.h"

/* The stored files also have an embd_pdrop, which Transformers does not apply. */
static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "32064"},
    {"hidden_size", KEY_COUNT, "3072"},
    {"intermediate_size", KEY_COUNT, "8192"},
    {"num_hidden_layers", KEY_COUNT, "32"},
    {"num_attention_heads", KEY_COUNT, "32"},
    {"num_key_value_heads", KEY_OPTIONAL_COUNT},
    {"head_dim", KEY_OPTIONAL_COUNT},
    {"hidden_act", KEY_TEXT, "\"silu\""},
    {"max_position_embeddings", KEY_COUNT, "4096"},
    {ORIGINAL_LENGTH, KEY_COUNT, "4096"},
    {"rms_norm_eps", KEY_POSITIVE, "1e-5"},
    {"tie_word_embeddings", KEY_FLAG, "false"},
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "null"}, /* Transformers' 32000 would not fit a small vocabulary. */
    {"resid_pdrop", KEY_PROBABILITY, "0"},
    {"rope_theta", KEY_POSITIVE, "10000"},
    {PARTIAL_ROTARY, KEY_POSITIVE, "1"},
    {"sliding_window", KEY_OPTIONAL_COUNT, "null"},
    DECODER_KEYS,
    {0},
};

/* The published models bring a copy of Transformers' own code, which their results do not have. */
static void drop_own_code(json_t *settings)
{
    const char *class = json_get_string(json_object_get(settings, "auto_map"), "AutoModelForCausalLM");

    if (class && g_str_has_suffix(class, "modeling_phi3.Phi3ForCausalLM"))
        json_object_del(settings, "auto_map");
}

static void spell_out(json_t *settings)
{
    drop_own_code(settings);
    rope_spell_out(settings);

    json_t *length = json_object_get(json_object_get(settings, "rope_scaling"), ORIGINAL_LENGTH);

    if (length)
        config_imply(settings, ORIGINAL_LENGTH, json_incref(length));
}

static bool check(json_t *config, GError **error)
{
    json_object_del(config, LAYER_TYPES); /* Phi has none, whatever a stored file says. */
    return decoder_check_shape(config, error) && config_activation(config, "hidden_act", &(Activation){0}, error) &&
           rope_settle(config, (int)json_get_int(config, "head_dim"), true, error);
}

static void *declare(Model *model, const json_t *config)
{
    return decoder_declare(model, config,
                           (DecoderDesign){.is_fused = true,
                                           .residual_dropout = json_get_number(config, "resid_pdrop"),
                                           .slides = every_layer_slides});
}

/* PEFT has no default target for Phi. This layer holds those that it has for Llama. */
const Family phi3_family = {
    DECODER_FIELDS("qkv_proj"),
    .model_type = "phi3",
    .is_published_in_bf16 = true,
    .architecture = "Phi3ForCausalLM",
    .keys = keys,
    .spell_out = spell_out,
    .check = check,
    .declare = declare,
};
