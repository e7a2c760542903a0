/* What the parts of a tokenizer.json have in common. */
#pragma once

#include <string.h>

#include "syncset/base/json.h"

#define NO_TOKEN (-1)
#define MAX_TOKEN_ID ((1 << 24) - 1)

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

/* The characters on both sides of a place where a text might be cut. */
typedef struct {
    gunichar before, after;
} Seam;

/* Unicode's White_Space, which is wider than g_unichar_isspace(). */
bool is_white_space(gunichar character);
bool text_is_blank(Text text);

bool is_token_id(const json_t *value);
/* True for a value that is missing, null, false, zero or "". */
bool option_is_off(const json_t *component, const char *key);
bool component_is(const json_t *component, const char *type);

/* Each refuses by name; `role` is the component's key in tokenizer.json. */
bool component_refuse(const json_t *component, const char *role, const char *supported, GError **error);
/* `known` options may have any value, `unsupported` ones must be off, and no other may be present. */
bool component_check_options(const json_t *component, const char *role, const char *const *known,
                             const char *const *unsupported, GError **error);

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})
