/* ModernBERT, as Transformers' ModernBertForSequenceClassification computes it. */
#include <math.h>

#include "trainer/model/families/bert.h"
#include "trainer/model/families/declare.h"
#include "trainer/model/families/layer_types.h"
#include "trainer/model/families/rope.h"

#define GLOBAL_EVERY "global_attn_every_n_layers"
/* Nearly every number that a narrower distribution draws would be rejected. */
#define LEAST_CUTOFF 0.1

typedef struct {
    Norm attention_norm; /* The first block has none, since the embeddings end in a norm. */
    Norm mlp_norm;
    Linear qkv, o, in, out;
    Attention attention;
    const Rope *rope;
    Activation activation;
    double mlp_dropout;
} ModernBlock;

typedef struct {
    Weight *tokens;
    Norm embedding_norm, final_norm, head_norm;
    Rope global_rope, local_rope;
    bool pools_mean;
    Linear dense, classifier;
    Activation head_activation;
    double embedding_dropout, head_dropout;
    int n_blocks;
    ModernBlock blocks[];
} ModernBert;

/* x: [tokens, width] */
static Tensor *modern_block(Tape *t, const void *block, BlockInputs in)
{
    const ModernBlock *b = block;
    const Rows *rows = in.rows;
    Tensor *x = in.x;

    Tensor *h = b->attention_norm.weight ? layer_norm(t, &b->attention_norm, x) : to_compute_type(t, x);
    Tensor *qkv = apply_rope(t, b->rope, linear(t, &b->qkv, h), 2 * b->attention.shape.heads, rows);
    x = add_dropout(t, x, linear(t, &b->o, self_attention(t, &b->attention, qkv, rows)), b->attention.dropout, rows);

    h = activate_halves(t, b->activation, linear(t, &b->in, layer_norm(t, &b->mlp_norm, x)));
    if (b->mlp_dropout > 0)
        h = dropout(t, h, b->mlp_dropout, rows);
    return add(t, x, linear(t, &b->out, h));
}

static ModelOutput forward(Tape *t, const void *network, const Batch *batch)
{
    const ModernBert *net = network;
    const Rows *rows = &batch->rows, *pooled = &batch->answer_rows;

    Tensor *x = layer_norm_fp32(t, &net->embedding_norm, embed(t, net->tokens, batch->ids, rows));
    if (net->embedding_dropout > 0)
        x = dropout(t, x, net->embedding_dropout, rows);
    for (int i = 0; i < net->n_blocks; i++)
        x = tape_block(t, modern_block, &net->blocks[i], (BlockInputs){x, rows});
    tape_boundary(t);
    if (net->pools_mean)
        x = to_compute_type(t, mean_pool(t, layer_norm_fp32(t, &net->final_norm, x), pooled));
    else
        x = layer_norm(t, &net->final_norm, pick_tokens(t, x, batch->answer_ids, pooled));
    x = layer_norm(t, &net->head_norm, activate(t, net->head_activation, linear(t, &net->dense, x)));
    return (ModelOutput){dropout(t, x, net->head_dropout, pooled), &net->classifier};
}

/* Weights. */

static Norm declare_layer_norm(Model *model, const json_t *config, const char *scope, const char *name)
{
    Norm norm = (json_get_bool(config, "norm_bias") ? declare_norm : declare_rms_norm)(
        model, scope, name, json_get_int(config, "hidden_size"), json_get_number(config, "norm_eps"));

    norm.subtracts_mean = true;
    return norm;
}

static int head_width_of(const json_t *config)
{
    return (int)(json_get_int(config, "hidden_size") / json_get_int(config, "num_attention_heads"));
}

/* Of the layers that add to the residual, which start the smaller the more of them there are. */
static float output_deviation(const json_t *config)
{
    return (float)(json_get_number(config, "initializer_range") /
                   sqrt(2 * json_get_number(config, "num_hidden_layers")));
}

