/* What BERT shares with RoBERTa and DistilBERT: blocks that end in their norms, and a head on the first token. */
#pragma once

#include "trainer/model/families/family.h"
#include "trainer/model/families/labels.h"

/* The names of a family's layers. Those of a block are within ROOT.BLOCKS.N. */
typedef struct {
    const char *root, *blocks;
    const char *q, *k, *v, *o, *attention_norm, *up, *down, *mlp_norm;
} BertNames;

/* What the families configure under different keys. */
typedef struct {
    int n_blocks, heads;
    int64_t width, inner;
    int64_t token_types; /* 0 for no such table */
    Activation activation;
    float epsilon;
    double hidden_dropout;     /* of the embeddings and the MLP's output */
    double attention_dropout;  /* of the attention's probabilities */
    double projection_dropout; /* of the attention's output */
} BertShape;

typedef struct {
    double input_dropout;
    Linear dense;
    Activation activation;
    double dropout;
    Linear classifier;
} BertHead;

typedef struct {
    Linear q, k, v, o, up, down;
    Norm attention_norm, mlp_norm;
    const BertShape *shape;
    Attention attention;
} BertBlock;

typedef struct {
    BertShape shape;
    Weight *tokens, *positions, *types;
    Norm embedding_norm;
    BertHead head;
    BertBlock blocks[];
} Bert;

/* Declares all but the head, which the family then fills in. */
Bert *bert_declare_encoder(Model *model, const json_t *config, const BertNames *names, BertShape shape);
ModelOutput bert_forward(Tape *t, const void *network, const Batch *batch);
/* Checks the keys of these names. */
bool bert_check_sizes(const json_t *config, const char *width, const char *heads, const char *blocks, GError **error);

/* For families that have BERT's own keys and names, under another root. */

/* clang-format off */
#define BERT_KEYS                                               \
    {"hidden_size", KEY_COUNT, "768"},                          \
    {"num_hidden_layers", KEY_COUNT, "12"},                     \
    {"num_attention_heads", KEY_COUNT, "12"},                   \
    {"intermediate_size", KEY_COUNT, "3072"},                   \
    {"hidden_act", KEY_TEXT, "\"gelu\""},                       \
    {"hidden_dropout_prob", KEY_PROBABILITY, "0.1"},            \
    {"attention_probs_dropout_prob", KEY_PROBABILITY, "0.1"},   \
    {"classifier_dropout", KEY_OPTIONAL_PROBABILITY, "null"},   \
    {"max_position_embeddings", KEY_COUNT, "512"},              \
    {"type_vocab_size", KEY_COUNT, "2"},                        \
    {"initializer_range", KEY_POSITIVE, "0.02"},                \
    {"layer_norm_eps", KEY_POSITIVE, "1e-12"},                  \
    {"position_embedding_type", KEY_TEXT},                      \
    {"is_decoder", KEY_FLAG},                                   \
    {"add_cross_attention", KEY_FLAG},                          \
    LABEL_KEYS
/* clang-format on */

/* The head gets its activation and its dropout. */
Bert *bert_declare_under(Model *model, const json_t *config, const char *root);
bool bert_check(json_t *config, GError **error);
/* Early checkpoints call a norm's weight and bias gamma and beta. */
extern const OtherName bert_other_names[];
