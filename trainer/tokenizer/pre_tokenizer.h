/* tokenizer.json's `pre_tokenizer`: steps that each split the words of the one before. */
#pragma once

#include "trainer/tokenizer/common/component.h"

typedef struct PreTokenizer PreTokenizer;

/* `written` may be null. */
PreTokenizer *pre_tokenizer_new(const json_t *written, bool has_normalizer, GError **error);
void pre_tokenizer_free(PreTokenizer *pre_tokenizer);
/* Its words are then given as they are, for the model to spell. */
bool pre_tokenizer_is_byte_level(const PreTokenizer *pre_tokenizer);

/* Where a piece of text begins. */
typedef enum {
    START_OF_TEXT,
    START_OF_WORD,
    START_AT_CUT, /* it goes on from a piece that was split earlier */
} Start;

/* Returns false to stop. */
typedef bool (*WordVisitor)(Text word, const char *marks, void *data);

/* One thread's working memory. */
typedef struct Splitter Splitter;

Splitter *splitter_new(const PreTokenizer *pre_tokenizer, WordVisitor visit, void *data);
void splitter_free(Splitter *splitter);
/* Visits the words of `piece`. Neither it nor they are empty. They have marks (marks.h) if it has. */
void split_into_words(Splitter *splitter, Text piece, const char *marks, Start start);
/* Fails if a pattern has run into its limits since the last call. No word was visited from then on. */
bool splitter_check(Splitter *splitter, GError **error);

typedef enum {
    CUT_UNSAFE,
    CUT_BETWEEN_WORDS,
    CUT_INSIDE_WORD, /* and nothing else changes */
} Cut;

/* What a cut does at a seam, which has no white space before it. Inside a word, `seam` becomes what the model sees. */
Cut pre_tokenizer_cut(const PreTokenizer *pre_tokenizer, Seam *seam);
