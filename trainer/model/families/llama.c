/* Llama, as Transformers' LlamaForCausalLM computes it. */
#include "trainer/model/families/decoder.h"

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "32000"},
    {"intermediate_size", KEY_COUNT, "11008"},
    {"num_key_value_heads", KEY_OPTIONAL_COUNT},
    {"head_dim", KEY_OPTIONAL_COUNT},
    {"max_position_embeddings", KEY_COUNT, "2048"},
    {"attention_bias", KEY_FLAG, "false"},
    {"mlp_bias", KEY_FLAG, "false"},
    {"pretraining_tp", KEY_INERT},
    LLAMA_LIKE_KEYS,
    {0},
};

static void *declare(Model *model, const json_t *config)
{
    bool attention = json_get_bool(config, "attention_bias");

    return decoder_declare(model, config, (DecoderDesign){attention, attention, json_get_bool(config, "mlp_bias")});
}

const Family llama_family = {
    DECODER_FIELDS("q_proj", "v_proj"),
    .model_type = "llama",
    .architecture = "LlamaForCausalLM",
    .keys = keys,
    .spell_out = rope_spell_out,
    .check = decoder_check,
    .declare = declare,
};
