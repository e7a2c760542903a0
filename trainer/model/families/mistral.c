/* Mistral: Llama with a sliding window. With `layer_types` it is Ministral, as which Transformers loads and saves it.
 */
#include "trainer/model/families/decoder.h"

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "32000"},
    {"intermediate_size", KEY_COUNT, "14336"},
    {"num_key_value_heads", KEY_COUNT, "8"},
    {"head_dim", KEY_OPTIONAL_COUNT},
    {"max_position_embeddings", KEY_COUNT, "131072"},
    {"sliding_window", KEY_OPTIONAL_COUNT, "4096"},
    {LAYER_TYPES, KEY_COMPOUND},
    LLAMA_LIKE_KEYS,
    {0},
};

static bool check(json_t *config, GError **error)
{
    return decoder_check(config, error) && layer_types_check(config, error);
}

static void *declare(Model *model, const json_t *config)
{
    return decoder_declare(model, config, (DecoderDesign){.slides = every_layer_slides});
}

#define MISTRAL_FIELDS \
    DECODER_FIELDS("q_proj", "v_proj"), .keys = keys, .spell_out = rope_spell_out, .check = check, .declare = declare

const Family mistral_family = {MISTRAL_FIELDS, .model_type = "mistral", .architecture = "MistralForCausalLM"};
const Family ministral_family = {MISTRAL_FIELDS, .model_type = "ministral", .architecture = "MinistralForCausalLM"};
