/*
 * Token ids to text, as the tokenizers library would give it for the same tokenizer.json, with special tokens left out.
 * The text comes a token at a time, in whole characters, and none of it is ever taken back.
 */
#pragma once

#include "trainer/tokenizer/common/component.h"

typedef struct Decoder Decoder;

/* `definition` is the content of a tokenizer.json that tokenizer_new() accepts. Refuses an unknown step by name. */
Decoder *decoder_new(const json_t *definition, GError **error);
void decoder_free(Decoder *decoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decoder, decoder_free)

/* Appends the text that no later token can change. An id without a token adds nothing. */
void decoder_add(Decoder *decoder, int32_t id, GString *text);
/* Appends the rest. The next id begins a new text. */
void decoder_finish(Decoder *decoder, GString *text);
