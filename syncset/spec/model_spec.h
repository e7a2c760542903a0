/* `spec.train.model` and `spec.train.tokenizer`. */
#pragma once

#include "syncset/spec/fields/fields.h"

typedef enum {
    INIT_PRETRAINED,
    INIT_RANDOM,
} ModelInit;

typedef enum {
    COMPUTE_FLOAT32,
    COMPUTE_BFLOAT16,
    COMPUTE_FLOAT16,
    N_COMPUTE_DTYPES, /* Other spellings follow, in the same order. */
} ComputeDtype;

/* In both, a `from` that is not an absolute path is an id on the Hub. */
typedef struct {
    const char *from;     /* a Transformers folder, or NULL */
    const char *revision; /* or NULL */
    int init;             /* ModelInit; INIT_RANDOM without `from` and `adapter` */
    json_t *config;       /* config.json keys that replace the folder's, or NULL */
    const char *adapter;  /* a PEFT folder or an id, or NULL */
    bool load_in_8bit;
    int load_in_4bit, bnb_4bit_use_double_quant; /* false, true or UNSET, which leaves it to `adapter` */
    int bnb_4bit_compute_dtype;                  /* a ComputeDtype modulo their number, or UNSET */
} ModelSpec;

typedef struct {
    const char *from;       /* a folder or a tokenizer.json; "bytes"; NULL for the model's folder, else bytes */
    const char *revision;   /* or NULL */
    json_t *special_tokens; /* It maps roles to tokens, in the order in which they get ids. It may be NULL. */
} TokenizerSpec;

/* Says whether the text has the form "name" or "owner/name". */
bool is_hub_id(const char *text);
