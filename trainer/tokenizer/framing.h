/* Texts with the post-processor's tokens around them, cut as the tokenizers library cuts them. */
#pragma once

#include "trainer/tokenizer/tokenizer.h"

/* How many tokens the post-processor adds to one text, or to a pair. */
int framing_tokens(const SpecialTokenFrame *frame, bool is_pair);
/* Refuses a template whose type ids are not zeros and then perhaps ones, and for a pair, one that is broken. */
bool framing_check_types(const Tokenizer *tokenizer, bool is_pair, GError **error);
bool framing_pair_has_types(const SpecialTokenFrame *frame);

/* These append at most `max_length` tokens to `ids` (int32_t), and return false if a text had to be cut. */
bool encode_framed(Encoder *encoder, const SpecialTokenFrame *frame, Text text, size_t max_length, GArray *ids);
/* Cuts the longer text first. `type_zero` is how many of the tokens have the type 0. The frame must pass the check. */
bool encode_pair(Encoder *encoder, const SpecialTokenFrame *frame, Text first, Text second, size_t max_length,
                 GArray *ids, int *type_zero);
