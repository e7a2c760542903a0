/* The tokens of short words that were seen lately, in a fixed amount of memory. For one thread. */
#pragma once

#include "trainer/tokenizer/common/component.h"

typedef struct WordCache WordCache;

WordCache *word_cache_new(void);
void word_cache_free(WordCache *cache);

/* Appends the word's tokens to `ids` (int32_t) if they are known. */
bool word_cache_recall(const WordCache *cache, Text word, GArray *ids);
/* Does nothing if the word or its tokens are too long. */
void word_cache_remember(WordCache *cache, Text word, const int32_t *ids, int32_t count);
