#include "cmd/spinctl/option_spec.h"

#include "cmd/spinctl/cli.h"

json_t *parse_pairs(const char *option, char *const *pairs)
{
    json_t *object = pairs ? json_object() : NULL;

    for (; pairs && *pairs; pairs++) {
        g_auto(GStrv) parts = g_strsplit(*pairs, "=", 2);

        if (g_strv_length(parts) != 2)
            die(EXIT_BAD_INPUT, "%s takes KEY=VALUE, not \"%s\"", option, *pairs);
        json_object_set_new(object, parts[0], json_string(parts[1]));
    }
    return object;
}

Specs *specs_from_options(const json_t *document)
{
    /* JSON is YAML. */
    g_autofree char *text = json_to_line(document), *here = g_get_current_dir();
    g_autoptr(GError) error = NULL;
    Specs *specs = specs_new();

    if (!specs_add_yaml(specs, "", here, text, strlen(text), &error))
        die(EXIT_BAD_INPUT, "%s", strchr(error->message, ' ') + 1); /* without the place in the text */
    return specs;
}
