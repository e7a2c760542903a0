#include "syncset/spec/sweep.h"

#include <string.h>

#define NAME_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-"

enum {
    DIGEST_DIGITS = 8,
    MOST_AXES = 32,
};

/* One field and its values. */
typedef struct {
    const YamlNode *key, *values;
    GPtrArray *texts; /* of the values */
    guint chosen;
} Axis;

static void axis_clear(void *axis)
{
    g_ptr_array_unref(((Axis *)axis)->texts);
}

static const YamlNode *find_sweep(const Document *document)
{
    return yaml_lookup(yaml_lookup(document->root, "spec"), "sweep");
}

bool document_is_sweep(const Document *document)
{
    const YamlNode *sweep = find_sweep(document);
    const YamlNode *of = yaml_lookup(sweep, "of");

    return sweep && sweep->kind == YAML_MAP && sweep->keys->len > 0 && !(of && of->kind == YAML_SCALAR);
}

static void write_flow(GString *text, const YamlNode *node)
{
    if (node->kind == YAML_NULL || node->kind == YAML_SCALAR) {
        g_string_append(text, node->text && node->kind == YAML_SCALAR ? node->text : "null");
        return;
    }
    g_string_append_c(text, node->kind == YAML_MAP ? '{' : '[');
    for (guint i = 0; i < node->values->len; i++) {
        g_string_append(text, i ? ", " : "");
        if (node->kind == YAML_MAP)
            g_string_append_printf(text, "%s: ", ((YamlNode *)node->keys->pdata[i])->text);
        write_flow(text, node->values->pdata[i]);
    }
    g_string_append_c(text, node->kind == YAML_MAP ? '}' : ']');
}

static char *value_as_text(const YamlNode *value)
{
    GString *text = g_string_new(NULL);

    write_flow(text, value);
    return g_string_free(text, false);
}

static char *digest(const char *text)
{
    char *hex = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);

    hex[DIGEST_DIGITS] = '\0';
    return hex;
}

/* It depends on the value alone, so that a member keeps its name and folder when others come and go. */
static char *label_of(const char *text, YamlKind kind)
{
    g_autofree char *last_part = g_strcanon(g_path_get_basename(text), NAME_CHARACTERS, '_'), *hex = digest(text);

    if (g_str_equal(last_part, text))
        return g_strdup(text);
    return kind == YAML_SCALAR ? g_strdup_printf("%.16s.%s", last_part, hex) : g_strdup(hex);
}

static bool check_values(const Document *document, const char *field, const YamlNode *values)
{
    if (g_str_equal(field, "sweep") || g_str_has_prefix(field, "sweep."))
        return REFUSE(document, "spec.sweep", "a sweep cannot vary itself");
    if (g_str_has_prefix(field, "spec."))
        return REFUSE(document, "spec.sweep", "write \"%s\" without \"spec.\"", field);
    if (values->kind != YAML_LIST || values->values->len == 0)
        return REFUSE(document, "spec.sweep", "\"%s\" needs a list of values, as in train.args.seed: [1, 2]", field);
    return true;
}

static bool choose_next(GArray *axes)
{
    for (guint i = axes->len; i-- > 0;) {
        Axis *axis = &g_array_index(axes, Axis, i);

        if (++axis->chosen < axis->texts->len)
            return true;
        axis->chosen = 0;
    }
    return false;
}

static char *name_of_chosen(const GArray *axes, const char *name)
{
    g_autoptr(GString) labels = g_string_new(NULL);

    for (const Axis *axis = (Axis *)axes->data; axis < (Axis *)axes->data + axes->len; axis++) {
        g_autofree char *label =
            label_of(axis->texts->pdata[axis->chosen], ((YamlNode *)axis->values->values->pdata[axis->chosen])->kind);

        g_string_append_printf(labels, "-%s", label);
    }

    g_autofree char *hex = digest(labels->str);
    return strlen(name) + labels->len > MAX_NAME_LENGTH ? g_strconcat(name, "-", hex, NULL)
                                                        : g_strconcat(name, labels->str, NULL);
}

