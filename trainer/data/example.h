/* Turns the texts of one record into the tokens of its row: places the special tokens, and truncates. */
#pragma once

#include "trainer/data/corpus.h"

/* Appends the row to `ids` (int32_t), or nothing if it has no target. `second` is the target, or the pair's second. */
Piece example_encode(const CorpusSettings *settings, Encoder *encoder, Text text, Text second, GArray *ids);
