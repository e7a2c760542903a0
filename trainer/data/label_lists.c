#include "trainer/data/label_lists.h"

#include "trainer/data/formats/row_template.h"

#define SEPARATORS ",;|"
#define SPACES " \t\r\n"

/* Python's tuples have a comma unless they are empty, and a spreadsheet's (1.5) is a negative number. */
bool label_cell_has_brackets(const char *cell)
{
    return (*cell == '[' && g_str_has_suffix(cell, "]")) ||
           (*cell == '(' && g_str_has_suffix(cell, ")") && (strchr(cell, ',') || !cell[2]));
}

bool label_item_number(const char *item, double *value)
{
    char *end;

    if (g_ascii_strcasecmp(item, "true") == 0 || g_ascii_strcasecmp(item, "false") == 0) {
        *value = g_ascii_tolower(*item) == 't';
        return true;
    }
    *value = g_ascii_strtod(item, &end);
    return end > item && !*end;
}

bool label_items_are_marks(GStrv items)
{
    double value;

    for (char **item = items; *item; item++)
        if (!label_item_number(*item, &value) || value != -1)
            return false;
    return *items != NULL;
}

static void add_json_items(GStrvBuilder *items, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *value = json_array_get(list, i);
        g_autoptr(GString) item = g_string_new(json_is_null(value) ? "NaN" : NULL);

        append_cell(item, value);
        g_strv_builder_add(items, item->str);
    }
}

/* Returns where the text goes on, or NULL if the quote is not closed. */
static const char *add_quoted(GStrvBuilder *items, const char *at)
{
    g_autoptr(GString) item = g_string_new(NULL);
    char quote = *at++;

    for (; *at && *at != quote; at++)
        g_string_append_c(item, *at == '\\' && at[1] ? *++at : *at);
    if (!*at)
        return NULL;
    g_strv_builder_add(items, item->str);
    return at + 1;
}

/* A name may have spaces in it, but between numbers they separate. */
static const char *add_bare(GStrvBuilder *items, const char *at)
{
    size_t length = strcspn(at, SEPARATORS);
    g_autofree char *item = g_strstrip(g_strndup(at, length));
    g_auto(GStrv) words = g_strsplit_set(item, SPACES, -1);
    bool are_numbers = *item;

    for (char **word = words; *word; word++)
        are_numbers &= !**word || label_item_number(*word, &(double){0});
    for (char **word = words; are_numbers && *word; word++)
        if (**word)
            g_strv_builder_add(items, *word);
    if (!are_numbers)
        g_strv_builder_add(items, item);
    return at + length;
}

GStrv label_cell_split(const char *cell)
{
    g_autoptr(GStrvBuilder) items = g_strv_builder_new();
    g_autoptr(json_t) list = *cell == '[' ? json_loads(cell, 0, NULL) : NULL;
    size_t margin = label_cell_has_brackets(cell);
    g_autofree char *inner = g_strndup(cell + margin, list ? 0 : strlen(cell) - 2 * margin);

    add_json_items(items, list);
    for (const char *at = inner + strspn(inner, SPACES); *at; at += strspn(at, SPACES)) {
        at = (*at == '\'' || *at == '"' ? add_quoted(items, at) : NULL) ?: add_bare(items, at);
        at += strspn(at, SPACES);
        at += *at && strchr(SEPARATORS, *at);
    }
    return g_strv_builder_end(items);
}
