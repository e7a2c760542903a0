#include "trainer/data/formats/column_names.h"

#include "trainer/tokenizer/common/text.h"

enum {
    MAX_LISTED = 40,
    MAX_NAME_CHARACTERS = 60,
};

static char *fold(const char *name)
{
    g_autofree char *folded = g_utf8_casefold(name, -1);

    return g_utf8_normalize(folded, -1, G_NORMALIZE_NFC) ?: g_steal_pointer(&folded);
}

bool same_but_for_case(const char *first, const char *second)
{
    /* A header in another case comes this way for every row. */
    if (g_str_is_ascii(first) && g_str_is_ascii(second))
        return g_ascii_strcasecmp(first, second) == 0;

    g_autofree char *a = fold(first);
    g_autofree char *b = fold(second);

    return g_str_equal(a, b);
}

bool column_holds(const char *name, const char *path)
{
    for (const char *dot = strchr(path, '.'); dot; dot = strchr(dot + 1, '.')) {
        g_autofree char *outer = g_strndup(path, dot - path);

        if (same_but_for_case(name, outer))
            return true;
    }
    return same_but_for_case(name, path);
}

char *trim_name(const char *name)
{
    const char *end = name + strlen(name);

    while (name < end && is_white_space(g_utf8_get_char(name)))
        name = g_utf8_next_char(name);
    while (name < end && is_white_space(g_utf8_get_char(g_utf8_prev_char(end))))
        end = g_utf8_prev_char(end);
    return g_strndup(name, end - name);
}

char *shorten_name(const char *name)
{
    if (g_utf8_strlen(name, -1) <= MAX_NAME_CHARACTERS)
        return g_strdup(name);
    return g_strdup_printf("%.*s...", (int)(g_utf8_offset_to_pointer(name, MAX_NAME_CHARACTERS) - name), name);
}

char *join_names(const char *const *names)
{
    GString *text = g_string_new(NULL);
    size_t count = g_strv_length((char **)names);

    for (size_t i = 0; i < MIN(count, MAX_LISTED); i++) {
        g_autofree char *name = shorten_name(names[i]);

        g_string_append_printf(text, "%s%s", i ? ", " : "", name);
    }
    if (count > MAX_LISTED)
        g_string_append_printf(text, " and %zu more", count - MAX_LISTED);
    return g_string_free(text, false);
}
