/* Byte-level tokenizers: how they spell bytes in a vocabulary, and where they end words. */
#pragma once

#include "trainer/tokenizer/common/component.h"

/* The printable character that stands for a byte. */
gunichar byte_level_character(uint8_t byte);
/* Returns the byte that a character stands for, or -1. */
int byte_level_byte(gunichar character);

#define GPT2_REGEX "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define LLAMA3_REGEX(digits)                                                   \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* The end of the first match of each in `text`, which is not empty. */
const char *byte_level_word_end(Text text);
const char *llama3_word_end(Text text, int max_digits);
