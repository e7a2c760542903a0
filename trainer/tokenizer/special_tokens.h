/* `tokenizer.special_tokens`, as edits of a tokenizer's files that make Transformers load the same ids. */
#pragma once

#include "syncset/base/json.h"

typedef struct {
    json_t *definition;       /* tokenizer.json */
    const json_t *vocabulary; /* its model's ids by token */
    json_t *config;           /* tokenizer_config.json */
    json_t *map;              /* special_tokens_map.json, or NULL */
} TokenizerFiles;

/* A token that is known keeps its id; new ones get the next, in order. Returns the id of each role of one token. */
json_t *special_tokens_add(const TokenizerFiles *files, const json_t *by_role, GError **error);
