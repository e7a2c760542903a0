#include "syncset/base/python_json.h"

#include <math.h>
#include <string.h>

#define LARGEST_REAL "1e308"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static const char *string_end(const char *begin, const char *end)
{
    for (const char *at = begin + 1; at < end; at++) {
        if (*at == '"')
            return at + 1;
        at += *at == '\\' && at + 1 < end;
    }
    return end;
}

static const char *word_end(const char *at, const char *end)
{
    while (at < end && (g_ascii_isalnum(*at) || *at == '-' || *at == '+' || *at == '.'))
        at++;
    return at;
}

static bool is_huge_integer(const char *size)
{
    return !size[strspn(size, G_CSET_DIGITS)] && g_ascii_strtoull(size, NULL, 10) > INT64_MAX;
}

static bool is_huge_real(const char *size)
{
    char *end;

    return g_ascii_isdigit(*size) && isinf(g_ascii_strtod(size, &end)) && !*end;
}

/* Appends a word that stands outside any string, in a spelling that Jansson takes. */
static void append_word(GString *strict, const char *begin, const char *end, OddNumbers odd)
{
    size_t start = strict->len, after_sign = start + (*begin == '-');
    const char *word = g_string_append_len(strict, begin, end - begin)->str + start, *size = strict->str + after_sign;
    bool is_nan = g_str_equal(word, "NaN"), is_infinity = g_str_equal(size, "Infinity");

    if (!is_nan && !is_infinity && !is_huge_integer(size) && !is_huge_real(size))
        return;
    if (odd == ODD_NUMBERS_OF_DATA && (is_nan || is_infinity))
        g_string_append(g_string_truncate(strict, start), "null");
    else if (odd == ODD_NUMBERS_OF_DATA || is_nan)
        g_string_append_c(g_string_insert_c(strict, (gssize)start, '"'), '"');
    else if (is_infinity || is_huge_real(size))
        g_string_append(g_string_truncate(strict, after_sign), LARGEST_REAL);
    else
        g_string_append(strict, ".0");
}

static GString *respell(const char *at, const char *end, OddNumbers odd)
{
    GString *strict = g_string_sized_new(end - at);

    for (const char *next; at < end; at = next) {
        next = word_end(at, end);
        if (next > at) {
            append_word(strict, at, next, odd);
        } else {
            next = *at == '"' ? string_end(at, end) : at + 1;
            g_string_append_len(strict, at, next - at);
        }
    }
    return strict;
}

json_t *python_json_load(const char *text, size_t bytes, size_t flags, OddNumbers odd, json_error_t *fault)
{
    json_t *value = json_loadb(text, bytes, flags, fault);

    if (value)
        return value;

    size_t mark_bytes = strlen(BYTE_ORDER_MARK);
    bool has_mark = bytes >= mark_bytes && memcmp(text, BYTE_ORDER_MARK, mark_bytes) == 0;
    g_autoptr(GString) strict = respell(text + (has_mark ? mark_bytes : 0), text + bytes, odd);

    return json_loadb(strict->str, strict->len, flags, fault);
}

json_t *python_json_of_bytes(GBytes *content, json_error_t *fault)
{
    return python_json_load(g_bytes_get_data(content, NULL) ?: "", g_bytes_get_size(content), JSON_ALLOW_NUL,
                            ODD_NUMBERS_OF_SETTINGS, fault);
}
