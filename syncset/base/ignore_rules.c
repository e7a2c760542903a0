/* fnmatch(3) will not do: it lacks `**`, follows the locale, and takes an unclosed bracket for text. */
#include "syncset/base/ignore_rules.h"

#include <string.h>

typedef struct {
    char *pattern;
    size_t folder_bytes; /* A path's first bytes, up to the slash after the rule's folder. */
    bool is_negated, needs_folder;
    bool is_anchored; /* It is matched against the path from its folder, and not just the last name. */
} Rule;

struct IgnoreRules {
    GArray *rules;
};

static void rule_clear(void *rule)
{
    g_free(((Rule *)rule)->pattern);
}

IgnoreRules *ignore_rules_new(void)
{
    GArray *rules = g_array_new(false, false, sizeof(Rule));

    g_array_set_clear_func(rules, rule_clear);
    return NEW(IgnoreRules, rules);
}

void ignore_rules_free(IgnoreRules *rules)
{
    g_array_unref(rules->rules);
    g_free(rules);
}

guint ignore_rules_count(const IgnoreRules *rules)
{
    return rules->rules->len;
}

void ignore_rules_truncate(IgnoreRules *rules, guint count)
{
    g_array_set_size(rules->rules, count);
}

/* Spaces at the end do not count, unless a backslash quotes them. */
static size_t trimmed_length(const char *line)
{
    size_t length = 0;

    for (size_t i = 0; line[i]; i++) {
        if (line[i] == ' ')
            continue;
        i += line[i] == '\\' && line[i + 1];
        length = i + 1;
    }
    return length;
}

static void add_line(IgnoreRules *rules, size_t folder_bytes, const char *line)
{
    Rule rule = {.folder_bytes = folder_bytes, .is_negated = *line == '!'};
    const char *start = line + rule.is_negated;
    size_t length = trimmed_length(start);

    rule.needs_folder = length > 0 && start[length - 1] == '/';
    length -= rule.needs_folder;
    if (*line == '#' || length == 0)
        return;
    rule.is_anchored = memchr(start, '/', length);
    rule.pattern = *start == '/' ? g_strndup(start + 1, length - 1) : g_strndup(start, length);
    g_array_append_val(rules->rules, rule);
}

void ignore_rules_add(IgnoreRules *rules, const char *folder, const char *text, size_t bytes)
{
    static const char byte_order_mark[] = {'\xef', '\xbb', '\xbf'};
    size_t folder_bytes = strlen(folder) + !g_str_has_suffix(folder, "/");
    size_t at = bytes >= sizeof byte_order_mark && memcmp(text, byte_order_mark, sizeof byte_order_mark) == 0
                    ? sizeof byte_order_mark
                    : 0;

    while (at < bytes) {
        const char *end = memchr(text + at, '\n', bytes - at) ?: text + bytes;
        size_t length = end - (text + at);
        g_autofree char *line = g_strndup(text + at, length - (length > 0 && end[-1] == '\r'));

        add_line(rules, folder_bytes, line);
        at += length + 1;
    }
}

/* Returns whether `byte` is in the class whose name begins the text, as in "alpha:]", or -1 if there is none such. */
static int is_in_class(const char *text, guchar byte)
{
    static const struct {
        const char *name;
        guint16 mask;
    } classes[] = {
        {"alnum:]", G_ASCII_ALNUM}, {"alpha:]", G_ASCII_ALPHA},   {"cntrl:]", G_ASCII_CNTRL},
        {"digit:]", G_ASCII_DIGIT}, {"graph:]", G_ASCII_GRAPH},   {"lower:]", G_ASCII_LOWER},
        {"print:]", G_ASCII_PRINT}, {"punct:]", G_ASCII_PUNCT},   {"space:]", G_ASCII_SPACE},
        {"upper:]", G_ASCII_UPPER}, {"xdigit:]", G_ASCII_XDIGIT},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(classes); i++)
        if (g_str_has_prefix(text, classes[i].name))
            return (g_ascii_table[byte] & classes[i].mask) != 0;
    return g_str_has_prefix(text, "blank:]") ? byte == ' ' || byte == '\t' : -1;
}

/* Takes one byte, which a backslash may quote. Returns 0 at the pattern's end. */
static guchar take_byte(const char **at)
{
    *at += **at == '\\';
    return **at ? (guchar) * (*at)++ : 0;
}

/* `at` is just after the "[". Returns the rest of the pattern, or NULL if the byte is not in the set. */
static const char *match_set(const char *at, guchar byte)
{
    bool is_negated = *at == '!' || *at == '^', is_in = false;

    at += is_negated;
    do {
        const char *close = at[0] == '[' && at[1] == ':' ? strchr(at + 2, ']') : NULL;

        if (close && close > at + 2 && close[-1] == ':') {
            int found = is_in_class(at + 2, byte);

            if (found < 0)
                return NULL;
            is_in |= found;
            at = close + 1;
            continue;
        }

        guchar first = take_byte(&at), last = first;
        if (at[0] == '-' && at[1] && at[1] != ']') {
            at++;
            last = take_byte(&at);
        }
        if (!first || !last)
            return NULL;
        is_in |= byte == first || (byte > first && byte <= last);
    } while (*at != ']');
    return is_in != is_negated ? at + 1 : NULL;
}

/* Returns the rest of the pattern, or NULL if its first item does not match the byte. */
static const char *match_byte(const char *at, guchar byte)
{
    if (*at == '?' || *at == '[')
        return byte == '/' ? NULL : *at == '?' ? at + 1 : match_set(at + 1, byte);
    return take_byte(&at) == byte ? at : NULL;
}

/* After a mismatch only the last `*`, and then the last `**`, needs to take more, so no pattern takes long. */
static bool match_pattern(const char *pattern, const char *text)
{
    struct {
        const char *pattern, *text;
    } star = {0}, globstar = {0};

    for (const char *at = pattern, *rest; *at || *text;) {
        size_t stars = *at == '*' ? strspn(at, "*") : 0;

        if (stars > 1 && (at == pattern || at[-1] == '/') && (!at[stars] || at[stars] == '/')) {
            if (!at[stars])
                return true;
            globstar.pattern = at += stars + 1;
            globstar.text = text;
            star.pattern = NULL;
        } else if (stars) {
            star.pattern = at += stars;
            star.text = text;
        } else if (*text && (rest = match_byte(at, *text))) {
            star.pattern = *text++ == '/' ? NULL : star.pattern;
            at = rest;
        } else if (star.pattern && *star.text && *star.text != '/') {
            at = star.pattern;
            text = ++star.text;
        } else if (globstar.pattern && (globstar.text = strchr(globstar.text, '/'))) {
            at = globstar.pattern;
            text = ++globstar.text;
            star.pattern = NULL;
        } else {
            return false;
        }
    }
    return true;
}

bool ignore_rules_match(const IgnoreRules *rules, const char *path, bool is_folder)
{
    const char *name = strrchr(path, '/') + 1;

    for (guint i = rules->rules->len; i-- > 0;) {
        const Rule *rule = &g_array_index(rules->rules, Rule, i);

        if ((is_folder || !rule->needs_folder) &&
            match_pattern(rule->pattern, rule->is_anchored ? path + rule->folder_bytes : name))
            return !rule->is_negated;
    }
    return false;
}
