#include "trainer/model/families/decoder.h"

#include <math.h>

#include "trainer/model/families/declare.h"

/* A layer or a norm that the family lacks has no weight. */
typedef struct {
    Norm attention_norm, q_norm, k_norm, attention_output_norm, mlp_norm, mlp_output_norm;
    Linear qkv, q, k, v, o, gate_up, gate, up, down;
    Attention attention;
    const Rope *rope;
    Activation activation;
    double residual_dropout;
} DecoderBlock;

typedef struct {
    DecoderDesign design;
    Weight *tokens;
    Rope rope, sliding_rope;
    Norm final_norm;
    Linear head;
    int n_blocks;
    DecoderBlock blocks[];
} Decoder;

static Tensor *position_heads(Tape *t, const DecoderBlock *b, const Norm *norm, Tensor *x, int heads)
{
    return norm->weight ? normalize_and_rotate(t, norm, b->rope, x) : apply_rope(t, b->rope, x, heads, x->rows);
}

static Tensor *attention(Tape *t, const DecoderBlock *b, Tensor *h, const Rows *rows)
{
    int heads = b->attention.shape.heads, key_heads = b->attention.shape.key_heads;

    if (b->qkv.weight)
        return self_attention(t, &b->attention, apply_rope(t, b->rope, linear(t, &b->qkv, h), heads + key_heads, rows),
                              rows);

    Tensor *q = position_heads(t, b, &b->q_norm, linear(t, &b->q, h), heads);
    Tensor *k = position_heads(t, b, &b->k_norm, linear(t, &b->k, h), key_heads);
    Tensor *v = linear(t, &b->v, h);
    Tensor *attended = attend(t, &b->attention, (Heads){q}, (Heads){k}, (Heads){v}, rows, rows);

    if (b->q_norm.weight) {
        tape_recompute_later(t, q);
        tape_recompute_later(t, k);
    }
    return attended;
}

static Tensor *gated_units(Tape *t, const DecoderBlock *b, Tensor *h)
{
    if (b->gate_up.weight)
        return activate_halves(t, b->activation, linear(t, &b->gate_up, h));

    Tensor *gate = linear(t, &b->gate, h);
    return activate_gated(t, b->activation, gate, linear(t, &b->up, h));
}

/* Gemma's output norms have weights so large that their results would overflow fp16. */
static Tensor *add_to_residual(Tape *t, const DecoderBlock *b, Tensor *x, const Norm *norm, Tensor *output)
{
    return add_dropout(t, x, norm->weight ? layer_norm_fp32(t, norm, output) : output, b->residual_dropout, x->rows);
}

/* Beside a frozen base, activations are most of the memory, and only an adapter reads a layer's input again. */
static void drop_layer_input(Tape *t, const DecoderBlock *b, Tensor *input)
{
    if (b->down.weight->is_frozen)
        tape_recompute_later(t, input);
}

/* x: [tokens, width] */
static Tensor *decoder_block(Tape *t, const void *block, BlockInputs in)
{
    const DecoderBlock *b = block;
    Tensor *x = in.x;

    Tensor *h = layer_norm(t, &b->attention_norm, x);
    Tensor *attended = attention(t, b, h, in.rows);
    drop_layer_input(t, b, h);
    x = add_to_residual(t, b, x, &b->attention_output_norm, linear(t, &b->o, attended));

    h = layer_norm(t, &b->mlp_norm, x);
    Tensor *units = gated_units(t, b, h), *output = linear(t, &b->down, units);
    drop_layer_input(t, b, h);
    drop_layer_input(t, b, units);
    return add_to_residual(t, b, x, &b->mlp_output_norm, output);
}

ModelOutput decoder_forward(Tape *t, const void *network, const Batch *batch)
{
    const Decoder *net = network;
    const DecoderDesign *design = &net->design;
    Tensor *x = embed(t, net->tokens, batch->ids, &batch->rows);

    if (design->embedding_scale)
        x = add_scaled_dropout(t, NULL, x, design->embedding_scale, 0, &batch->rows);
    for (int i = 0; i < net->n_blocks; i++)
        x = tape_block(t, decoder_block, &net->blocks[i], (BlockInputs){x, &batch->rows});
    tape_boundary(t);
    return (ModelOutput){layer_norm(t, &net->final_norm, x), &net->head};
}

/* Weights. */

/* Where a layer's weights go, and what they share. */
typedef struct {
    Model *model;
    const json_t *config;
    const DecoderDesign *design;
    const char *name;
} Scope;

static Norm scope_norm(const Scope *s, const char *name, int64_t width)
{
    Norm norm = declare_rms_norm(s->model, s->name, name, width, json_get_number(s->config, "rms_norm_eps"));

    norm.weight_offset = s->design->norm_offset;
    norm.weight->mean -= norm.weight_offset;
    return norm;
}

static Linear scope_linear(const Scope *s, const char *name, int64_t in, int64_t out, bool has_bias)
{
    return declare_linear(s->model, s->name, name, in, out, json_get_number(s->config, "initializer_range"), has_bias);
}

