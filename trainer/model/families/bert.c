/* BERT, as Transformers' BertForSequenceClassification computes it. */
#include <math.h>

#include "trainer/model/families/declare.h"
#include "trainer/model/families/labels.h"

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "30522"},
    {"hidden_size", KEY_COUNT, "768"},
    {"num_hidden_layers", KEY_COUNT, "12"},
    {"num_attention_heads", KEY_COUNT, "12"},
    {"intermediate_size", KEY_COUNT, "3072"},
    {"hidden_act", KEY_TEXT, "\"gelu\""},
    {"hidden_dropout_prob", KEY_PROBABILITY, "0.1"},
    {"attention_probs_dropout_prob", KEY_PROBABILITY, "0.1"},
    {"classifier_dropout", KEY_OPTIONAL_PROBABILITY, "null"},
    {"max_position_embeddings", KEY_COUNT, "512"},
    {"type_vocab_size", KEY_COUNT, "2"},
    {"initializer_range", KEY_POSITIVE, "0.02"},
    {"layer_norm_eps", KEY_POSITIVE, "1e-12"},
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "0"},
    {"position_embedding_type", KEY_TEXT},
    {"is_decoder", KEY_FLAG},
    {"add_cross_attention", KEY_FLAG},
    {"num_labels", KEY_OPTIONAL_COUNT},
    {"id2label", KEY_COMPOUND},
    {"label2id", KEY_COMPOUND},
    {"problem_type", KEY_COMPOUND},
    {"finetuning_task", KEY_INERT},
    {0},
};

typedef struct {
    Linear q, k, v, o, up, down;
    Norm attention_norm, mlp_norm;
    Attention attention;
    Activation activation;
    double dropout;
} BertBlock;

typedef struct {
    Weight *tokens, *positions, *types;
    Norm embedding_norm;
    Linear pooler, classifier;
    double dropout, classifier_dropout;
    int n_blocks;
    BertBlock blocks[];
} Bert;

/* x: [tokens, width]. Its tokens attend to each other, or to the memory if they are only some of that. */
static Tensor *bert_block(Tape *t, const void *block, BlockInputs in)
{
    const BertBlock *b = block;
    const Rows *rows = in.rows;
    Tensor *x = in.x;

    Tensor *h = to_compute_type(t, x);
    Tensor *all = in.memory ? to_compute_type(t, in.memory) : h;
    Tensor *q = linear(t, &b->q, h);
    Tensor *k = linear(t, &b->k, all);
    Tensor *v = linear(t, &b->v, all);
    h = linear(t, &b->o, attend(t, &b->attention, (Heads){q}, (Heads){k}, (Heads){v}, rows, in.memory_rows ?: rows));
    x = layer_norm_fp32(t, &b->attention_norm, add_dropout(t, x, h, b->dropout, rows));

    h = linear(t, &b->down, activate(t, b->activation, linear(t, &b->up, to_compute_type(t, x))));
    return layer_norm_fp32(t, &b->mlp_norm, add_dropout(t, x, h, b->dropout, rows));
}

static ModelOutput forward(Tape *t, const void *network, const Batch *batch)
{
    const Bert *net = network;
    const Rows *rows = &batch->rows, *firsts = &batch->answer_rows;

    Tensor *x = embed(t, net->tokens, batch->ids, rows);
    x = add(t, x, embed(t, net->types, batch->types, rows));
    x = add(t, x, embed(t, net->positions, rows->positions, rows));
    x = dropout(t, layer_norm_fp32(t, &net->embedding_norm, x), net->dropout, rows);
    for (int i = 0; i < net->n_blocks - 1; i++)
        x = tape_block(t, bert_block, &net->blocks[i], (BlockInputs){x, rows});
    /* The pooler reads only the first token of each row, so the last block computes no others. */
    x = tape_block(t, bert_block, &net->blocks[net->n_blocks - 1],
                   (BlockInputs){pick_tokens(t, x, batch->answer_ids, firsts), firsts, x, rows});
    tape_boundary(t);
    x = to_compute_type(t, x);
    x = activate(t, ACTIVATION_TANH, linear(t, &net->pooler, x));
    return (ModelOutput){dropout(t, x, net->classifier_dropout, firsts), &net->classifier};
}

/* Weights. */

