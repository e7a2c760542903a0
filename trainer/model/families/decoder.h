/* What Llama and its descendants share: the block, the stack of blocks, and most keys. A family gives its differences.
 */
#pragma once

#include "trainer/model/families/layer_types.h"
#include "trainer/model/families/rope.h"

/* All zeros is Llama. */
typedef struct {
    bool qkv_bias, output_bias, mlp_bias;
    bool is_fused;              /* One layer gives queries, keys and values, and another the gate and what it gates. */
    bool has_head_norms;        /* on each head's queries and keys, before RoPE */
    bool has_output_norms;      /* on what attention and the MLP add to the residual */
    float norm_offset;          /* A norm multiplies by this plus its weight. */
    float embedding_scale;      /* or 0 for none */
    float attention_scale;      /* or 0 for the inverse root of the head's width */
    const char *activation_key; /* or NULL for hidden_act */
    double residual_dropout;
    /* Optional: whether a layer has the `sliding_window`, where `layer_types` does not say. */
    bool (*slides)(const json_t *config, int layer);
    float sliding_rope_base; /* Unless it is 0, layers with a window have a RoPE of their own, without scaling. */
} DecoderDesign;

void *decoder_declare(Model *model, const json_t *config, DecoderDesign design);
ModelOutput decoder_forward(Tape *tape, const void *network, const Batch *batch);
/* For `slides`. */
bool every_layer_slides(const json_t *config, int layer);

/* Checks the sizes, and sets `head_dim` and `num_key_value_heads`. */
bool decoder_check_shape(json_t *config, GError **error);
/* That, `hidden_act`, and RoPE as all but Phi have it. */
bool decoder_check(json_t *config, GError **error);

/* clang-format off */
/* Those whose defaults all the families share. */
#define DECODER_KEYS                                \
    {"initializer_range", KEY_POSITIVE, "0.02"},    \
    {"attention_dropout", KEY_PROBABILITY, "0"},    \
    {"rope_scaling", KEY_COMPOUND, "null"},         \
    {"rope_parameters", KEY_COMPOUND}

/* Those that Mistral and Qwen have as Llama has them. */
#define LLAMA_LIKE_KEYS                             \
    {"hidden_size", KEY_COUNT, "4096"},             \
    {"num_hidden_layers", KEY_COUNT, "32"},         \
    {"num_attention_heads", KEY_COUNT, "32"},       \
    {"hidden_act", KEY_TEXT, "\"silu\""},           \
    {"rms_norm_eps", KEY_POSITIVE, "1e-6"},         \
    {"tie_word_embeddings", KEY_FLAG, "false"},     \
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "null"},   \
    {"rope_theta", KEY_POSITIVE, "10000"},          \
    {PARTIAL_ROTARY, KEY_COMPOUND},                 \
    DECODER_KEYS

#define DECODER_FIELDS(...)                                             \
    .kind = &causal_lm_kind,                                            \
    .lora_targets = (const char *const[]){__VA_ARGS__, NULL},           \
    .optional_prefix = "model.",                                        \
    .leftovers = (const char *const[]){"*.rotary_emb.inv_freq", NULL},  \
    .max_length_key = "max_position_embeddings",                        \
    .forward = decoder_forward
/* clang-format on */
