/* T5, T5 1.1 and Flan-T5, as Transformers' T5ForConditionalGeneration computes them. */
#include <math.h>

#include "trainer/model/families/declare.h"

#define FP16_HEADROOM 16.0f /* a power of two, which changes no rounding */

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "32128"},
    {"d_model", KEY_COUNT, "512", "hidden_size"},
    {"d_kv", KEY_COUNT, "64", "head_dim"},
    {"d_ff", KEY_COUNT, "2048"},
    {"num_layers", KEY_COUNT, "6", "num_hidden_layers"},
    {"num_decoder_layers", KEY_OPTIONAL_COUNT},
    {"num_heads", KEY_COUNT, "8", "num_attention_heads"},
    {"relative_attention_num_buckets", KEY_COUNT, "32"},
    {"relative_attention_max_distance", KEY_COUNT, "128"},
    {"dropout_rate", KEY_PROBABILITY, "0.1"},
    {"layer_norm_epsilon", KEY_POSITIVE, "1e-6"},
    {"initializer_factor", KEY_POSITIVE, "1"},
    {"feed_forward_proj", KEY_TEXT, "\"relu\""},
    {"dense_act_fn", KEY_TEXT, "\"relu\""},
    {"is_gated_act", KEY_FLAG, "false"},
    {"tie_word_embeddings", KEY_FLAG, "true"},
    {"scale_decoder_outputs", KEY_FLAG, "true"},
    {"is_encoder_decoder", KEY_FLAG, "true"},
    {"pad_token_id", KEY_TOKEN, "0"},
    {"decoder_start_token_id", KEY_TOKEN},
    {"n_positions", KEY_INERT},
    {"classifier_dropout", KEY_INERT},
    {0},
};

typedef struct {
    Norm norm;
    Linear q, k, v, o;
    Attention attention;
} T5Attention;

typedef struct {
    T5Attention self, cross; /* the encoder has no `cross` */
    Norm mlp_norm;
    Linear in, gated, out; /* `gated` has no weight in the first T5 */
    Activation activation;
    double dropout;
} T5Block;

typedef struct {
    uint8_t bucket_of_offset[2 * MAX_BUCKET_REACH + 1];
    Norm final_norm;
    int n_blocks;
    T5Block blocks[MAX_BLOCKS];
} T5Stack;

typedef struct {
    Weight *tokens;
    T5Stack encoder, decoder;
    Linear head;
    bool scales_output;
    double dropout;
} T5;

static Tensor *t5_attend(Tape *t, const T5Attention *a, Tensor *x, const Rows *rows, Tensor *source,
                         const Rows *source_rows)
{
    Tensor *q = linear(t, &a->q, x);
    Tensor *k = linear(t, &a->k, source);
    Tensor *v = linear(t, &a->v, source);

    return linear(t, &a->o, attend(t, &a->attention, (Heads){q}, (Heads){k}, (Heads){v}, rows, source_rows));
}

/* Flan-T5's MLPs give values beyond fp16's range, so there they are smaller until they reach the fp32 residual. */
static Tensor *add_mlp_output(Tape *t, const T5Block *b, Tensor *x, Tensor *h, const Rows *rows)
{
    if (t->compute_type != TYPE_F16)
        return add_dropout(t, x, linear(t, &b->out, h), b->dropout, rows);
    h = linear(t, &b->out, scale_by(t, h, 1 / FP16_HEADROOM));
    return add_scaled_dropout(t, x, h, FP16_HEADROOM, b->dropout, rows);
}

/* x: [tokens, width] */
static Tensor *t5_block(Tape *t, const void *block, BlockInputs in)
{
    const T5Block *b = block;
    const Rows *rows = in.rows;
    Tensor *x = in.x;

    Tensor *h = layer_norm(t, &b->self.norm, x);
    x = add_dropout(t, x, t5_attend(t, &b->self, h, rows, h, rows), b->dropout, rows);
    if (in.memory) {
        h = layer_norm(t, &b->cross.norm, x);
        h = t5_attend(t, &b->cross, h, rows, to_compute_type(t, in.memory), in.memory_rows);
        x = add_dropout(t, x, h, b->dropout, rows);
    }
    h = layer_norm(t, &b->mlp_norm, x);
    Tensor *gated = b->gated.weight ? linear(t, &b->gated, h) : NULL;
    h = dropout(t, activate_gated(t, b->activation, linear(t, &b->in, h), gated), b->dropout, rows);
    return add_mlp_output(t, b, x, h, rows);
}

static Tensor *t5_stack(Tape *t, const T5 *net, const T5Stack *stack, const int32_t *ids, BlockInputs in)
{
    in.x = dropout(t, embed(t, net->tokens, ids, in.rows), net->dropout, in.rows);
    for (int i = 0; i < stack->n_blocks; i++)
        in.x = tape_block(t, t5_block, &stack->blocks[i], in);
    tape_boundary(t);
    return dropout(t, layer_norm_fp32(t, &stack->final_norm, in.x), net->dropout, in.rows);
}

