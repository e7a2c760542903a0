/* tokenizer.json's `decoder`: a chain of steps, each of which rewrites or joins the tokens of the one before. */
#pragma once

#include "trainer/tokenizer/common/component.h"

typedef struct DecoderSteps DecoderSteps;

/* `written` may be null, which puts a space between tokens. */
DecoderSteps *decoder_steps_new(const json_t *written, GError **error);
void decoder_steps_free(DecoderSteps *steps);

/* These work like decoder_add() and decoder_finish(). */
void decoder_steps_add(DecoderSteps *steps, Text token, GString *text);
void decoder_steps_finish(DecoderSteps *steps, GString *text);
