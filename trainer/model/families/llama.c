/* Llama, as Transformers' LlamaForCausalLM computes it. Mistral and Qwen2 differ in their defaults and biases. */
#include <math.h>

#include "trainer/model/families/declare.h"
#include "trainer/model/families/rope.h"

typedef struct {
    Norm attention_norm, mlp_norm;
    Linear q, k, v, o, gate, up, down;
    Attention attention;
    const Rope *rope;
    Activation activation;
} LlamaBlock;

typedef struct {
    Weight *tokens;
    Rope rope;
    Norm final_norm;
    Linear head;
    int n_blocks;
    LlamaBlock blocks[];
} Llama;

/* x: [tokens, width] */
static Tensor *llama_block(Tape *t, const void *block, BlockInputs in)
{
    const LlamaBlock *b = block;
    const Rows *rows = in.rows;
    Tensor *x = in.x;

    Tensor *h = layer_norm(t, &b->attention_norm, x);
    Tensor *q = apply_rope(t, b->rope, linear(t, &b->q, h), rows);
    Tensor *k = apply_rope(t, b->rope, linear(t, &b->k, h), rows);
    Tensor *v = linear(t, &b->v, h);
    x = add(t, x, linear(t, &b->o, attend(t, &b->attention, (Heads){q}, (Heads){k}, (Heads){v}, rows, rows)));

    h = layer_norm(t, &b->mlp_norm, x);
    Tensor *gate = linear(t, &b->gate, h);
    return add(t, x, linear(t, &b->down, activate_gated(t, b->activation, gate, linear(t, &b->up, h))));
}

static ModelOutput forward(Tape *t, const void *network, const Batch *batch)
{
    const Llama *net = network;
    Tensor *x = embed(t, net->tokens, batch->ids, &batch->rows);

    for (int i = 0; i < net->n_blocks; i++)
        x = tape_block(t, llama_block, &net->blocks[i], (BlockInputs){x, &batch->rows});
    tape_boundary(t);
    return (ModelOutput){layer_norm(t, &net->final_norm, x), &net->head};
}

/* Weights. */

typedef struct {
    bool qkv, o, mlp;
} Biases;

static Attention attention_of(const json_t *config)
{
    int heads = (int)json_get_int(config, "num_attention_heads");
    int key_heads = (int)json_get_int(config, "num_key_value_heads") ?: heads;
    int head_width = (int)(json_get_int(config, "head_dim") ?: json_get_int(config, "hidden_size") / heads);

    return (Attention){{heads, key_heads, (float)(1 / sqrt(head_width)), .causal = true},
                       head_width,
                       json_get_number(config, "attention_dropout")};
}

static LlamaBlock declare_block(Model *model, const json_t *config, int index, Biases biases, const Rope *rope)
{
    g_autofree char *scope = g_strdup_printf("model.layers.%d", index);
    LlamaBlock b = {.attention = attention_of(config), .rope = rope};
    int64_t width = json_get_int(config, "hidden_size"), inner = json_get_int(config, "intermediate_size");
    int64_t queries = (int64_t)b.attention.shape.heads * b.attention.head_width;
    int64_t keys = (int64_t)b.attention.shape.key_heads * b.attention.head_width;
    float epsilon = json_get_number(config, "rms_norm_eps"), deviation = json_get_number(config, "initializer_range");

    config_activation(config, "hidden_act", &b.activation, NULL);
    b.attention_norm = declare_rms_norm(model, scope, "input_layernorm", width, epsilon);
    b.q = declare_linear(model, scope, "self_attn.q_proj", width, queries, deviation, biases.qkv);
    b.k = declare_linear(model, scope, "self_attn.k_proj", width, keys, deviation, biases.qkv);
    b.v = declare_linear(model, scope, "self_attn.v_proj", width, keys, deviation, biases.qkv);
    b.o = declare_linear(model, scope, "self_attn.o_proj", queries, width, deviation, biases.o);
    b.mlp_norm = declare_rms_norm(model, scope, "post_attention_layernorm", width, epsilon);
    b.gate = declare_linear(model, scope, "mlp.gate_proj", width, inner, deviation, biases.mlp);
    b.up = declare_linear(model, scope, "mlp.up_proj", width, inner, deviation, biases.mlp);
    b.down = declare_linear(model, scope, "mlp.down_proj", inner, width, deviation, biases.mlp);
    return b;
}

static Llama *declare(Model *model, const json_t *config, Biases biases)
{
    int n_blocks = (int)json_get_int(config, "num_hidden_layers");
    int64_t width = json_get_int(config, "hidden_size");
    Llama *net = g_malloc0(sizeof(Llama) + n_blocks * sizeof(LlamaBlock));

    net->tokens = declare_table(model, "model.embed_tokens.weight", json_get_int(config, "vocab_size"), width,
                                ROWS_VOCABULARY, json_get_number(config, "initializer_range"));
    declare_padding_row(net->tokens, config);
    net->rope = rope_of_config(config, attention_of(config).head_width);
    net->n_blocks = n_blocks;
    for (int i = 0; i < n_blocks; i++)
        net->blocks[i] = declare_block(model, config, i, biases, &net->rope);
    net->final_norm = declare_rms_norm(model, "model", "norm", width, json_get_number(config, "rms_norm_eps"));
    net->head = declare_language_head(model, config, net->tokens);
    return net;
}

/* Configuration. */

