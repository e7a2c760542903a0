#include "trainer/model/families/config_keys.h"

#include <math.h>

/* What the value should have been, or NULL if it is right. */
static const char *fault_of(const json_t *value, KeyKind kind, int64_t vocabulary)
{
    double number = json_number_value(value);
    bool is_count = json_is_number(value) && number >= 1 && number <= LARGEST_COUNT && number == (int)number;
    bool is_probability = json_is_number(value) && number >= 0 && number < 1;
    bool is_index = json_is_integer(value) && fabs(number + 0.5) < (double)vocabulary;

    switch (kind) {
    case KEY_COUNT:
        return is_count ? NULL : "a whole number from 1 to 16777216";
    case KEY_OPTIONAL_COUNT:
        return is_count || json_is_null(value) ? NULL : "null or a whole number from 1 to 16777216";
    case KEY_POSITIVE:
        return number > 0 ? NULL : "a number above 0";
    case KEY_PROBABILITY:
        return is_probability ? NULL : "at least 0 and below 1";
    case KEY_OPTIONAL_PROBABILITY:
        return is_probability || json_is_null(value) ? NULL : "null, or at least 0 and below 1";
    case KEY_FLAG:
        return json_is_boolean(value) ? NULL : "true or false";
    case KEY_TEXT:
        return json_is_string(value) ? NULL : "a string";
    case KEY_TOKEN:
        return is_index && number >= 0 ? NULL : "an id below vocab_size";
    case KEY_OPTIONAL_TOKEN:
        return is_index || json_is_null(value) ? NULL : "null or an id below vocab_size";
    case KEY_COMPOUND:
    case KEY_INERT:
        break;
    }
    return NULL;
}

/* Transformers checks types, so 1e2 becomes 100 where it wants a count and 1 becomes 1.0 where it wants a real. */
bool config_settle_value(json_t *config, const ConfigKey *key, GError **error)
{
    const json_t *value = json_object_get(config, key->name);
    const char *fault = value ? fault_of(value, key->kind, json_get_int(config, "vocab_size")) : NULL;

    if (fault) {
        g_autofree char *text = json_to_line(value);
        return fail(error, SPIN_ERROR_INPUT, "%s must be %s, not %s", key->name, fault, text);
    }
    if (json_is_real(value) && (key->kind == KEY_COUNT || key->kind == KEY_OPTIONAL_COUNT))
        json_object_set_new(config, key->name, json_integer((json_int_t)json_real_value(value)));
    else if (json_is_number(value) &&
             (key->kind == KEY_POSITIVE || key->kind == KEY_PROBABILITY || key->kind == KEY_OPTIONAL_PROBABILITY))
        json_object_set_new(config, key->name, json_real(json_number_value(value)));
    return true;
}

void config_imply(json_t *settings, const char *key, json_t *value)
{
    if (json_object_get(settings, key))
        json_decref(value);
    else
        json_object_set_new(settings, key, value);
}

bool config_check_at_most(const json_t *config, const char *key, int most, GError **error)
{
    return json_get_int(config, key) <= most ||
           fail(error, SPIN_ERROR_INPUT, "%s is too large; the most is %d", key, most);
}

bool config_check_multiple(const json_t *config, const char *key, const char *of, GError **error)
{
    int whole = (int)json_get_int(config, key), part = (int)json_get_int(config, of);

    return part == 0 || whole % part == 0 ||
           fail(error, SPIN_ERROR_INPUT, "%s (%d) must be a multiple of %s (%d)", key, whole, of, part);
}

bool config_activation(const json_t *config, const char *key, Activation *activation, GError **error)
{
    static const struct {
        const char *name;
        Activation activation;
    } known[] = {
        {"gelu_new", ACTIVATION_GELU_TANH},  {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu", ACTIVATION_GELU_ERF},
        {"relu", ACTIVATION_RELU},           {"silu", ACTIVATION_SILU},
        {"swish", ACTIVATION_SILU},
    };
    const char *name = json_get_string(config, key);
    g_autoptr(GString) names = g_string_new(NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        if (g_str_equal(name, known[i].name)) {
            *activation = known[i].activation;
            return true;
        }
        g_string_append_printf(names, "%s%s", i ? ", " : "", known[i].name);
    }
    return fail(error, SPIN_ERROR_INPUT, "%s \"%s\" is not supported; use one of: %s", key, name, names->str);
}
