/* Slices of UTF-8 text. */
#pragma once

#include <string.h>

#include "syncset/base/common.h"

/* A stretch of valid UTF-8, which may hold NULs. */
typedef struct {
    const char *begin, *end;
} Text;

static inline size_t text_bytes(Text text)
{
    return text.end - text.begin;
}

static inline Text text_of_string(const char *string)
{
    return (Text){string, string + strlen(string)};
}

static inline Text text_in(const GString *string)
{
    return (Text){string->str, string->str + string->len};
}

static inline GString *append_text(GString *string, Text text)
{
    return g_string_append_len(string, text.begin, (gssize)text_bytes(text));
}

static inline gunichar last_character(Text text)
{
    return g_utf8_get_char(g_utf8_prev_char(text.end));
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `at` is declared here */
#define FOR_CHARACTERS(at, text) for (const char *at = (text).begin; (at) < (text).end; (at) = g_utf8_next_char(at))

/* Unicode's White_Space, which is wider than g_unichar_isspace(). */
bool is_white_space(gunichar character);
bool text_is_blank(Text text);