static bool check(json_t *config, GError **error)
{
    Attention attention = attention_of(config);

    if (!config_check_multiple(config, "hidden_size", "num_attention_heads", error) ||
        !config_check_multiple(config, "num_attention_heads", "num_key_value_heads", error) ||
        !config_check_at_most(config, "num_hidden_layers", MAX_BLOCKS, error))
        return false;
    if (attention.head_width % 2 || attention.head_width > MAX_HEAD_WIDTH)
        return fail(error, SPIN_ERROR_INPUT,
                    "head_dim, or else hidden_size / num_attention_heads, must be even and at most %d, not %d",
                    MAX_HEAD_WIDTH, attention.head_width);
    json_object_set_new(config, "num_key_value_heads", json_integer(attention.shape.key_heads));
    json_object_set_new(config, "head_dim", json_integer(attention.head_width));
    return config_activation(config, "hidden_act", &(Activation){0}, error) && rope_settle(config, error);
}

/* clang-format off */
#define SHARED_KEYS                                 \
    {"hidden_size", KEY_COUNT, "4096"},             \
    {"num_hidden_layers", KEY_COUNT, "32"},         \
    {"num_attention_heads", KEY_COUNT, "32"},       \
    {"head_dim", KEY_OPTIONAL_COUNT},               \
    {"hidden_act", KEY_TEXT, "\"silu\""},           \
    {"initializer_range", KEY_POSITIVE, "0.02"},    \
    {"rms_norm_eps", KEY_POSITIVE, "1e-6"},         \
    {"attention_dropout", KEY_PROBABILITY, "0"},    \
    {"tie_word_embeddings", KEY_FLAG, "false"},     \
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "null"},   \
    {"rope_theta", KEY_POSITIVE, "10000"},          \
    {"rope_scaling", KEY_COMPOUND, "null"},         \
    {"rope_parameters", KEY_COMPOUND},              \
    {"partial_rotary_factor", KEY_COMPOUND}

#define SHARED_FIELDS                                                   \
    .kind = &causal_lm_kind,                                            \
    .lora_targets = (const char *const[]){"q_proj", "v_proj", NULL},    \
    .optional_prefix = "model.",                                        \
    .leftovers = (const char *const[]){"*.rotary_emb.inv_freq", NULL},  \
    .max_length_key = "max_position_embeddings",                        \
    .check = check,                                                     \
    .forward = forward
/* clang-format on */

static const ConfigKey llama_keys[] = {
    {"vocab_size", KEY_COUNT, "32000"},
    {"intermediate_size", KEY_COUNT, "11008"},
    {"num_key_value_heads", KEY_OPTIONAL_COUNT},
    {"max_position_embeddings", KEY_COUNT, "2048"},
    {"attention_bias", KEY_FLAG, "false"},
    {"mlp_bias", KEY_FLAG, "false"},
    {"pretraining_tp", KEY_INERT},
    SHARED_KEYS,
    {0},
};

static void *declare_llama(Model *model, const json_t *config)
{
    bool attention = json_get_bool(config, "attention_bias");

    return declare(model, config, (Biases){attention, attention, json_get_bool(config, "mlp_bias")});
}

const Family llama_family = {
    SHARED_FIELDS,      .model_type = "llama",       .architecture = "LlamaForCausalLM",
    .keys = llama_keys, .spell_out = rope_spell_out, .declare = declare_llama,
};

static const ConfigKey mistral_keys[] = {
    {"vocab_size", KEY_COUNT, "32000"},
    {"intermediate_size", KEY_COUNT, "14336"},
    {"num_key_value_heads", KEY_COUNT, "8"},
    {"max_position_embeddings", KEY_COUNT, "131072"},
    {"sliding_window", KEY_OPTIONAL_COUNT, "4096"},
    SHARED_KEYS,
    {0},
};

static void *declare_mistral(Model *model, const json_t *config)
{
    return declare(model, config, (Biases){0});
}

static int64_t mistral_window(const json_t *config)
{
    return json_get_int(config, "sliding_window");
}

const Family mistral_family = {
    SHARED_FIELDS,
    .model_type = "mistral",
    .architecture = "MistralForCausalLM",
    .keys = mistral_keys,
    .spell_out = rope_spell_out,
    .window = mistral_window,
    .declare = declare_mistral,
};

static const ConfigKey qwen2_keys[] = {
    {"vocab_size", KEY_COUNT, "151936"},
    {"intermediate_size", KEY_COUNT, "22016"},
    {"num_key_value_heads", KEY_OPTIONAL_COUNT, "32"},
    {"max_position_embeddings", KEY_COUNT, "32768"},
    {"use_sliding_window", KEY_FLAG, "false"},
    {"sliding_window", KEY_OPTIONAL_COUNT, "4096"},
    /* They say which layers have the window, which no row is long enough to show. */
    {"max_window_layers", KEY_INERT},
    {"layer_types", KEY_INERT, "null"},
    SHARED_KEYS,
    {0},
};

static void *declare_qwen2(Model *model, const json_t *config)
{
    return declare(model, config, (Biases){.qkv = true});
}

/* Transformers refuses `layer_types` of another length than the stack. */
static void qwen2_spell_out(json_t *settings)
{
    if (json_object_get(settings, "num_hidden_layers"))
        config_imply(settings, "layer_types", json_null());
    rope_spell_out(settings);
}

static int64_t qwen2_window(const json_t *config)
{
    return json_get_bool(config, "use_sliding_window") ? json_get_int(config, "sliding_window") : 0;
}

const Family qwen2_family = {
    SHARED_FIELDS,
    .model_type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .keys = qwen2_keys,
    .spell_out = qwen2_spell_out,
    .window = qwen2_window,
    .declare = declare_qwen2,
};
