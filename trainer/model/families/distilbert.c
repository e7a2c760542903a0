/* DistilBERT: BERT under other names, without token types, and with ReLU in its head. */
#include "trainer/model/families/bert.h"
#include "trainer/model/families/declare.h"

static const ConfigKey keys[] = {
    {"vocab_size", KEY_COUNT, "30522"},
    {"dim", KEY_COUNT, "768", "hidden_size"},
    {"n_layers", KEY_COUNT, "6", "num_hidden_layers"},
    {"n_heads", KEY_COUNT, "12", "num_attention_heads"},
    {"hidden_dim", KEY_COUNT, "3072"},
    {"activation", KEY_TEXT, "\"gelu\""},
    {"dropout", KEY_PROBABILITY, "0.1"},
    {"attention_dropout", KEY_PROBABILITY, "0.1"},
    {"seq_classif_dropout", KEY_PROBABILITY, "0.2"},
    {"max_position_embeddings", KEY_COUNT, "512"},
    {"sinusoidal_pos_embds", KEY_FLAG},
    {"initializer_range", KEY_POSITIVE, "0.02"},
    {"pad_token_id", KEY_OPTIONAL_TOKEN, "0"},
    {"qa_dropout", KEY_INERT},
    LABEL_KEYS,
    {0},
};

static const BertNames names = {
    .root = "distilbert",
    .blocks = "transformer.layer",
    .q = "attention.q_lin",
    .k = "attention.k_lin",
    .v = "attention.v_lin",
    .o = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .up = "ffn.lin1",
    .down = "ffn.lin2",
    .mlp_norm = "output_layer_norm",
};

static void *declare(Model *model, const json_t *config)
{
    BertShape shape = {
        .n_blocks = (int)json_get_int(config, "n_layers"),
        .heads = (int)json_get_int(config, "n_heads"),
        .width = json_get_int(config, "dim"),
        .inner = json_get_int(config, "hidden_dim"),
        .epsilon = 1e-12F,
        .hidden_dropout = json_get_number(config, "dropout"),
        .attention_dropout = json_get_number(config, "attention_dropout"),
    };
    float deviation = json_get_number(config, "initializer_range");

    config_activation(config, "activation", &shape.activation, NULL);

    Bert *net = bert_declare_encoder(model, config, &names, shape);

    net->head.dense = declare_task_head(model, "pre_classifier", shape.width, shape.width, deviation);
    net->head.activation = ACTIVATION_RELU;
    net->head.dropout = json_get_number(config, "seq_classif_dropout");
    net->head.classifier =
        declare_task_head(model, "classifier", shape.width, model_label_count(config) ?: 2, deviation);
    return net;
}

static bool check(json_t *config, GError **error)
{
    if (json_get_bool(config, "sinusoidal_pos_embds"))
        return fail(error, SPIN_ERROR_INPUT,
                    "sinusoidal_pos_embds is not supported; set it to false in model.config, which keeps a stored "
                    "table of positions and trains it");
    return bert_check_sizes(config, "dim", "n_heads", "n_layers", error) &&
           config_activation(config, "activation", &(Activation){0}, error) && labels_settle(config, error);
}

const Family distilbert_family = {
    .model_type = "distilbert",
    .architecture = "DistilBertForSequenceClassification",
    .kind = &classifier_kind,
    .lora_targets = (const char *const[]){"q_lin", "v_lin", NULL},
    .optional_prefix = "distilbert.",
    .other_names = bert_other_names,
    .leftovers = (const char *const[]){"vocab_*", "*embeddings.position_ids", NULL},
    .keys = keys,
    .max_length_key = "max_position_embeddings",
    .spell_out = labels_spell_out,
    .check = check,
    .declare = declare,
    .forward = bert_forward,
};
