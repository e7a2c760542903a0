/* A prompt's tokens, as training would give them to the model, except that none is ever cut off. */
#pragma once

#include "trainer/export/loaded_model.h"

/*
 * Returns an array of int32_t. A text that a causal model is to continue lacks the tokens that would end it.
 * `text_pair` may be NULL; the tokens of type 0 come first, and `type_zero` is their count.
 */
GArray *prompt_encode(const LoadedModel *loaded, const char *text, const char *text_pair, int *type_zero,
                      GError **error);
json_t *ids_to_json(const GArray *ids);
