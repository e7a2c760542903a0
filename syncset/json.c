#include "syncset/json.h"

json_t *json_text(const char *text)
{
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;

    return valid ? json_string(valid) : json_null();
}

char *json_to_line(const json_t *value)
{
    return json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
}

json_t *json_read_file(const char *path, GError **error)
{
    json_error_t fault;
    json_t *value = json_load_file(path, JSON_ALLOW_NUL, &fault);

    if (!value && fault.line < 0)
        fail(error, SPIN_ERROR_INPUT, "%s", fault.text);
    else if (!value)
        fail(error, SPIN_ERROR_INPUT, "%s:%d:%d: %s", path, fault.line, fault.column, fault.text);
    return value;
}

bool json_write_file(const char *path, const json_t *value, GError **error)
{
    g_autofree char *body = json_dumps(value, JSON_INDENT(2));
    g_autofree char *text = g_strconcat(body, "\n", NULL);

    return g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0666,
                                    error);
}
