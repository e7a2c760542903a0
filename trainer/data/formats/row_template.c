#include "trainer/data/formats/row_template.h"

#include <string.h>

#include "syncset/base/suggest.h"
#include "syncset/base/units.h"
#include "trainer/data/formats/column_names.h"

/* A template is literals[0] columns[0] literals[1] ... literals[n]. */
struct RowTemplate {
    const char *key;
    GPtrArray *literals, *columns;
    GArray *seen; /* int, atomic: whether a record has had the column */
};

static RowTemplate *template_new(const char *key)
{
    RowTemplate *template = g_new(RowTemplate, 1);

    *template = (RowTemplate){key, g_ptr_array_new_with_free_func(g_free), g_ptr_array_new_with_free_func(g_free),
                              g_array_new(false, true, sizeof(int))};
    return template;
}

static void add_column(RowTemplate *template, char *name)
{
    g_ptr_array_add(template->columns, name);
    g_array_set_size(template->seen, template->columns->len);
}

static RowTemplate *template_of_column(const char *key, const char *name)
{
    RowTemplate *template = template_new(key);

    g_ptr_array_add(template->literals, g_strdup(""));
    add_column(template, g_strdup(name));
    g_ptr_array_add(template->literals, g_strdup(""));
    return template;
}

static bool parse_braces(RowTemplate *template, const char *written, GError **error)
{
    g_autoptr(GString) literal = g_string_new(NULL);

    for (const char *at = written; *at; at++) {
        if (*at != '{' && *at != '}') {
            g_string_append_c(literal, *at);
        } else if (at[1] == *at) {
            g_string_append_c(literal, *at++);
        } else {
            const char *close = strpbrk(at + 1, "{}");

            if (*at != '{' || !close || *close != '}' || close == at + 1)
                return fail(error, SPIN_ERROR_INPUT,
                            "the template \"%s\" has a stray \"%c\"; write a column as {name} and a brace twice",
                            written, *at);
            g_ptr_array_add(template->literals, g_strdup(literal->str));
            add_column(template, g_strndup(at + 1, close - at - 1));
            g_string_truncate(literal, 0);
            at = close;
        }
    }
    g_ptr_array_add(template->literals, g_strdup(literal->str));
    return template->columns->len > 0 ||
           fail(error, SPIN_ERROR_INPUT, "the template \"%s\" uses no column; write one as {name}", written);
}

RowTemplate *row_template_parse(const char *key, const char *written, GError **error)
{
    if (!strpbrk(written, "{}"))
        return template_of_column(key, written);

    g_autoptr(RowTemplate) template = template_new(key);

    return parse_braces(template, written, error) ? g_steal_pointer(&template) : NULL;
}

RowTemplate *row_template_default(const char *key, const json_t *record)
{
    bool has_one_column = json_object_size(record) == 1;

    return template_of_column(key, has_one_column ? json_object_iter_key(json_object_iter((json_t *)record))
                                                  : DEFAULT_COLUMN);
}

void row_template_free(RowTemplate *template)
{
    if (!template)
        return;
    g_ptr_array_unref(template->literals);
    g_ptr_array_unref(template->columns);
    g_array_unref(template->seen);
    g_free(template);
}

void row_template_list_columns(const RowTemplate *template, GPtrArray *names)
{
    g_ptr_array_extend(names, template->columns, NULL, NULL);
}

bool row_template_has_braces(const RowTemplate *template)
{
    const char *const *literals = (const char *const *)template->literals->pdata;

    return template->columns->len > 1 || *literals[0] || *literals[1];
}

const char *row_template_first_column(const RowTemplate *template)
{
    return template->columns->pdata[0];
}

bool row_template_is_column(const RowTemplate *template, const char *name)
{
    return !row_template_has_braces(template) && same_but_for_case(template->columns->pdata[0], name);
}

/* A key, in another letter case if need be, or an index into a list. `found` stays NULL if there is none. */
static bool find_member(const json_t *parent, const char *name, const json_t **found, GError **error)
{
    const char *key, *found_key = NULL;
    int64_t index;
    json_t *value;

    if (json_is_array(parent) && parse_count(name, G_MAXINT, &index))
        *found = json_array_get(parent, index);
    else
        *found = json_object_get(parent, name);
    if (*found)
        return true;
    json_object_foreach ((json_t *)parent, key, value) {
        if (!same_but_for_case(key, name))
            continue;
        if (found_key)
            return fail(error, SPIN_ERROR_INPUT, "the column \"%s\" could be \"%s\" or \"%s\"; name one exactly", name,
                        found_key, key);
        found_key = key;
        *found = value;
    }
    return true;
}

/* A key with dots in it comes before the nested column of that spelling. */
bool record_find_column(const json_t *record, const char *path, const json_t **found, GError **error)
{
    if (!find_member(record, path, found, error))
        return false;
    for (const char *dot = strchr(path, '.'); dot && !*found; dot = strchr(dot + 1, '.')) {
        g_autofree char *outer = g_strndup(path, dot - path);

        if (!find_member(record, outer, found, error) ||
            (*found && !json_is_null(*found) && !record_find_column(*found, dot + 1, found, error)))
            return false;
    }
    return true;
}

