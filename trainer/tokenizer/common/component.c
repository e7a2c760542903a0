#include "trainer/tokenizer/common/component.h"

bool is_token_id(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) <= MAX_TOKEN_ID;
}

bool option_is_off(const json_t *component, const char *key)
{
    const json_t *value = json_object_get(component, key);

    return !value || json_is_null(value) || json_is_false(value) ||
           (json_is_number(value) && json_number_value(value) == 0) ||
           (json_is_string(value) && json_string_length(value) == 0);
}

bool component_is(const json_t *component, const char *type)
{
    return g_strcmp0(json_get_string(component, "type"), type) == 0;
}

bool component_refuse(const json_t *component, const char *role, const char *supported, GError **error)
{
    const char *type = json_get_string(component, "type");

    if (!type)
        return fail(error, SPIN_ERROR_INPUT, "%s is missing or has no type (supported: %s)", role, supported);
    return fail(error, SPIN_ERROR_INPUT, "%s \"%s\" is not supported (supported: %s)", role, type, supported);
}

bool component_check_options(const json_t *component, const char *role, const char *const *known,
                             const char *const *unsupported, GError **error)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)component, key, value) {
        if (g_strv_contains(known, key))
            continue;
        if (!unsupported || !g_strv_contains(unsupported, key))
            return fail(error, SPIN_ERROR_INPUT, "%s: unknown option \"%s\"", role, key);
        if (!option_is_off(component, key))
            return fail(error, SPIN_ERROR_INPUT, "%s: the option \"%s\" is not supported", role, key);
    }
    return true;
}
