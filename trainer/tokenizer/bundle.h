/* A tokenizer as Transformers reads it from a model's files, with files from which it loads the very same one. */
#pragma once

#include "syncset/base/blob.h"
#include "trainer/tokenizer/source.h"
#include "trainer/tokenizer/tokenizer.h"

typedef struct {
    Tokenizer *tokenizer;
    Checksum checksum;          /* of all that decides its ids */
    int32_t end_of_text;        /* or NO_TOKEN */
    int32_t written_size;       /* its size by the source's TOKENIZER_FILE alone */
    bool departs_from_file;     /* whether the source's other files changed it */
    GHashTable *files;          /* GBytes by name: TOKENIZER_FILE, TOKENIZER_CONFIG_FILE and perhaps more */
    json_t *config;             /* the content of its TOKENIZER_CONFIG_FILE */
    json_t *added_tokens;       /* that list in its TOKENIZER_FILE */
    json_t *chat_templates;     /* their sources by name */
    char *chat_template_origin; /* the file, folder or repository that has them, for messages */
    GPtrArray *notes;           /* sentences that the user should read */
} TokenizerBundle;

typedef struct {
    const char *model_type; /* of the model that it will be saved with, or NULL */
    bool takes_file_alone;  /* only TOKENIZER_FILE decides the ids, as in the first release */
    int64_t vocab_size;     /* in that model's stored configuration, or 0 */
} TokenizerUse;

/* `from` is TOKENIZER_BYTES, a Transformers folder or a tokenizer file. */
TokenizerBundle *tokenizer_bundle_open_for(const char *from, TokenizerUse use, GError **error);
TokenizerBundle *tokenizer_bundle_open(const char *from, GError **error);
void tokenizer_bundle_free(TokenizerBundle *bundle);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TokenizerBundle, tokenizer_bundle_free)

/* Returns the entry of `added_tokens` that has this id, or NULL. */
json_t *tokenizer_bundle_added_token(const TokenizerBundle *bundle, int32_t id);

/* Sets a key of its TOKENIZER_CONFIG_FILE that does not change the ids. Takes the reference to `value`. */
void tokenizer_bundle_set(TokenizerBundle *bundle, const char *key, json_t *value);
/*
 * Does what Transformers' add_special_tokens() does with the same map, to the tokenizer and its files. Returns the id
 * of each role that has one token, such as {"pad_token": 50257}.
 */
json_t *tokenizer_bundle_add_special(TokenizerBundle *bundle, const json_t *by_role, GError **error);
/* Adds those of another tokenizer's `added_tokens` that its own chat templates write, if it lacks them. */
bool tokenizer_bundle_borrow_tokens(TokenizerBundle *bundle, const json_t *added_tokens, GError **error);

/* Returns the source of the template that Transformers picks for a conversation with or without tools, or NULL. */
const char *tokenizer_bundle_chat_template(const TokenizerBundle *bundle, bool has_tools);
/* Returns true if any of its templates has this text. */
bool tokenizer_bundle_templates_mention(const TokenizerBundle *bundle, const char *text);
/* Replaces its templates, in the files too. */
void tokenizer_bundle_set_chat_templates(TokenizerBundle *bundle, json_t *by_name, const char *origin);
/* Returns the variables that Transformers gives a template, such as {"eos_token": "</s>"}. */
json_t *tokenizer_bundle_template_variables(const TokenizerBundle *bundle);
