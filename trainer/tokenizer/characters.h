/* Classes of characters, as the tokenizers library has them. */
#pragma once

#include "trainer/tokenizer/common/component.h"

typedef struct {
    gunichar first, last;
} CharacterRange;

/* The ranges are in order. */
bool is_in_ranges(gunichar character, const CharacterRange *ranges, size_t count);
#define IS_IN(character, ranges) is_in_ranges(character, ranges, G_N_ELEMENTS(ranges))

bool is_numeric(gunichar character);

/* BERT's classes are those of an old Unicode, whatever GLib's is. */
bool bert_is_control(gunichar character);
bool bert_is_accent(gunichar character);
bool bert_is_punctuation(gunichar character);
bool bert_is_chinese(gunichar character);

/* The end of the first character of `text` with its marks. Hangul and emoji sequences are not kept together. */
const char *grapheme_end(Text text);
/* The vowel or last consonant of a Hangul syllable that is written in parts. */
bool is_later_jamo(gunichar character);
/* Returns true for a visible character that no normal form joins to what is before it. */
bool stands_alone(gunichar character);