static ModernBlock declare_block(Model *model, const json_t *config, const ModernBert *net, int index)
{
    g_autofree char *scope = g_strdup_printf("model.layers.%d", index);
    int64_t width = json_get_int(config, "hidden_size"), inner = json_get_int(config, "intermediate_size");
    int heads = (int)json_get_int(config, "num_attention_heads"), head_width = head_width_of(config);
    float deviation = json_get_number(config, "initializer_range");
    bool attention_bias = json_get_bool(config, "attention_bias"), mlp_bias = json_get_bool(config, "mlp_bias");
    bool is_local = layer_is_sliding(config, index, index % json_get_int(config, GLOBAL_EVERY) != 0);
    /* A token sees itself, and half of `local_attention` on each side. */
    int window = is_local ? (int)json_get_int(config, "local_attention") / 2 + 1 : 0;
    ModernBlock b = {.attention = {{heads, heads, (float)(1 / sqrt(head_width)), .window = window},
                                   head_width,
                                   json_get_number(config, "attention_dropout")},
                     .rope = is_local ? &net->local_rope : &net->global_rope,
                     .mlp_dropout = json_get_number(config, "mlp_dropout")};

    config_activation(config, "hidden_activation", &b.activation, NULL);
    if (index > 0)
        b.attention_norm = declare_layer_norm(model, config, scope, "attn_norm");
    b.qkv = declare_linear(model, scope, "attn.Wqkv", width, 3 * width, deviation, attention_bias);
    b.o = declare_linear(model, scope, "attn.Wo", width, width, output_deviation(config), attention_bias);
    b.mlp_norm = declare_layer_norm(model, config, scope, "mlp_norm");
    b.in = declare_linear(model, scope, "mlp.Wi", width, 2 * inner, deviation, mlp_bias);
    b.out = declare_linear(model, scope, "mlp.Wo", inner, width, output_deviation(config), mlp_bias);
    return b;
}

static void *declare(Model *model, const json_t *config)
{
    int n_blocks = (int)json_get_int(config, "num_hidden_layers");
    int64_t width = json_get_int(config, "hidden_size");
    ModernBert *net = g_malloc0(sizeof(ModernBert) + n_blocks * sizeof(ModernBlock));

    net->tokens = declare_table(model, "model.embeddings.tok_embeddings.weight", json_get_int(config, "vocab_size"),
                                width, ROWS_VOCABULARY, json_get_number(config, "initializer_range"));
    declare_padding_row(net->tokens, config);
    net->embedding_norm = declare_layer_norm(model, config, "model.embeddings", "norm");
    net->embedding_dropout = json_get_number(config, "embedding_dropout");
    net->global_rope = rope_of_base(json_get_number(config, "global_rope_theta"), head_width_of(config));
    net->local_rope = rope_of_base(json_get_number(config, "local_rope_theta"), head_width_of(config));
    net->n_blocks = n_blocks;
    for (int i = 0; i < n_blocks; i++)
        net->blocks[i] = declare_block(model, config, net, i);
    net->final_norm = declare_layer_norm(model, config, "model", "final_norm");

    net->pools_mean = g_str_equal(json_get_string(config, "classifier_pooling"), "mean");
    net->dense = declare_linear(model, "head", "dense", width, width, output_deviation(config),
                                json_get_bool(config, "classifier_bias"));
    config_activation(config, "classifier_activation", &net->head_activation, NULL);
    net->head_norm = declare_layer_norm(model, config, "head", "norm");
    net->head_dropout = json_get_number(config, "classifier_dropout");
    net->classifier =
        declare_task_head(model, "classifier", width, model_label_count(config) ?: 2, 1 / sqrtf((float)width));
    for (size_t i = 0; i < model->weights->len; i++)
        model_weight(model, i)->cutoff = json_get_number(config, "initializer_cutoff_factor");
    return net;
}

