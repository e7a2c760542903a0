/* GPT-2's pre-tokenizer: how it spells bytes in a vocabulary, and where it ends words. */
#pragma once

#include "trainer/tokenizer/component.h"

/* The printable character that stands for a byte. */
gunichar byte_level_character(uint8_t byte);
/* The inverse; -1 if the character stands for none. */
int byte_level_byte(gunichar character);

/* The end of the first word of `text`, which is not empty. */
const char *byte_level_word_end(Text text);
/* True if a word ends at `at`, inside a text, and what follows has no bearing on the words before. */
bool byte_level_always_splits(const char *at);
