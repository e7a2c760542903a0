/* BERT, as Transformers' BertForSequenceClassification computes it. */
#include "trainer/model/families/bert.h"

#include <math.h>

#include "trainer/model/families/declare.h"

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
    x = layer_norm_fp32(t, &b->attention_norm, add_dropout(t, x, h, b->shape->projection_dropout, rows));

    h = linear(t, &b->down, activate(t, b->shape->activation, linear(t, &b->up, to_compute_type(t, x))));
    return layer_norm_fp32(t, &b->mlp_norm, add_dropout(t, x, h, b->shape->hidden_dropout, rows));
}

ModelOutput bert_forward(Tape *t, const void *network, const Batch *batch)
{
    const Bert *net = network;
    const BertHead *head = &net->head;
    const Rows *rows = &batch->rows, *firsts = &batch->answer_rows;
    int last = net->shape.n_blocks - 1;

    Tensor *x = embed(t, net->tokens, batch->ids, rows);
    if (net->types)
        x = add(t, x, embed(t, net->types, batch->types, rows));
    x = add(t, x, embed(t, net->positions, batch->position_ids, rows));
    x = dropout(t, layer_norm_fp32(t, &net->embedding_norm, x), net->shape.hidden_dropout, rows);
    for (int i = 0; i < last; i++)
        x = tape_block(t, bert_block, &net->blocks[i], (BlockInputs){x, rows});
    /* The head reads only the first token of each row, so the last block computes no others. */
    x = tape_block(t, bert_block, &net->blocks[last],
                   (BlockInputs){pick_tokens(t, x, batch->answer_ids, firsts), firsts, x, rows});
    tape_boundary(t);
    if (head->input_dropout > 0)
        x = dropout(t, x, head->input_dropout, firsts);
    x = activate(t, head->activation, linear(t, &head->dense, to_compute_type(t, x)));
    return (ModelOutput){dropout(t, x, head->dropout, firsts), &head->classifier};
}

/* Weights. */

static BertBlock declare_block(Model *model, const BertNames *names, const BertShape *shape, float deviation, int index)
{
    g_autofree char *scope = g_strdup_printf("%s.%s.%d", names->root, names->blocks, index);
    int64_t width = shape->width;
    int heads = shape->heads, head_width = (int)width / heads;
    BertBlock b = {.shape = shape,
                   .attention = {{heads, heads, (float)(1 / sqrt(head_width))}, head_width, shape->attention_dropout}};

    b.q = declare_linear(model, scope, names->q, width, width, deviation, true);
    b.k = declare_linear(model, scope, names->k, width, width, deviation, true);
    b.v = declare_linear(model, scope, names->v, width, width, deviation, true);
    b.o = declare_linear(model, scope, names->o, width, width, deviation, true);
    b.attention_norm = declare_norm(model, scope, names->attention_norm, width, shape->epsilon);
    b.up = declare_linear(model, scope, names->up, width, shape->inner, deviation, true);
    b.down = declare_linear(model, scope, names->down, shape->inner, width, deviation, true);
    b.mlp_norm = declare_norm(model, scope, names->mlp_norm, width, shape->epsilon);
    return b;
}

Bert *bert_declare_encoder(Model *model, const json_t *config, const BertNames *names, BertShape shape)
{
    g_autofree char *scope = g_strconcat(names->root, ".embeddings", NULL);
    g_autofree char *tokens = g_strconcat(scope, ".word_embeddings.weight", NULL);
    g_autofree char *types = g_strconcat(scope, ".token_type_embeddings.weight", NULL);
    g_autofree char *positions = g_strconcat(scope, ".position_embeddings.weight", NULL);
    float deviation = json_get_number(config, "initializer_range");
    Bert *net = g_malloc0(sizeof(Bert) + shape.n_blocks * sizeof(BertBlock));

    net->shape = shape;
    net->tokens =
        declare_table(model, tokens, json_get_int(config, "vocab_size"), shape.width, ROWS_VOCABULARY, deviation);
    declare_padding_row(net->tokens, config);
    if (shape.token_types)
        net->types = declare_table(model, types, shape.token_types, shape.width, ROWS_FIXED, deviation);
    net->positions = declare_table(model, positions, json_get_int(config, "max_position_embeddings"), shape.width,
                                   ROWS_POSITIONS, deviation);
    net->embedding_norm = declare_norm(model, scope, "LayerNorm", shape.width, shape.epsilon);
    for (int i = 0; i < shape.n_blocks; i++)
        net->blocks[i] = declare_block(model, names, &net->shape, deviation, i);
    return net;
}