static bool write_values(const Document *document, Axis *axis)
{
    for (guint i = 0; i < axis->values->values->len; i++) {
        g_autofree char *text = value_as_text(axis->values->values->pdata[i]);

        if (g_ptr_array_find_with_equal_func(axis->texts, text, g_str_equal, NULL))
            return REFUSE(document, "spec.sweep", "\"%s\" has the value %.80s twice", axis->key->text, text);
        g_ptr_array_add(axis->texts, g_steal_pointer(&text));
    }
    return true;
}

static GArray *read_axes(const Document *document)
{
    const YamlNode *sweep = find_sweep(document);
    g_autoptr(GArray) axes = g_array_new(false, false, sizeof(Axis));
    int64_t members = 1;

    g_array_set_clear_func(axes, axis_clear);
    for (guint i = 0; i < sweep->keys->len; i++) {
        Axis axis = {sweep->keys->pdata[i], sweep->values->pdata[i]};

        if (!check_values(document, axis.key->text, axis.values))
            return NULL;
        if ((members *= axis.values->values->len) > MAX_SWEEP_MEMBERS || i == MOST_AXES) {
            REFUSE(document, "spec.sweep", "it has more than %d members or %d fields", MAX_SWEEP_MEMBERS, MOST_AXES);
            return NULL;
        }
        axis.texts = g_ptr_array_new_with_free_func(g_free);
        g_array_append_val(axes, axis);
        if (!write_values(document, &axis))
            return NULL;
    }
    return g_steal_pointer(&axes);
}

/* The keys of these maps are the user's, and may hold dots. */
static GStrv split_field(const char *field)
{
    g_autofree char *path = g_strconcat("spec.", field, NULL);
    bool has_own_keys = g_str_has_prefix(field, "env.") || g_str_has_prefix(field, "node_selector.");

    return g_strsplit(path, ".", has_own_keys ? 3 : YAML_MAX_DEPTH);
}

static bool read_combination(const Document *document, const GArray *axes, const char *name, MemberReader read_member,
                             void *data)
{
    g_autoptr(YamlFile) copies = yaml_file_new();
    g_autofree char *member_name = name_of_chosen(axes, name);
    g_autoptr(json_t) membership = json_pack("{s:s, s:{}}", "of", name, "values");
    const YamlNode *place = find_sweep(document);
    const YamlNode *root =
        yaml_with(copies, document->root, (const char *[]){"spec", "sweep", NULL}, &(YamlNode){YAML_NULL}, place);

    for (const Axis *axis = (Axis *)axes->data; axis < (Axis *)axes->data + axes->len; axis++) {
        const YamlNode *value = axis->values->values->pdata[axis->chosen];
        g_auto(GStrv) keys = split_field(axis->key->text);

        if ((int)g_strv_length(keys) + value->height > YAML_MAX_DEPTH)
            return REFUSE(document, "spec.sweep", "\"%s\" makes a member more than %d levels deep", axis->key->text,
                          YAML_MAX_DEPTH);
        root = yaml_with(copies, root, (const char *const *)keys, value, axis->key);
        if (!root)
            return REFUSE(document, "spec.sweep", "\"%s\" leads through a value that is not a map", axis->key->text);
        json_object_set_new(json_object_get(membership, "values"), axis->key->text,
                            json_string(axis->texts->pdata[axis->chosen]));
    }

    YamlNode new_name = {YAML_SCALAR, place->line, place->column, member_name};
    root = yaml_with(copies, root, (const char *[]){"metadata", "name", NULL}, &new_name, place);
    return read_member(&(SweepMember){root, membership}, data);
}

bool sweep_expand(const Document *document, MemberReader read_member, void *data)
{
    const YamlNode *name = yaml_lookup(yaml_lookup(document->root, "metadata"), "name");

    if (!name || name->kind != YAML_SCALAR || !name_is_valid(name->text))
        return REFUSE(document, "metadata.name", "a sweep needs a name of letters, digits, \".\", \"_\" and \"-\"");

    g_autoptr(GArray) axes = read_axes(document);
    if (!axes)
        return false;
    do {
        if (!read_combination(document, axes, name->text, read_member, data))
            return false;
    } while (choose_next(axes));
    return true;
}
