/* What a family of models describes: the keys of its config.json, its weights, and its forward pass. */
#pragma once

#include "trainer/model/families/config_keys.h"
#include "trainer/model/families/kind.h"
#include "trainer/ops/ops.h"

#define MAX_BLOCKS 256

/* What goes through a model at once. The arrays are on the device, with an element for each token. */
typedef struct {
    Rows rows;
    const int32_t *ids;
    const int32_t *types;        /* For a classifier, they tell the two texts of a pair apart. */
    const int32_t *position_ids; /* For an encoder, which reads its rows whole: rows of its table of positions. */
    /*
     * A decoder reads a start token and all but the last of the targets. A classifier has one token a row, whose id is
     * the place in `rows` of the token that it pools. A causal model has no answers.
     */
    Rows answer_rows;
    const int32_t *answer_ids;
    const int32_t *targets;       /* One for each token of the answers, or without those of `rows`; may be NO_TARGET. */
    const int32_t *host_targets;  /* The same in host memory, or NULL. */
    const int32_t *scored_places; /* Optional: the head takes only these tokens, and the targets are theirs. */
    int64_t n_scored;
    const ValueTargets *value_targets; /* Only a classifier has these, unless each row has one class. */
    const Pairs *pairs;                /* Optional: the rows come in pairs, which share a prompt. */
} Batch;

/* A number of tokens for each side of a Batch. */
typedef struct {
    int64_t rows, answers;
    bool gathers;               /* In a capacity: there is room to gather the scored tokens for the head. */
    bool has_pairs;             /* In a capacity: the batches are of Pairs. */
    int32_t longest_short_text; /* With those, the model's. A short text and a long one share no prompt. */
} BatchExtent;

/* A forward pass stops before the head, because the logits of a whole batch would be its largest tensor. */
typedef struct {
    Tensor *hidden;
    const Linear *head;
} ModelOutput;

/* A weight whose name ends in `ours` may be stored with `theirs` in place of that. */
typedef struct {
    const char *ours, *theirs;
} OtherName;

typedef struct Model Model;

typedef struct {
    const char *model_type, *architecture;
    const ModelKind *kind;
    const char *const *lora_targets; /* PEFT's default; ends with NULL. */

    /* These say how stored weights are found. Each may be NULL, and the lists end with a NULL name. */
    const char *optional_prefix; /* Stored names may lack it. */
    const OtherName *other_names;
    const char *optional_module;  /* Its layers start at random if they are not stored, as a task head does. */
    const char *const *leftovers; /* Stored names that match these patterns are rightly unused. */
    bool stays_tied;              /* The head is the embeddings, even if another one is stored. */
    bool is_published_in_bf16;    /* A frozen table of embeddings is then held only in the compute type. */

    const ConfigKey *keys;      /* Ends with a key that has no name. */
    const char *max_length_key; /* NULL if positions have no limit. */
    /* Optional: the position id of a row's first token, as in number_positions(). */
    int32_t (*first_position)(const json_t *config);
    /* Optional: adds what a config.json or a `model.config` implies to it, before one is laid over the other. */
    void (*spell_out)(json_t *settings);
    /* Refuses what the kinds of the keys alone do not, and may rewrite keys in one spelling. */
    bool (*check)(json_t *config, GError **error);
    /* Declares the weights, and returns all that `forward` needs to know of the configuration, for g_free. */
    void *(*declare)(Model *model, const json_t *config);
    /* Computes the last hidden states. Each block runs through tape_block(). */
    ModelOutput (*forward)(Tape *tape, const void *network, const Batch *batch);
} Family;

/* A model's structure. It owns no device memory. */
struct Model {
    const Family *family;
    const ModelKind *kind; /* The family's, unless a causal model has a classifier's head. */
    Pooling pooling;
    void *network;
    GPtrArray *weights; /* of Weight */
    int32_t first_position;
    int32_t longest_short_text; /* Unless it is 0, all the tokens of a longer text have other keys and values. */
};

static inline Weight *model_weight(const Model *model, size_t index)
{
    return g_ptr_array_index(model->weights, index);
}

extern const Family gpt2_family, llama_family, mistral_family, ministral_family, qwen2_family, t5_family, bert_family;
extern const Family qwen3_family, gemma3_family, phi3_family;
extern const Family roberta_family, xlm_roberta_family, distilbert_family, modernbert_family;
