#include "trainer/model/families/labels.h"

#include "syncset/base/units.h"
#include "trainer/model/families/config_keys.h"

static const char *const label_keys[] = {"num_labels", "id2label", "label2id"};

/* Scripts store whole numbers and booleans as names, and ids as strings. For g_free; NULL for anything else. */
static char *scalar_text(const json_t *value)
{
    return json_is_integer(value) || json_is_boolean(value) ? json_to_line(value) : g_strdup(json_string_value(value));
}

/* Each name of `id2label` or `label2id` at its id; NULL unless the names differ and the ids count up from 0. */
static GStrv read_names(json_t *map, bool is_by_id)
{
    size_t count = json_object_size(map);
    g_autofree const char **names = g_new0(const char *, count + 1);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const char *key;
    json_t *value;

    json_object_foreach (map, key, value) {
        g_autofree char *text = scalar_text(value);
        int64_t id;

        if (!text || !parse_count(is_by_id ? key : text, (int64_t)count - 1, &id) || names[id])
            return NULL;
        names[id] = g_strdup(is_by_id ? text : key);
        if (!g_hash_table_add(seen, (char *)names[id]))
            return NULL;
    }
    return json_is_object(map) ? g_strdupv((char **)names) : NULL;
}

static bool are_placeholders(GStrv names)
{
    for (size_t id = 0; names[id]; id++) {
        g_autofree char *placeholder = g_strdup_printf("LABEL_%zu", id);

        if (!g_str_equal(names[id], placeholder))
            return false;
    }
    return true;
}

GStrv model_label_names(const json_t *config)
{
    g_auto(GStrv) names = read_names(json_object_get(config, "id2label"), true);

    return names && !are_placeholders(names) ? g_steal_pointer(&names) : NULL;
}

/* The first of `names` that `others` has at another id, whatever its letter case; or NULL. */
static const char *find_moved(GStrv names, GStrv others)
{
    g_autoptr(GHashTable) all = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    size_t n_others = g_strv_length(others);

    for (size_t id = 0; id < n_others; id++)
        g_hash_table_add(all, g_utf8_casefold(others[id], -1));
    for (size_t id = 0; names[id]; id++) {
        g_autofree char *name = g_utf8_casefold(names[id], -1);
        g_autofree char *other = id < n_others ? g_utf8_casefold(others[id], -1) : NULL;

        if (g_strcmp0(name, other) != 0 && g_hash_table_contains(all, name))
            return names[id];
    }
    return NULL;
}

void model_note_moved_labels(const json_t *config, const json_t *stored, GPtrArray *notes)
{
    g_auto(GStrv) names = model_label_names(config), old_names = model_label_names(stored);
    const char *moved =
        names && old_names && g_strv_length(names) == g_strv_length(old_names) ? find_moved(names, old_names) : NULL;

    if (moved)
        g_ptr_array_add(notes,
                        g_strdup_printf("model: \"%s\" has another id in the stored config.json, but the stored "
                                        "classifier is kept as it is, so it mistakes those labels for each other",
                                        moved));
}

bool config_is_of_classifier(const json_t *config)
{
    const char *architecture = json_string_value(json_array_get(json_object_get(config, "architectures"), 0));

    return architecture && g_str_has_suffix(architecture, CLASSIFIER_SUFFIX);
}

const ModelKind *kind_with_head(const ModelKind *kind, const json_t *config)
{
    return kind->is_causal && config_is_of_classifier(config) ? &classifier_kind : kind;
}

Pooling pooling_of(const ModelKind *family_kind, const json_t *config)
{
    const json_t *pad = json_object_get(config, "pad_token_id");

    return (Pooling){family_kind->is_causal && config_is_of_classifier(config),
                     json_is_integer(pad) ? (int32_t)json_integer_value(pad) : UNSET};
}

/* Returns UNSET if it is left out, or is none of the three. */
static int stated_problem(const json_t *config)
{
    for (int problem = 0; problem_type_names[problem]; problem++)
        if (g_strcmp0(json_get_string(config, "problem_type"), problem_type_names[problem]) == 0)
            return problem;
    return UNSET;
}

static int64_t count_unsettled(const json_t *config)
{
    return model_label_count(config) ?: (int64_t)json_object_size(json_object_get(config, "id2label"));
}

ProblemType model_problem_type(const json_t *config)
{
    int stated = stated_problem(config);

    return stated != UNSET ? stated : count_unsettled(config) == 1 ? PROBLEM_REGRESSION : PROBLEM_SINGLE_LABEL;
}

