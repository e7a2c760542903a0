/* A model's structure: its family, and its weights. It owns no device memory. */
#pragma once

#include "syncset/spec/train_spec.h"
#include "trainer/ops/ops.h"

#define MAX_BLOCKS 256
/* Of any size in a configuration. Keeps every product of two far from overflow. */
#define LARGEST_COUNT (1 << 24)
#define LANGUAGE_HEAD "lm_head.weight"

typedef struct Model Model;

/* What goes through a model at once. The arrays are on the device, with an element for each token. */
typedef struct {
    Rows rows;
    const int32_t *ids;
    const int32_t *types; /* classification: which text of a pair */
    /*
     * Seq2seq: what the decoder reads, a start token and all but the last of the targets. Classification: one token a
     * row, whose id is the place of the row's first token in `rows`. A causal model has none.
     */
    Rows answer_rows;
    const int32_t *answer_ids;
    const int32_t *targets;      /* of the answers, or without those of `rows`; or NO_TARGET */
    const int32_t *host_targets; /* the same in host memory; or NULL */
} Batch;

/* A number of tokens for each side of a Batch. */
typedef struct {
    int64_t rows, answers;
} Extent;

typedef enum {
    KEY_COUNT,          /* a positive integer */
    KEY_OPTIONAL_COUNT, /* or null */
    KEY_POSITIVE,
    KEY_PROBABILITY, /* below 1 */
    KEY_OPTIONAL_PROBABILITY,
    KEY_FLAG,
    KEY_TEXT,
    KEY_TOKEN,          /* an id below vocab_size */
    KEY_OPTIONAL_TOKEN, /* or null, or counted back from the end as in Python */
    KEY_COMPOUND,       /* left to the family's check */
    KEY_INERT,          /* has no bearing on training; kept for Transformers */
} KeyKind;

typedef struct {
    const char *name;
    KeyKind kind;
    /*
     * As JSON; NULL to leave the key out, also where it is null. An edit is seen only in keys that both configurations
     * have, so `check` must then set a key that can change the model.
     */
    const char *fallback;
    const char *alias; /* another name that Transformers accepts, or NULL */
} ConfigKey;

/* A weight whose name ends in `ours` may be stored with `theirs` in place of that. */
typedef struct {
    const char *ours, *theirs;
} OtherName;

typedef struct {
    const char *model_type, *architecture;
    TrainTask task;
    const char *const *lora_targets; /* PEFT's default; ends with NULL */

    /* Of stored models. Each may be NULL, and the lists end with a NULL name. */
    const char *optional_prefix; /* which names may lack */
    const OtherName *other_names;
    const char *optional_layer;   /* starts at random if it is not stored, as a task head does */
    const char *const *leftovers; /* patterns of names that are rightly unused */
    bool stays_tied;              /* even if a head is stored that differs from the embeddings */

    const ConfigKey *keys;      /* ends with a key that has no name */
    const char *max_length_key; /* NULL if positions have no limit */
    /* Optional: how many tokens a query sees, or 0 for all. Longer rows are refused. */
    int64_t (*window)(const json_t *config);
    /* Optional: adds what a config.json or a `model.config` implies to it, before one is laid over the other. */
    void (*spell_out)(json_t *settings);
    /* Refuses what the kinds of the keys alone do not, and may rewrite keys in one spelling. */
    bool (*check)(json_t *config, GError **error);
    /* Declares the weights, and returns the family's own description of the network, for g_free. */
    void *(*declare)(Model *model, const json_t *config);
    /* From the tokens to the loss, with an edge between every two blocks. */
    void (*forward)(Tape *tape, const void *network, const Batch *batch);
} Family;

extern const Family gpt2_family, llama_family, mistral_family, qwen2_family, t5_family, bert_family;

/* NULL if there is none of that name. */
const Family *family_find(const char *model_type);
/* Those for a TrainTask, or with UNSET all; a string for g_free. */
char *family_names(int task);

struct Model {
    const Family *family;
    void *network;
    GPtrArray *weights; /* of Weight */
};

/* Takes a resolved configuration. */
Model *model_new(const json_t *config);
void model_free(Model *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, model_free)

static inline Weight *model_weight(const Model *model, size_t index)
{
    return g_ptr_array_index(model->weights, index);
}

/* The Trainer goes by names, which spares T5's tables of biases too. */
static inline bool weight_is_spared_decay(const Weight *weight)
{
    return weight->is_vector || strstr(weight->name, "bias");
}

/* One pass: forward, then backward if it trains. */
void model_run(const Model *model, Tape *tape, const Batch *batch, Pass pass);
/* A tape that has measured the model's passes over batches up to `capacity`, and has no device yet. */
Tape *model_measure(Model *model, const TrainArgs *args, Extent capacity, bool on_gpu);

/* Those that a checkpoint holds: [{"name": ..., "shape": [...]}] */
json_t *model_describe_weights(const Model *model);

/* For a family's `spell_out` and `check`. The checks pass a key that is left out or null. */

/* Sets a key that is left out. Takes the value. */
void config_imply(json_t *settings, const char *key, json_t *value);
bool config_settle_value(json_t *config, const ConfigKey *key, GError **error);
bool config_check_at_most(const json_t *config, const char *key, int most, GError **error);
bool config_check_multiple(const json_t *config, const char *key, const char *of, GError **error);
/* Reads one of Transformers' names for an activation, and refuses the others. */
bool config_activation(const json_t *config, const char *key, Activation *activation, GError **error);

/* For a family's `declare`. A weight is named SCOPE.NAME. */
Weight *declare_weight(Model *model, char *name, Weight weight); /* takes the name */
Weight *declare_table(Model *model, const char *name, int64_t rows, int64_t columns, RowMeaning meaning,
                      float deviation);
/* Makes the row of `pad_token_id` the table's padding row, if there is such an id. */
void declare_padding_row(Weight *table, const json_t *config);
/* PyTorch's Linear, stored [out, in]. */
Linear declare_linear(Model *model, const char *scope, const char *name, int64_t in, int64_t out, float deviation,
                      bool has_bias);
/* GPT-2's linear layer, stored [in, out] and with a bias. */
Linear declare_conv1d(Model *model, const char *scope, const char *name, int64_t in, int64_t out, float deviation);
/* The tokens' own table or another like it, as `tie_word_embeddings` says. */
Linear declare_language_head(Model *model, const json_t *config, Weight *tokens);
Linear declare_task_head(Model *model, const char *name, int64_t in, int64_t out, float deviation);
Norm declare_rms_norm(Model *model, const char *scope, const char *name, int64_t width, float epsilon);
Norm declare_norm(Model *model, const char *scope, const char *name, int64_t width, float epsilon);