static Attention attention_of(const json_t *config)
{
    int heads = (int)json_get_int(config, "num_attention_heads");
    int key_heads = (int)json_get_int(config, "num_key_value_heads") ?: heads;
    int head_width = (int)(json_get_int(config, "head_dim") ?: json_get_int(config, "hidden_size") / heads);

    return (Attention){{heads, key_heads, (float)(1 / sqrt(head_width)), .causal = true},
                       head_width,
                       json_get_number(config, "attention_dropout")};
}

static void declare_attention(const Scope *s, DecoderBlock *b, int64_t width)
{
    const DecoderDesign *design = s->design;
    int64_t head_width = b->attention.head_width;
    int64_t queries = b->attention.shape.heads * head_width, keys = b->attention.shape.key_heads * head_width;

    b->attention_norm = scope_norm(s, "input_layernorm", width);
    if (design->is_fused) {
        b->qkv = scope_linear(s, "self_attn.qkv_proj", width, queries + 2 * keys, design->qkv_bias);
    } else {
        b->q = scope_linear(s, "self_attn.q_proj", width, queries, design->qkv_bias);
        b->k = scope_linear(s, "self_attn.k_proj", width, keys, design->qkv_bias);
        b->v = scope_linear(s, "self_attn.v_proj", width, keys, design->qkv_bias);
    }
    if (design->has_head_norms) {
        b->q_norm = scope_norm(s, "self_attn.q_norm", head_width);
        b->k_norm = scope_norm(s, "self_attn.k_norm", head_width);
    }
    b->o = scope_linear(s, "self_attn.o_proj", queries, width, design->output_bias);
    if (design->has_output_norms)
        b->attention_output_norm = scope_norm(s, "post_attention_layernorm", width);
}

static void declare_mlp(const Scope *s, DecoderBlock *b, int64_t width)
{
    const DecoderDesign *design = s->design;
    int64_t inner = json_get_int(s->config, "intermediate_size");

    config_activation(s->config, design->activation_key ?: "hidden_act", &b->activation, NULL);
    b->mlp_norm =
        scope_norm(s, design->has_output_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm", width);
    if (design->is_fused) {
        b->gate_up = scope_linear(s, "mlp.gate_up_proj", width, 2 * inner, design->mlp_bias);
    } else {
        b->gate = scope_linear(s, "mlp.gate_proj", width, inner, design->mlp_bias);
        b->up = scope_linear(s, "mlp.up_proj", width, inner, design->mlp_bias);
    }
    b->down = scope_linear(s, "mlp.down_proj", inner, width, design->mlp_bias);
    if (design->has_output_norms)
        b->mlp_output_norm = scope_norm(s, "post_feedforward_layernorm", width);
}

bool every_layer_slides(const json_t *config, int layer)
{
    return true;
}

static DecoderBlock declare_block(Model *model, const json_t *config, const Decoder *net, int index)
{
    const DecoderDesign *design = &net->design;
    g_autofree char *name = g_strdup_printf("model.layers.%d", index);
    Scope scope = {model, config, design, name};
    bool slides = design->slides && layer_is_sliding(config, index, design->slides(config, index));
    DecoderBlock b = {.attention = attention_of(config),
                      .rope = slides && design->sliding_rope_base ? &net->sliding_rope : &net->rope,
                      .residual_dropout = design->residual_dropout};

    b.attention.shape.scale = design->attention_scale ?: b.attention.shape.scale;
    b.attention.shape.window = slides ? (int)json_get_int(config, "sliding_window") : 0;
    declare_attention(&scope, &b, net->tokens->columns);
    declare_mlp(&scope, &b, net->tokens->columns);
    return b;
}

void *decoder_declare(Model *model, const json_t *config, DecoderDesign design)
{
    int n_blocks = (int)json_get_int(config, "num_hidden_layers"), head_width = attention_of(config).head_width;
    int64_t width = json_get_int(config, "hidden_size");
    Decoder *net = g_malloc0(sizeof(Decoder) + n_blocks * sizeof(DecoderBlock));

    net->design = design;
    net->tokens = declare_table(model, "model.embed_tokens.weight", json_get_int(config, "vocab_size"), width,
                                ROWS_VOCABULARY, json_get_number(config, "initializer_range"));
    declare_padding_row(net->tokens, config);
    net->rope = rope_of_config(config, head_width);
    net->rope.last_token_is_unread = model->kind->is_causal;
    model->longest_short_text = net->rope.longest_short_row;
    if (design.sliding_rope_base)
        net->sliding_rope = rope_of_base(design.sliding_rope_base, head_width);
    net->n_blocks = n_blocks;
    for (int i = 0; i < n_blocks; i++)
        net->blocks[i] = declare_block(model, config, net, i);
    net->final_norm = scope_norm(&(Scope){model, config, &design, "model"}, "norm", width);
    net->head = declare_language_head(model, config, net->tokens);
    return net;
}

/* Configuration. */

bool decoder_check_shape(json_t *config, GError **error)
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
    return true;
}

bool decoder_check(json_t *config, GError **error)
{
    return decoder_check_shape(config, error) && config_activation(config, "hidden_act", &(Activation){0}, error) &&
           rope_settle(config, (int)json_get_int(config, "head_dim"), false, error);
}
