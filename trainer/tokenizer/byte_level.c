/*
 * Words are the matches of
 *     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
 * which needs no backtracking, so a scanner over four classes of characters stands in for a regex engine.
 */
#include "trainer/tokenizer/byte_level.h"

#include <string.h>

/* Bytes that do not print as Latin-1 take the characters from U+0100 on: 0-32, then 127-160, then 173. */
enum {
    LOW_STAND_INS = 0x100,
    HIGH_STAND_INS = LOW_STAND_INS + 33,
    SOFT_HYPHEN_STAND_IN = HIGH_STAND_INS + 34,
    SOFT_HYPHEN = 173,
    DELETE = 127,
};

gunichar byte_level_character(uint8_t byte)
{
    if (byte <= ' ')
        return LOW_STAND_INS + byte;
    if (byte >= DELETE && byte <= 160)
        return HIGH_STAND_INS + byte - DELETE;
    return byte == SOFT_HYPHEN ? SOFT_HYPHEN_STAND_IN : byte;
}

int byte_level_byte(gunichar character)
{
    if (character < LOW_STAND_INS)
        return byte_level_character(character) == character ? (int)character : -1;
    if (character < HIGH_STAND_INS)
        return (int)character - LOW_STAND_INS;
    if (character < SOFT_HYPHEN_STAND_IN)
        return (int)character - HIGH_STAND_INS + DELETE;
    return character == SOFT_HYPHEN_STAND_IN ? SOFT_HYPHEN : -1;
}

typedef enum {
    CLASS_LETTER,
    CLASS_NUMBER,
    CLASS_SPACE,
    CLASS_OTHER,
} CharacterClass;

static CharacterClass class_of(gunichar character)
{
    if (g_unichar_isalpha(character))
        return CLASS_LETTER;
    if (g_unichar_isalnum(character))
        return CLASS_NUMBER;
    return is_white_space(character) ? CLASS_SPACE : CLASS_OTHER;
}

static inline CharacterClass class_at(const char *at)
{
    if (g_ascii_isalpha(*at))
        return CLASS_LETTER;
    return *at == ' ' ? CLASS_SPACE : class_of(g_utf8_get_char(at));
}

static size_t contraction_bytes(Text text)
{
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};

    for (size_t i = 0; i < G_N_ELEMENTS(contractions); i++) {
        size_t bytes = strlen(contractions[i]);

        if (text_bytes(text) >= bytes && memcmp(text.begin, contractions[i], bytes) == 0)
            return bytes;
    }
    return 0;
}

const char *byte_level_word_end(Text text)
{
    size_t contraction = *text.begin == '\'' ? contraction_bytes(text) : 0;

    if (contraction)
        return text.begin + contraction;

    const char *last = *text.begin == ' ' && text_bytes(text) > 1 ? text.begin + 1 : text.begin;
    const char *end = g_utf8_next_char(last);
    CharacterClass class = class_at(last);

    while (end < text.end && class_at(end) == class) {
        last = end;
        end = g_utf8_next_char(end);
    }
    /* A run of spaces leaves its last one to the word that follows. */
    return class == CLASS_SPACE && end < text.end && last > text.begin ? last : end;
}

bool byte_level_always_splits(const char *at)
{
    return class_at(at) == CLASS_SPACE && class_at(g_utf8_prev_char(at)) != CLASS_SPACE;
}