int64_t model_label_count(const json_t *config)
{
    return json_get_int(config, "num_labels");
}

void model_set_labels(json_t *config, const char *const *names)
{
    json_t *by_id = json_object(), *by_name = json_object();
    int count = 0;

    for (; names[count]; count++) {
        g_autofree char *key = g_strdup_printf("%d", count);

        json_object_set_new(by_id, key, json_string(names[count]));
        json_object_set_new(by_name, names[count], json_integer(count));
    }
    json_object_set_new(config, "num_labels", json_integer(count));
    json_object_set_new(config, "id2label", by_id);
    json_object_set_new(config, "label2id", by_name);
}

/* One score serves as a label that applies or not, which is how rerankers train. */
void labels_yield_to_problem(json_t *config, const json_t *overrides)
{
    int wanted = stated_problem(overrides);
    bool stays = wanted == UNSET ||
                 (wanted == PROBLEM_REGRESSION) == (model_problem_type(config) == PROBLEM_REGRESSION) ||
                 (wanted == PROBLEM_MULTI_LABEL && count_unsettled(config) == 1);

    for (size_t i = 0; !stays && i < G_N_ELEMENTS(label_keys); i++)
        json_object_del(config, label_keys[i]);
}

/* The three keys are one setting. The labels of a model that was saved for another task are not this task's. */
void labels_spell_out(json_t *settings)
{
    const char *architecture = json_string_value(json_array_get(json_object_get(settings, "architectures"), 0));
    bool is_foreign = architecture && !config_is_of_classifier(settings), has_any = false;

    if (is_foreign)
        json_object_del(settings, "problem_type");
    for (size_t i = 0; i < G_N_ELEMENTS(label_keys); i++) {
        if (is_foreign)
            json_object_del(settings, label_keys[i]);
        has_any |= json_object_get(settings, label_keys[i]) != NULL;
    }
    /* Transformers leaves out what is at its default. */
    if (architecture && !is_foreign && !has_any && json_object_get(settings, "transformers_version"))
        config_imply(settings, "num_labels", json_integer(2));
    for (size_t i = 0; has_any && i < G_N_ELEMENTS(label_keys); i++)
        config_imply(settings, label_keys[i], json_null());
}

/* Published models often name their labels in only one of the two maps. Transformers predicts with `id2label`. */
static bool settle_names(json_t *config, GError **error)
{
    json_t *by_id = json_object_get(config, "id2label"), *by_name = json_object_get(config, "label2id");
    g_auto(GStrv) of_ids = read_names(by_id, true), of_names = read_names(by_name, false);
    int64_t count = model_label_count(config);

    if (by_id && !of_ids)
        return fail(error, SPIN_ERROR_INPUT, "id2label must map each of the ids 0, 1... to a name of its own");
    if (!of_ids && !of_names)
        return fail(error, SPIN_ERROR_INPUT, "label2id must give each name one of the ids 0, 1..., leaving none out");

    GStrv names = !of_ids || (of_names && are_placeholders(of_ids)) ? of_names : of_ids;
    const char *moved = of_names ? find_moved(names, of_names) : NULL;

    if (moved)
        return fail(error, SPIN_ERROR_INPUT,
                    "id2label and label2id give \"%s\" different ids; give only the right one of them in model.config",
                    moved);
    if (count && count != g_strv_length(names))
        return fail(error, SPIN_ERROR_INPUT, "num_labels is %" G_GINT64_FORMAT ", but %s has %u labels", count,
                    names == of_ids ? "id2label" : "label2id", g_strv_length(names));
    model_set_labels(config, (const char *const *)names);
    return true;
}

bool labels_settle(json_t *config, GError **error)
{
    const json_t *problem = json_object_get(config, "problem_type");

    if (problem && stated_problem(config) == UNSET) {
        g_autofree char *text = json_to_line(problem), *names = g_strjoinv(", ", (char **)problem_type_names);

        return fail(error, SPIN_ERROR_INPUT, "problem_type %s is not one of: %s", text, names);
    }
    if ((json_object_get(config, "id2label") || json_object_get(config, "label2id")) && !settle_names(config, error))
        return false;
    return model_label_count(config) != 1 || model_problem_type(config) != PROBLEM_SINGLE_LABEL ||
           fail(error, SPIN_ERROR_INPUT,
                "single_label_classification needs two labels or more; set num_labels to null to take the labels from "
                "the data, or problem_type to regression for one score");
}