const json_t *record_cell(const json_t *record, const char *path)
{
    const json_t *cell = NULL;

    return record_find_column(record, path, &cell, NULL) ? cell : NULL;
}

static void list_columns(const json_t *parent, const char *prefix, GPtrArray *names)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)parent, key, value) {
        g_autofree char *name = prefix ? g_strconcat(prefix, ".", key, NULL) : g_strdup(key);

        if (json_object_size(value) > 0)
            list_columns(value, name, names);
        else
            g_ptr_array_add(names, g_steal_pointer(&name));
    }
}

static const char *key_to_suggest(json_t *item)
{
    return json_object_get(item, "content") ? "content" : json_object_iter_key(json_object_iter(item)) ?: "content";
}

static bool refuse_column(const char *key, const json_t *record, const char *column, const json_t *value,
                          GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

    list_columns(record, NULL, names);
    g_ptr_array_add(names, NULL);

    g_autofree char *listed = join_names((const char *const *)names->pdata);
    g_autofree char *hint = suggestion(column, (const char *const *)names->pdata);

    if (json_is_array(value) && json_is_object(json_array_get(value, 0)))
        return fail(error, SPIN_ERROR_INPUT,
                    "the column \"%s\" is a list, not text; name it in data.messages if it holds a conversation, or "
                    "name a value in it, such as \"%s.0.%s\"",
                    column, column, key_to_suggest(json_array_get(value, 0)));
    if (json_is_array(value))
        return fail(error, SPIN_ERROR_INPUT, "the column \"%s\" is a list, not text; name an item, such as \"%s.0\"",
                    column, column);
    if (json_object_get(value, "0"))
        return fail(error, SPIN_ERROR_INPUT,
                    "the column \"%s\" holds numbered rows; pandas writes records with orient=\"records\"", column);
    if (value)
        return fail(error, SPIN_ERROR_INPUT, "the column \"%s\" is an object, not text; %s can name: %s", column, key,
                    listed);
    return fail(error, SPIN_ERROR_INPUT, "there is no column \"%s\" for %s; this row has: %s%s", column, key,
                *listed ? listed : "none", hint);
}

/* Uses the fewest digits that read back as the same number. */
static void append_real(GString *text, double value)
{
    static const char *const formats[] = {"%.15g", "%.16g", "%.17g"};
    char digits[G_ASCII_DTOSTR_BUF_SIZE];

    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        if (g_ascii_strtod(g_ascii_formatd(digits, sizeof digits, formats[i], value), NULL) == value)
            break;
    g_string_append_printf(text, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

void append_cell(GString *text, const json_t *value)
{
    if (json_is_string(value))
        g_string_append_len(text, json_string_value(value), (gssize)json_string_length(value));
    else if (json_is_integer(value))
        g_string_append_printf(text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        append_real(text, json_real_value(value));
    else if (json_is_boolean(value))
        g_string_append(text, json_is_true(value) ? "true" : "false");
}

static bool find_cell(const RowTemplate *template, size_t column, const json_t *record, const json_t **cell,
                      GError **error)
{
    int *seen = &g_array_index(template->seen, int, column);

    if (!record_find_column(record, template->columns->pdata[column], cell, error))
        return false;
    if (*cell && !g_atomic_int_get(seen))
        g_atomic_int_set(seen, true);
    return true;
}

bool row_template_cell(const RowTemplate *template, const json_t *record, const json_t **cell, GError **error)
{
    *cell = NULL;
    return row_template_has_braces(template) || find_cell(template, 0, record, cell, error);
}

bool row_template_fill(const RowTemplate *template, const json_t *record, GString *text, Filled *filled, GError **error)
{
    bool has_text = false, has_gap = false, has_any = false;

    g_string_assign(text, template->literals->pdata[0]);
    for (size_t i = 0; i < template->columns->len; i++) {
        const json_t *value = NULL;
        size_t before = text->len;

        if (!find_cell(template, i, record, &value, error))
            return false;
        if (json_is_object(value) || json_is_array(value))
            return refuse_column(template->key, record, template->columns->pdata[i], value, error);
        append_cell(text, value);
        has_any |= value != NULL;
        has_gap |= !value || json_is_null(value);
        has_text |= !text_is_blank((Text){text->str + before, text->str + text->len});
        g_string_append(text, template->literals->pdata[i + 1]);
    }
    *filled = has_text ? (has_gap ? FILLED_PARTLY : FILLED_TEXT) : (has_gap ? FILLED_NULL : FILLED_BLANK);
    return has_any || refuse_column(template->key, record, template->columns->pdata[0], NULL, error);
}

bool row_template_check_seen(const RowTemplate *template, const json_t *record, GError **error)
{
    for (size_t i = 0; i < template->columns->len; i++)
        if (!g_atomic_int_get(&g_array_index(template->seen, int, i)))
            return refuse_column(template->key, record, template->columns->pdata[i], NULL, error);
    return true;
}
