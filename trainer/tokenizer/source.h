/* A tokenizer's files, as a model's folder has them. */
#pragma once

#include "trainer/tokenizer/chat_templates.h"

#define TOKENIZER_BYTES "bytes"
#define TOKENIZER_FILE "tokenizer.json"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define SPECIAL_TOKENS_FILE "special_tokens_map.json"
#define ADDED_TOKENS_FILE "added_tokens.json"
#define T5_PIECES_FILE "spiece.model"
#define DEFAULT_END_OF_TEXT "<|endoftext|>"

/* What is read from a folder, for a caller that must download it first. Each list ends in NULL. */
extern const char *const tokenizer_file_names[], *const tokenizer_extra_file_names[], *const chat_template_file_names[];

typedef struct {
    char *path;                       /* of its TOKENIZER_FILE or vocab.txt, or TOKENIZER_BYTES */
    GHashTable *files;                /* GBytes by name, of those that were read but for the templates */
    json_t *definition;               /* from TOKENIZER_FILE */
    json_t *config, *map, *added_ids; /* from the next three files; each is empty if its file is missing */
    json_t *chat_templates;
} TokenizerSource;

/* `from` is TOKENIZER_BYTES, a Transformers folder or a tokenizer file. Clear `source` even if this fails. */
bool tokenizer_source_read(TokenizerSource *source, const char *from, GError **error);
void tokenizer_source_clear(TokenizerSource *source);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TokenizerSource, tokenizer_source_clear)
