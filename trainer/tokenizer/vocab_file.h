/* BERT's vocab.txt, a token on each line. Many early models have it and no tokenizer.json. */
#pragma once

#include "trainer/tokenizer/common/component.h"
#include "trainer/tokenizer/common/text.h"

#define VOCAB_FILE "vocab.txt"

/* Returns the tokenizer.json that Transformers builds from the file's text and from tokenizer_config.json. */
json_t *vocab_file_define(Text text, const json_t *config, GError **error);