/* Configuration. It is kept under the keys of Transformers 4, which Transformers 5 reads too. */

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "50368"},
    {"hidden_size", KEY_COUNT, "768"},
    {"intermediate_size", KEY_COUNT, "1152"},
    {"num_hidden_layers", KEY_COUNT, "22"},
    {"num_attention_heads", KEY_COUNT, "12"},
    {"hidden_activation", KEY_TEXT, "\"gelu\""},
    {"max_position_embeddings", KEY_COUNT, "8192"},
    {"initializer_range", KEY_POSITIVE, "0.02"},
    {"initializer_cutoff_factor", KEY_POSITIVE, "2"},
    {"norm_eps", KEY_POSITIVE, "1e-5"},
    {"norm_bias", KEY_FLAG, "false"},
    {"attention_bias", KEY_FLAG, "false"},
    {"mlp_bias", KEY_FLAG, "false"},
    {"classifier_bias", KEY_FLAG, "false"},
    {"embedding_dropout", KEY_PROBABILITY, "0"},
    {"attention_dropout", KEY_PROBABILITY, "0"},
    {"mlp_dropout", KEY_PROBABILITY, "0"},
    {"classifier_dropout", KEY_PROBABILITY, "0"},
    {"classifier_pooling", KEY_TEXT, "\"cls\""},
    {"classifier_activation", KEY_TEXT, "\"gelu\""},
    {"local_attention", KEY_COUNT, "128"},
    {GLOBAL_EVERY, KEY_COUNT, "3"},
    {LAYER_TYPES, KEY_COMPOUND, "null"},
    {"global_rope_theta", KEY_POSITIVE, "160000"},
    {"local_rope_theta", KEY_POSITIVE, "10000"},
    {"rope_parameters", KEY_COMPOUND},
    {"rope_scaling", KEY_COMPOUND, "null"},
    /* Transformers' default is an id of one tokenizer, and lies outside the vocabulary of most others. */
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "null"},
    {"cls_token_id", KEY_INERT},
    {"sep_token_id", KEY_INERT},
    {"decoder_bias", KEY_INERT},
    {"deterministic_flash_attn", KEY_INERT},
    {"reference_compile", KEY_INERT},
    {"sparse_prediction", KEY_INERT},
    {"sparse_pred_ignore_index", KEY_INERT},
    LABEL_KEYS,
    {0},
};

/* The n of a list of layer types in which the first and then every nth is global; or 0. */
static int period_of(const json_t *settings)
{
    int layers = (int)json_array_size(json_object_get(settings, LAYER_TYPES)), period = 1;

    while (period < layers && layer_is_sliding(settings, period, false))
        period++;
    for (int i = 0; i < layers; i++)
        if (layer_is_sliding(settings, i, false) != (i % period != 0))
            return 0;
    return layers > 0 ? period : 0;
}

static void spell_out(json_t *settings)
{
    int period = period_of(settings);

    if (period)
        json_object_set_new(settings, GLOBAL_EVERY, json_integer(period));
    layer_types_follow(settings, (const char *const[]){GLOBAL_EVERY, "num_hidden_layers", NULL});
    rope_spell_out_by_layer(settings, "global_rope_theta", "local_rope_theta");
    if (json_is_null(json_object_get(settings, "local_rope_theta")))
        json_object_set(settings, "local_rope_theta", json_object_get(settings, "global_rope_theta"));
    labels_spell_out(settings);
}

static bool check(json_t *config, GError **error)
{
    const char *pooling = json_get_string(config, "classifier_pooling");

    if (!bert_check_sizes(config, "hidden_size", "num_attention_heads", "num_hidden_layers", error))
        return false;
    if (head_width_of(config) % 2)
        return fail(error, SPIN_ERROR_INPUT, "hidden_size / num_attention_heads must be even, not %d",
                    head_width_of(config));
    if (!g_str_equal(pooling, "cls") && !g_str_equal(pooling, "mean"))
        return fail(error, SPIN_ERROR_INPUT, "classifier_pooling \"%s\" is not supported; use cls or mean", pooling);
    if (json_get_number(config, "initializer_cutoff_factor") < LEAST_CUTOFF)
        return fail(error, SPIN_ERROR_INPUT, "initializer_cutoff_factor must be at least %g", LEAST_CUTOFF);
    if (!layer_types_check(config, error) || !rope_settle(config, head_width_of(config), false, error))
        return false;
    if (!json_is_null(json_object_get(config, "rope_scaling")))
        return fail(error, SPIN_ERROR_INPUT,
                    "rope_scaling or rope_parameters: only the rope_type default is supported");
    if (period_of(config))
        json_object_set_new(config, LAYER_TYPES, json_null());
    return config_activation(config, "hidden_activation", &(Activation){0}, error) &&
           config_activation(config, "classifier_activation", &(Activation){0}, error) && labels_settle(config, error);
}

const Family modernbert_family = {
    .model_type = "modernbert",
    .architecture = "ModernBertForSequenceClassification",
    .kind = &classifier_kind,
    .lora_targets = (const char *const[]){"Wqkv", NULL},
    .optional_prefix = "model.",
    .optional_module = "head",
    .leftovers = (const char *const[]){"decoder.*", NULL},
    .keys = keys,
    .max_length_key = "max_position_embeddings",
    .spell_out = spell_out,
    .check = check,
    .declare = declare,
    .forward = forward,
};
