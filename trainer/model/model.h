/* A model's structure: its family, and its weights in one flat order. It holds no numbers and knows no device. */
#pragma once

#include "syncset/json.h"
#include "trainer/ops/weight.h"

typedef struct Model Model;

typedef enum {
    KEY_COUNT,          /* a positive integer */
    KEY_OPTIONAL_COUNT, /* or null */
    KEY_POSITIVE,
    KEY_PROBABILITY, /* below 1 */
    KEY_FLAG,
    KEY_TEXT,
    KEY_INERT, /* has no bearing on training; kept for Transformers */
} KeyKind;

typedef struct {
    const char *name;
    KeyKind kind;
    const char *fallback; /* as JSON; NULL to leave the key out */
    const char *alias;    /* another name that Transformers accepts, or NULL */
} ConfigKey;

typedef struct {
    const char *model_type, *architecture;
    const char *optional_prefix; /* which stored names may lack */
    const ConfigKey *keys;       /* ends with a key that has no name */
    const char *max_length_key;
    /* Refuses what the kinds of the keys alone do not. */
    bool (*check)(const json_t *config, GError **error);
    /* Declares the weights, and returns the family's own description of the network, for g_free. */
    void *(*declare)(Model *model, const json_t *config);
} Family;

extern const Family gpt2_family;

/* NULL if there is none of that name. */
const Family *family_find(const char *model_type);
/* For messages; a string for g_free. */
char *family_names(void);

struct Model {
    const Family *family;
    void *network;
    GPtrArray *weights;   /* of Weight, by offset */
    GArray *block_starts; /* of int64_t: the offset of each block's first weight */
    int64_t elements;     /* of the flat arrays, with the gaps that align each weight */
};

/* Takes a resolved configuration. */
Model *model_new(const json_t *config);
void model_free(Model *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, model_free)

static inline Weight *model_weight(const Model *model, size_t index)
{
    return g_ptr_array_index(model->weights, index);
}

/* Where a block starts in the flat arrays; for the number of blocks, where the last one ends. */
int64_t model_block_start(const Model *model, int block);
/* [{"name": ..., "shape": [...]}] */
json_t *model_describe_weights(const Model *model);

/* For a family's `declare`. A weight joins the block begun last, and is named SCOPE.NAME. */
void model_begin_block(Model *model);
Weight *declare_table(Model *model, const char *name, int64_t rows, int64_t columns, RowMeaning meaning,
                      float deviation);
/* With a bias; stored [in, out]. */
Linear declare_linear(Model *model, const char *scope, const char *name, int64_t in, int64_t out, float deviation);
Norm declare_norm(Model *model, const char *scope, const char *name, int64_t width, float epsilon);
