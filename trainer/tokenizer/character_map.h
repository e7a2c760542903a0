/* SentencePiece's precompiled table of replacements, applied as the tokenizers library applies it. */
#pragma once

#include "trainer/tokenizer/common/component.h"

typedef struct CharacterMap CharacterMap;

/* Returns NULL if the table is damaged. */
CharacterMap *character_map_new(const char *base64);
void character_map_free(CharacterMap *map);
void character_map_apply(const CharacterMap *map, Text text, GString *result);