Bert *bert_declare_under(Model *model, const json_t *config, const char *root)
{
    BertNames names = {
        .root = root,
        .blocks = "encoder.layer",
        .q = "attention.self.query",
        .k = "attention.self.key",
        .v = "attention.self.value",
        .o = "attention.output.dense",
        .attention_norm = "attention.output.LayerNorm",
        .up = "intermediate.dense",
        .down = "output.dense",
        .mlp_norm = "output.LayerNorm",
    };
    BertShape shape = {
        .n_blocks = (int)json_get_int(config, "num_hidden_layers"),
        .heads = (int)json_get_int(config, "num_attention_heads"),
        .width = json_get_int(config, "hidden_size"),
        .inner = json_get_int(config, "intermediate_size"),
        .token_types = json_get_int(config, "type_vocab_size"),
        .epsilon = json_get_number(config, "layer_norm_eps"),
        .hidden_dropout = json_get_number(config, "hidden_dropout_prob"),
        .attention_dropout = json_get_number(config, "attention_probs_dropout_prob"),
        .projection_dropout = json_get_number(config, "hidden_dropout_prob"),
    };
    const json_t *head_dropout = json_object_get(config, "classifier_dropout");

    config_activation(config, "hidden_act", &shape.activation, NULL);

    Bert *net = bert_declare_encoder(model, config, &names, shape);

    net->head.activation = ACTIVATION_TANH;
    net->head.dropout = json_is_number(head_dropout) ? json_number_value(head_dropout) : shape.hidden_dropout;
    return net;
}

static void *declare(Model *model, const json_t *config)
{
    Bert *net = bert_declare_under(model, config, "bert");
    int64_t width = net->shape.width;
    float deviation = json_get_number(config, "initializer_range");

    net->head.dense = declare_linear(model, "bert.pooler", "dense", width, width, deviation, true);
    net->head.classifier = declare_task_head(model, "classifier", width, model_label_count(config) ?: 2, deviation);
    return net;
}

/* Configuration. */

bool bert_check_sizes(const json_t *config, const char *width, const char *heads, const char *blocks, GError **error)
{
    return config_check_multiple(config, width, heads, error) &&
           config_check_at_most(config, blocks, MAX_BLOCKS, error) &&
           (json_get_int(config, width) / json_get_int(config, heads) <= MAX_HEAD_WIDTH ||
            fail(error, SPIN_ERROR_INPUT, "%s / %s must be at most %d", width, heads, MAX_HEAD_WIDTH));
}

bool bert_check(json_t *config, GError **error)
{
    const char *positions = json_get_string(config, "position_embedding_type") ?: "absolute";

    if (!bert_check_sizes(config, "hidden_size", "num_attention_heads", "num_hidden_layers", error))
        return false;
    if (!g_str_equal(positions, "absolute"))
        return fail(error, SPIN_ERROR_INPUT, "position_embedding_type \"%s\" is not supported; only absolute is",
                    positions);
    if (json_get_bool(config, "is_decoder") || json_get_bool(config, "add_cross_attention"))
        return fail(error, SPIN_ERROR_INPUT, "is_decoder and add_cross_attention are not supported");
    return config_activation(config, "hidden_act", &(Activation){0}, error) && labels_settle(config, error);
}

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "30522"},
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "0"},
    BERT_KEYS,
    {0},
};

const OtherName bert_other_names[] = {
    {"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}, {0}};

const Family bert_family = {
    .model_type = "bert",
    .architecture = "BertForSequenceClassification",
    .kind = &classifier_kind,
    .lora_targets = (const char *const[]){"query", "value", NULL},
    .optional_prefix = "bert.",
    .other_names = bert_other_names,
    .optional_module = "bert.pooler",
    .leftovers = (const char *const[]){"cls.*", "*embeddings.position_ids", NULL},
    .keys = keys,
    .max_length_key = "max_position_embeddings",
    .spell_out = labels_spell_out,
    .check = bert_check,
    .declare = declare,
    .forward = bert_forward,
};