static BertBlock declare_block(Model *model, const json_t *config, int index)
{
    g_autofree char *scope = g_strdup_printf("bert.encoder.layer.%d", index);
    int64_t width = json_get_int(config, "hidden_size"), inner = json_get_int(config, "intermediate_size");
    int heads = (int)json_get_int(config, "num_attention_heads"), head_width = (int)width / heads;
    float epsilon = json_get_number(config, "layer_norm_eps"), deviation = json_get_number(config, "initializer_range");
    BertBlock b = {.attention = {{heads, heads, (float)(1 / sqrt(head_width))},
                                 head_width,
                                 json_get_number(config, "attention_probs_dropout_prob")},
                   .dropout = json_get_number(config, "hidden_dropout_prob")};

    config_activation(config, "hidden_act", &b.activation, NULL);
    b.q = declare_linear(model, scope, "attention.self.query", width, width, deviation, true);
    b.k = declare_linear(model, scope, "attention.self.key", width, width, deviation, true);
    b.v = declare_linear(model, scope, "attention.self.value", width, width, deviation, true);
    b.o = declare_linear(model, scope, "attention.output.dense", width, width, deviation, true);
    b.attention_norm = declare_norm(model, scope, "attention.output.LayerNorm", width, epsilon);
    b.up = declare_linear(model, scope, "intermediate.dense", width, inner, deviation, true);
    b.down = declare_linear(model, scope, "output.dense", inner, width, deviation, true);
    b.mlp_norm = declare_norm(model, scope, "output.LayerNorm", width, epsilon);
    return b;
}

static void *declare(Model *model, const json_t *config)
{
    int n_blocks = (int)json_get_int(config, "num_hidden_layers");
    int64_t width = json_get_int(config, "hidden_size");
    float deviation = json_get_number(config, "initializer_range");
    const json_t *classifier_dropout = json_object_get(config, "classifier_dropout");
    Bert *net = g_malloc0(sizeof(Bert) + n_blocks * sizeof(BertBlock));

    net->tokens = declare_table(model, "bert.embeddings.word_embeddings.weight", json_get_int(config, "vocab_size"),
                                width, ROWS_VOCABULARY, deviation);
    declare_padding_row(net->tokens, config);
    net->types = declare_table(model, "bert.embeddings.token_type_embeddings.weight",
                               json_get_int(config, "type_vocab_size"), width, ROWS_FIXED, deviation);
    net->positions = declare_table(model, "bert.embeddings.position_embeddings.weight",
                                   json_get_int(config, "max_position_embeddings"), width, ROWS_POSITIONS, deviation);
    net->embedding_norm =
        declare_norm(model, "bert.embeddings", "LayerNorm", width, json_get_number(config, "layer_norm_eps"));
    net->dropout = json_get_number(config, "hidden_dropout_prob");
    net->n_blocks = n_blocks;
    for (int i = 0; i < n_blocks; i++)
        net->blocks[i] = declare_block(model, config, i);

    net->pooler = declare_linear(model, "bert.pooler", "dense", width, width, deviation, true);
    net->classifier = declare_task_head(model, "classifier", width, model_label_count(config) ?: 2, deviation);
    net->classifier_dropout = json_is_number(classifier_dropout) ? json_number_value(classifier_dropout) : net->dropout;
    return net;
}

/* Configuration. */

static bool check(json_t *config, GError **error)
{
    const char *positions = json_get_string(config, "position_embedding_type") ?: "absolute";

    if (!config_check_multiple(config, "hidden_size", "num_attention_heads", error) ||
        !config_check_at_most(config, "num_hidden_layers", MAX_BLOCKS, error))
        return false;
    if (json_get_int(config, "hidden_size") / json_get_int(config, "num_attention_heads") > MAX_HEAD_WIDTH)
        return fail(error, SPIN_ERROR_INPUT, "hidden_size / num_attention_heads must be at most %d", MAX_HEAD_WIDTH);
    if (!g_str_equal(positions, "absolute"))
        return fail(error, SPIN_ERROR_INPUT, "position_embedding_type \"%s\" is not supported; only absolute is",
                    positions);
    if (json_get_bool(config, "is_decoder") || json_get_bool(config, "add_cross_attention"))
        return fail(error, SPIN_ERROR_INPUT, "is_decoder and add_cross_attention are not supported");
    return config_activation(config, "hidden_act", &(Activation){0}, error) && labels_settle(config, error);
}

const Family bert_family = {
    .model_type = "bert",
    .architecture = "BertForSequenceClassification",
    .kind = &classifier_kind,
    .lora_targets = (const char *const[]){"query", "value", NULL},
    .optional_prefix = "bert.",
    .other_names =
        (const OtherName[]){{"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}, {0}},
    .optional_layer = "bert.pooler.dense",
    .leftovers = (const char *const[]){"cls.*", "*embeddings.position_ids", NULL},
    .keys = keys,
    .max_length_key = "max_position_embeddings",
    .spell_out = labels_spell_out,
    .check = check,
    .declare = declare,
    .forward = forward,
};