static ModelOutput forward(Tape *t, const void *network, const Batch *batch)
{
    const T5 *net = network;

    Tensor *memory = t5_stack(t, net, &net->encoder, batch->ids, (BlockInputs){.rows = &batch->rows});
    Tensor *x = t5_stack(t, net, &net->decoder, batch->answer_ids,
                         (BlockInputs){.rows = &batch->answer_rows, .memory = memory, .memory_rows = &batch->rows});
    if (net->scales_output)
        x = scale_by(t, x, (float)(1 / sqrt((double)net->tokens->columns)));
    return (ModelOutput){to_compute_type(t, x), &net->head};
}

/* Weights. */

/*
 * Half of the buckets hold one distance each, and the others widen up to `reach`. Powers of two lie on the edges
 * between buckets, so the arithmetic is Transformers', in fp32.
 */
static int bucket_of_distance(int distance, int buckets, int reach)
{
    int exact = buckets / 2;

    if (distance < exact)
        return distance;

    float share = logf((float)distance / (float)exact) / (float)log((double)reach / exact);

    return MIN(exact + (int)(share * (float)(buckets - exact)), buckets - 1);
}

/* An encoder gives half of its buckets to the keys that lie ahead. */
static Buckets fill_buckets(uint8_t *of_offset, const json_t *config, bool causal)
{
    int buckets = (int)json_get_int(config, "relative_attention_num_buckets") / (causal ? 1 : 2);
    int reach = (int)json_get_int(config, "relative_attention_max_distance");

    for (int distance = 0; distance <= reach; distance++) {
        int bucket = bucket_of_distance(distance, buckets, reach);

        of_offset[reach + distance] = causal ? 0 : buckets + bucket;
        of_offset[reach - distance] = bucket;
    }
    return (Buckets){reach, of_offset};
}

/* Of a weight that sums so many inputs. */
static float deviation_for(const json_t *config, int64_t inputs)
{
    return (float)(json_get_number(config, "initializer_factor") / sqrt((double)inputs));
}

static Norm declare_t5_norm(Model *model, const json_t *config, const char *scope, const char *name)
{
    Norm norm = declare_rms_norm(model, scope, name, json_get_int(config, "d_model"),
                                 json_get_number(config, "layer_norm_epsilon"));

    norm.weight->mean = json_get_number(config, "initializer_factor");
    return norm;
}

/* The scores are not scaled; the queries start smaller instead. */
static T5Attention declare_attention(Model *model, const json_t *config, const char *block, int place, const char *name)
{
    g_autofree char *layer = g_strdup_printf("%s.layer.%d", block, place), *scope = g_strconcat(layer, ".", name, NULL);
    int heads = (int)json_get_int(config, "num_heads"), head_width = (int)json_get_int(config, "d_kv");
    int64_t width = json_get_int(config, "d_model"), inner = (int64_t)heads * head_width;
    T5Attention a = {.attention = {{heads, heads, 1}, head_width, json_get_number(config, "dropout_rate")}};

    a.norm = declare_t5_norm(model, config, layer, "layer_norm");
    a.q = declare_linear(model, scope, "q", width, inner, deviation_for(config, width * head_width), false);
    a.k = declare_linear(model, scope, "k", width, inner, deviation_for(config, width), false);
    a.v = declare_linear(model, scope, "v", width, inner, deviation_for(config, width), false);
    a.o = declare_linear(model, scope, "o", inner, width, deviation_for(config, inner), false);
    return a;
}

static T5Block declare_block(Model *model, const json_t *config, const char *stack, int index, bool is_decoder)
{
    g_autofree char *block = g_strdup_printf("%s.block.%d", stack, index);
    g_autofree char *scope = g_strdup_printf("%s.layer.%d", block, is_decoder ? 2 : 1);
    int64_t width = json_get_int(config, "d_model"), inner = json_get_int(config, "d_ff");
    bool is_gated = json_get_bool(config, "is_gated_act");
    float deviation = deviation_for(config, width);
    T5Block b = {.dropout = json_get_number(config, "dropout_rate")};

    config_activation(config, "dense_act_fn", &b.activation, NULL);
    b.self = declare_attention(model, config, block, 0, "SelfAttention");
    if (is_decoder)
        b.cross = declare_attention(model, config, block, 1, "EncDecAttention");
    b.mlp_norm = declare_t5_norm(model, config, scope, "layer_norm");
    b.in = declare_linear(model, scope, is_gated ? "DenseReluDense.wi_0" : "DenseReluDense.wi", width, inner, deviation,
                          false);
    if (is_gated)
        b.gated = declare_linear(model, scope, "DenseReluDense.wi_1", width, inner, deviation, false);
    b.out = declare_linear(model, scope, "DenseReluDense.wo", inner, width, deviation_for(config, inner), false);
    b.out.weight->is_never_in_4bit = true;
    return b;
}

