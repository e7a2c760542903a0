/* GPT-2, as Transformers' GPT2LMHeadModel computes it. */
#include <math.h>

#include "trainer/model/families/declare.h"

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "50257"},
    {"n_positions", KEY_COUNT, "1024", "max_position_embeddings"},
    {"n_embd", KEY_COUNT, "768", "hidden_size"},
    {"n_layer", KEY_COUNT, "12", "num_hidden_layers"},
    {"n_head", KEY_COUNT, "12", "num_attention_heads"},
    {"n_inner", KEY_OPTIONAL_COUNT, "null"},
    {"activation_function", KEY_TEXT, "\"gelu_new\""},
    {"resid_pdrop", KEY_PROBABILITY, "0.1"},
    {"embd_pdrop", KEY_PROBABILITY, "0.1"},
    {"attn_pdrop", KEY_PROBABILITY, "0.1"},
    {"layer_norm_epsilon", KEY_POSITIVE, "1e-5"},
    {"initializer_range", KEY_POSITIVE, "0.02"},
    {"scale_attn_weights", KEY_FLAG, "true"},
    {"scale_attn_by_inverse_layer_idx", KEY_FLAG, "false"},
    {"reorder_and_upcast_attn", KEY_FLAG, "false"}, /* attention is computed in fp32 either way */
    {"add_cross_attention", KEY_FLAG, "false"},
    {"tie_word_embeddings", KEY_FLAG, "true"},
    {"n_ctx", KEY_INERT},
    {"summary_type", KEY_INERT},
    {"summary_use_proj", KEY_INERT},
    {"summary_activation", KEY_INERT},
    {"summary_proj_to_labels", KEY_INERT},
    {"summary_first_dropout", KEY_INERT},
    {0},
};

typedef struct {
    Norm ln1, ln2;
    Linear qkv, proj, up, down;
    Attention attention;
    Activation activation;
    double dropout;
} Gpt2Block;

typedef struct {
    Weight *tokens, *positions;
    Linear head;
    Norm final_norm;
    double dropout;
    int n_blocks;
    Gpt2Block blocks[];
} Gpt2;

/* x: [tokens, width] */
static Tensor *gpt2_block(Tape *t, const void *block, BlockInputs in)
{
    const Gpt2Block *b = block;
    const Rows *rows = in.rows;
    Tensor *x = in.x;

    Tensor *h = self_attention(t, &b->attention, linear(t, &b->qkv, layer_norm(t, &b->ln1, x)), rows);
    x = add_dropout(t, x, linear(t, &b->proj, h), b->dropout, rows);
    h = activate(t, b->activation, linear(t, &b->up, layer_norm(t, &b->ln2, x)));
    return add_dropout(t, x, linear(t, &b->down, h), b->dropout, rows);
}

static ModelOutput forward(Tape *t, const void *network, const Batch *batch)
{
    const Gpt2 *net = network;
    const Rows *rows = &batch->rows;

    Tensor *x = embed(t, net->tokens, batch->ids, rows);
    x = dropout(t, add(t, x, embed(t, net->positions, rows->positions, rows)), net->dropout, rows);
    for (int i = 0; i < net->n_blocks; i++)
        x = tape_block(t, gpt2_block, &net->blocks[i], (BlockInputs){x, rows});
    tape_boundary(t);
    return (ModelOutput){layer_norm(t, &net->final_norm, x), &net->head};
}

static bool check(json_t *config, GError **error)
{
    if (!config_check_multiple(config, "n_embd", "n_head", error) ||
        !config_check_at_most(config, "n_layer", MAX_BLOCKS, error))
        return false;
    if (json_get_bool(config, "add_cross_attention"))
        return fail(error, SPIN_ERROR_INPUT, "add_cross_attention is not supported");
    return config_activation(config, "activation_function", &(Activation){0}, error);
}

static Attention attention_of(const json_t *config, int block)
{
    int heads = (int)json_get_int(config, "n_head"), head_width = (int)json_get_int(config, "n_embd") / heads;
    double scale = json_get_bool(config, "scale_attn_weights") ? 1 / sqrt(head_width) : 1;

    if (json_get_bool(config, "scale_attn_by_inverse_layer_idx"))
        scale /= block + 1;
    return (Attention){{heads, heads, (float)scale, .causal = true}, head_width, json_get_number(config, "attn_pdrop")};
}

static Gpt2Block declare_block(Model *model, const json_t *config, int index)
{
    g_autofree char *scope = g_strdup_printf("transformer.h.%d", index);
    int64_t width = json_get_int(config, "n_embd"), inner = json_get_int(config, "n_inner") ?: 4 * width;
    float epsilon = json_get_number(config, "layer_norm_epsilon");
    float deviation = json_get_number(config, "initializer_range");
    float residual_deviation = deviation / sqrtf(2 * json_get_number(config, "n_layer"));
    Gpt2Block b = {.attention = attention_of(config, index), .dropout = json_get_number(config, "resid_pdrop")};

    config_activation(config, "activation_function", &b.activation, NULL);
    b.ln1 = declare_norm(model, scope, "ln_1", width, epsilon);
    b.qkv = declare_conv1d(model, scope, "attn.c_attn", width, 3 * width, deviation);
    b.proj = declare_conv1d(model, scope, "attn.c_proj", width, width, residual_deviation);
    b.ln2 = declare_norm(model, scope, "ln_2", width, epsilon);
    b.up = declare_conv1d(model, scope, "mlp.c_fc", width, inner, deviation);
    b.down = declare_conv1d(model, scope, "mlp.c_proj", inner, width, residual_deviation);
    return b;
}

static void *declare(Model *model, const json_t *config)
{
    int n_blocks = (int)json_get_int(config, "n_layer");
    int64_t width = json_get_int(config, "n_embd"), vocabulary = json_get_int(config, "vocab_size");
    float deviation = json_get_number(config, "initializer_range");
    Gpt2 *net = g_malloc0(sizeof(Gpt2) + n_blocks * sizeof(Gpt2Block));

    net->tokens = declare_table(model, "transformer.wte.weight", vocabulary, width, ROWS_VOCABULARY, deviation);
    net->positions = declare_table(model, "transformer.wpe.weight", json_get_int(config, "n_positions"), width,
                                   ROWS_POSITIONS, deviation);
    net->dropout = json_get_number(config, "embd_pdrop");
    net->n_blocks = n_blocks;
    for (int i = 0; i < n_blocks; i++)
        net->blocks[i] = declare_block(model, config, i);

    net->final_norm = declare_norm(model, "transformer", "ln_f", width, json_get_number(config, "layer_norm_epsilon"));
    net->head = declare_language_head(model, config, net->tokens);
    return net;
}

const Family gpt2_family = {
    .model_type = "gpt2",
    .architecture = "GPT2LMHeadModel",
    .kind = &causal_lm_kind,
    .lora_targets = (const char *const[]){"c_attn", NULL},
    .optional_prefix = "transformer.",
    .leftovers = (const char *const[]){"*.attn.bias", "*.attn.masked_bias", NULL},
    .stays_tied = true,
    .keys = keys,
    .max_length_key = "n_positions",
    .check = check,
    .declare = declare,
    .forward = forward,
};
