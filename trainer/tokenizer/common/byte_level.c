/* The regexes need no backtracking, so scanners over four classes of characters stand in for a regex engine. */
#include "trainer/tokenizer/common/byte_level.h"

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

static size_t contraction_bytes(Text text, int (*compare)(const char *, const char *, size_t))
{
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};

    for (size_t i = 0; i < G_N_ELEMENTS(contractions); i++) {
        size_t bytes = strlen(contractions[i]);

        if (text_bytes(text) >= bytes && compare(text.begin, contractions[i], bytes) == 0)
            return bytes;
    }
    return 0;
}

const char *byte_level_word_end(Text text)
{
    size_t contraction = *text.begin == '\'' ? contraction_bytes(text, strncmp) : 0;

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

static const char *run_end(Text text, CharacterClass class, int max_characters)
{
    for (; max_characters > 0 && text.begin < text.end && class_at(text.begin) == class; max_characters--)
        text.begin = g_utf8_next_char(text.begin);
    return text.begin;
}

static bool ends_line(char byte)
{
    return byte == '\r' || byte == '\n';
}

static const char *llama3_spaces_end(Text text)
{
    const char *end = run_end(text, CLASS_SPACE, G_MAXINT), *last = g_utf8_prev_char(end);

    for (const char *at = end; at > text.begin; at--)
        if (ends_line(at[-1]))
            return at;
    return end < text.end && last > text.begin ? last : end;
}

static size_t contraction_bytes_in_any_case(Text text)
{
    static const char long_s[] = "'ſ";

    if (text_bytes(text) >= strlen(long_s) && memcmp(text.begin, long_s, strlen(long_s)) == 0)
        return strlen(long_s);
    return contraction_bytes(text, g_ascii_strncasecmp);
}

const char *llama3_word_end(Text text, int max_digits)
{
    size_t contraction = *text.begin == '\'' ? contraction_bytes_in_any_case(text) : 0;
    Text rest = {g_utf8_next_char(text.begin), text.end};
    CharacterClass first = class_at(text.begin), second = rest.begin < rest.end ? class_at(rest.begin) : CLASS_SPACE;

    if (contraction)
        return text.begin + contraction;
    if (first == CLASS_NUMBER)
        return run_end(text, CLASS_NUMBER, max_digits);
    if (first == CLASS_LETTER || (second == CLASS_LETTER && !ends_line(*text.begin)))
        return run_end(rest, CLASS_LETTER, G_MAXINT);
    if (first == CLASS_SPACE && (*text.begin != ' ' || second != CLASS_OTHER))
        return llama3_spaces_end(text);

    const char *end = run_end(rest, CLASS_OTHER, G_MAXINT);

    while (end < text.end && ends_line(*end))
        end++;
    return end;
}