/* All blocks of a stack share the table of biases that is stored in its first. */
static void declare_stack(T5Stack *stack, Model *model, const json_t *config, int64_t n_blocks, bool is_decoder)
{
    const char *name = is_decoder ? "decoder" : "encoder";
    g_autofree char *table = g_strconcat(name, ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", NULL);
    Weight *bias = declare_table(model, table, json_get_int(config, "relative_attention_num_buckets"),
                                 json_get_int(config, "num_heads"), ROWS_FIXED,
                                 deviation_for(config, json_get_int(config, "d_model")));
    Buckets buckets = fill_buckets(stack->bucket_of_offset, config, is_decoder);

    stack->n_blocks = (int)n_blocks;
    for (int i = 0; i < n_blocks; i++) {
        Attention *attention = &stack->blocks[i].self.attention;

        stack->blocks[i] = declare_block(model, config, name, i, is_decoder);
        attention->shape.causal = is_decoder;
        attention->bias = bias;
        attention->buckets = buckets;
    }
    stack->final_norm = declare_t5_norm(model, config, name, "final_layer_norm");
}

static void *declare(Model *model, const json_t *config)
{
    T5 *net = g_new0(T5, 1);

    net->tokens = declare_table(model, "shared.weight", json_get_int(config, "vocab_size"),
                                json_get_int(config, "d_model"), ROWS_VOCABULARY, deviation_for(config, 1));
    declare_stack(&net->encoder, model, config, json_get_int(config, "num_layers"), false);
    declare_stack(&net->decoder, model, config, json_get_int(config, "num_decoder_layers"), true);
    net->head = declare_language_head(model, config, net->tokens);
    net->scales_output = json_get_bool(config, "scale_decoder_outputs");
    net->dropout = json_get_number(config, "dropout_rate");
    return net;
}

/* Configuration. */

/* Transformers 4 scales the decoder's output exactly if the head is tied; Transformers 5 has a key for that. */
static void spell_out(json_t *settings)
{
    const char *mlp = json_get_string(settings, "feed_forward_proj");
    json_t *tied = json_object_get(settings, "tie_word_embeddings");

    if (tied)
        config_imply(settings, "scale_decoder_outputs", json_boolean(!json_is_false(tied)));
    if (mlp) {
        bool is_gated = g_str_has_prefix(mlp, "gated-");
        const char *activation = g_str_equal(mlp, "gated-gelu") ? "gelu_new" : mlp + (is_gated ? strlen("gated-") : 0);

        config_imply(settings, "is_gated_act", json_boolean(is_gated));
        config_imply(settings, "dense_act_fn", json_string(activation));
    }
}

static bool check(json_t *config, GError **error)
{
    int64_t buckets = json_get_int(config, "relative_attention_num_buckets");

    config_imply(config, "decoder_start_token_id", json_incref(json_object_get(config, "pad_token_id")));
    config_imply(config, "num_decoder_layers", json_incref(json_object_get(config, "num_layers")));
    if (!config_check_at_most(config, "num_layers", MAX_BLOCKS, error) ||
        !config_check_at_most(config, "num_decoder_layers", MAX_BLOCKS, error) ||
        !config_check_at_most(config, "d_kv", MAX_HEAD_WIDTH, error) ||
        !config_check_at_most(config, "num_heads", LARGEST_COUNT / MAX_HEAD_WIDTH, error) ||
        !config_check_at_most(config, "relative_attention_num_buckets", MAX_BUCKETS, error) ||
        !config_check_at_most(config, "relative_attention_max_distance", MAX_BUCKET_REACH, error))
        return false;
    if (buckets < 4 || json_get_int(config, "relative_attention_max_distance") <= buckets / 2)
        return fail(error, SPIN_ERROR_INPUT,
                    "relative_attention_num_buckets must be at least 4, and relative_attention_max_distance more than "
                    "half of it");
    if (!json_get_bool(config, "is_encoder_decoder"))
        return fail(error, SPIN_ERROR_INPUT, "is_encoder_decoder: false is not supported; T5 needs its decoder");
    if (config_activation(config, "dense_act_fn", &(Activation){0}, error))
        return true;
    g_prefix_error(error, "feed_forward_proj: ");
    return false;
}

const Family t5_family = {
    .model_type = "t5",
    .architecture = "T5ForConditionalGeneration",
    .kind = &seq2seq_lm_kind,
    .lora_targets = (const char *const[]){"q", "v", NULL},
    .other_names = (const OtherName[]){{"shared.weight", "encoder.embed_tokens.weight"},
                                       {"shared.weight", "decoder.embed_tokens.weight"},
                                       {0}},
    .leftovers = (const char *const[]){"*.embed_tokens.weight", "*.EncDecAttention.relative_attention_bias.*", NULL},
    .keys = keys,
    .spell_out = spell_out,
    .check = check,
    .declare = declare,
    .forward = forward,
};
