/* Added tokens and their roles, which Transformers reads from four files, and to which a spec can add. */
#pragma once

#include "syncset/base/json.h"

#define LIST_ROLE "additional_special_tokens"

typedef struct {
    json_t *definition; /* tokenizer.json */
    json_t *vocabulary; /* its model's ids by token */
    json_t *config;     /* tokenizer_config.json */
} TokenizerFiles;

/* Returns the text of a token, which is written as that or as an object; NULL for anything else. */
const char *token_content(const json_t *token);
/* Returns the token's entry among tokenizer.json's `added_tokens`, or NULL. */
json_t *added_token_find(const json_t *added_tokens, const char *content);

/* Removes every mention of the token from the content of one of these files, at any depth. */
void special_tokens_forget(json_t *json, const char *content);
/* Copies into the configuration what special_tokens_map.json says, unless Transformers would not read that. */
void special_tokens_merge_map(json_t *config, json_t *map);
/* Adds to the definition the tokens that only the configuration or added_tokens.json (`ids`, or NULL) has. */
bool special_tokens_adopt(const TokenizerFiles *files, json_t *ids, GError **error);
/* A token that is known keeps its id; new ones get the next, in order. Returns the id of each role of one token. */
json_t *special_tokens_add(const TokenizerFiles *files, const json_t *by_role, GError **error);
/* Adds an entry of another tokenizer's `added_tokens`, under an id of this one. */
void special_tokens_borrow(const TokenizerFiles *files, const json_t *token);
/* Returns true if all tokens that have a role are special, and matched just as they are written. */
bool special_tokens_are_plain(const TokenizerFiles *files);
/* Makes the configuration list the definition's added tokens, and give roles to no others. */
void special_tokens_record(const TokenizerFiles *files);

/* Returns the text of each role of one token, such as {"eos_token": "</s>"}. */
json_t *special_tokens_by_role(json_t *config);
