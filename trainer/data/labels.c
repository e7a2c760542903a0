#include "trainer/data/labels.h"

#include <math.h>

#include "syncset/base/units.h"
#include "trainer/data/column_names.h"

#define NAME_THEM "model.config.label2id"

enum {
    MAX_LEARNT = 1000, /* more are most often a column of ids or of free text */
    MAX_LABEL_BYTES = 256,
};

struct Labels {
    KnownLabels known;
    bool numbers_are_classes; /* the model's names have no number among them */
    GHashTable *known_names;  /* each, and its likeness unless another shares that, to the name */

    GHashTable *numbers; /* provisional, by name */
    GPtrArray *met;      /* the names, by provisional number */
    json_t *names;
    int32_t *classes;
};

/* Only in its plain spelling: "007" is a name. */
static bool is_whole_number(const char *name, int64_t *value)
{
    const char *digits = name + (*name == '-');

    if (!parse_count(digits, G_MAXINT64, value) || (*digits == '0' && name[1]))
        return false;
    *value *= *name == '-' ? -1 : 1;
    return true;
}

/* Such as 0.5, 1.0 or 1e+00. */
static bool is_real_number(const char *name, double *value)
{
    char *end;

    *value = g_ascii_strtod(name, &end);
    return end > name && !*end && (strchr(name, '.') || strpbrk(name + 1, "+-"));
}

/* The same for labels that are most likely one, typed in two ways; for g_free. */
static char *likeness(const char *name)
{
    g_autofree char *folded = g_utf8_casefold(name, -1);
    char *key = g_utf8_normalize(folded, -1, G_NORMALIZE_NFKC);

    if (g_str_has_suffix(key, "."))
        key[strlen(key) - 1] = '\0';
    return key;
}

static void learn_known(Labels *labels)
{
    json_t *name;
    size_t index;
    int64_t value;

    labels->numbers_are_classes = !labels->known.are_learnt;
    json_array_foreach (labels->known.names, index, name) {
        char *text = (char *)json_string_value(name), *key = likeness(text);

        labels->numbers_are_classes &= !is_whole_number(text, &value);
        g_hash_table_insert(labels->known_names, key, g_hash_table_contains(labels->known_names, key) ? NULL : text);
    }
    json_array_foreach (labels->known.names, index, name)
        g_hash_table_insert(labels->known_names, g_strdup(json_string_value(name)), (char *)json_string_value(name));
}

Labels *labels_new(KnownLabels known)
{
    Labels *labels = g_new(Labels, 1);

    *labels =
        (Labels){known, .known_names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                 .numbers = g_hash_table_new(g_str_hash, g_str_equal), .met = g_ptr_array_new_with_free_func(g_free)};
    learn_known(labels);
    return labels;
}

void labels_free(Labels *labels)
{
    if (!labels)
        return;
    g_hash_table_unref(labels->known_names);
    g_hash_table_unref(labels->numbers);
    g_ptr_array_unref(labels->met);
    json_decref(labels->names);
    g_free(labels->classes);
    g_free(labels);
}

const char **labels_texts(const json_t *names)
{
    const char **texts = g_new0(const char *, json_array_size(names) + 1);

    for (size_t i = 0; i < json_array_size(names); i++)
        texts[i] = json_string_value(json_array_get(names, i));
    return texts;
}

char *labels_describe(const json_t *names)
{
    g_autofree const char **texts = labels_texts(names);

    return join_names(texts);
}

/* For g_free. One missing value makes pandas write a column of whole numbers as 1.0. */
static char *plain_spelling(const char *written)
{
    g_autofree char *trimmed = trim_name(written);
    double value;

    if (is_real_number(trimmed, &value) && fabs(value) < 0x1p53 && value == floor(value))
        return g_strdup_printf("%" G_GINT64_FORMAT, (int64_t)value);
    return g_utf8_normalize(trimmed, -1, G_NORMALIZE_NFC);
}

static const char *find_known(const Labels *labels, const char *name)
{
    const char *exact = g_hash_table_lookup(labels->known_names, name);
    int64_t value;

    if (exact || !labels->known.names)
        return exact;
    if (labels->numbers_are_classes && is_whole_number(name, &value) && value >= 0)
        return json_string_value(json_array_get(labels->known.names, value));

    g_autofree char *key = likeness(name);

    return g_hash_table_lookup(labels->known_names, key);
}

static bool refuse_unknown(const Labels *labels, const char *name, GError **error)
{
    g_autofree char *listed = labels_describe(labels->known.names), *shown = shorten_name(name);

    return fail(error, SPIN_ERROR_INPUT,
                "the label \"%s\" is not one of the %zu that the model or its training data has (%s); mend the row, or "
                "give all the labels as " NAME_THEM "%s",
                shown, json_array_size(labels->known.names), listed,
                labels->known.are_learnt ? "" : ", or null there to take them from the data");
}

bool labels_read(const Labels *labels, Text cell, char **name, GError **error)
{
    if (text_bytes(cell) > MAX_LABEL_BYTES || memchr(cell.begin, '\0', text_bytes(cell)))
        return fail(error, SPIN_ERROR_INPUT,
                    "a label has at most %d bytes, and no zero byte; does data.label name the right column?",
                    MAX_LABEL_BYTES);

    g_autofree char *written = g_strndup(cell.begin, text_bytes(cell)), *plain = plain_spelling(written);
    double value;

    *name = g_strdup(g_hash_table_lookup(labels->known_names, written) ?: find_known(labels, plain));
    /* MNLI's mark of a row on which its annotators disagreed, and GLUE's on the Hub. */
    if (*name || g_str_equal(plain, "-") || g_str_equal(plain, "-1"))
        return true;
    if (is_real_number(plain, &value))
        return fail(error, SPIN_ERROR_INPUT,
                    "the label %s is not a whole number, and regression is not supported; if it names a class, give "
                    "all the labels as " NAME_THEM,
                    plain);
    if (labels->known.names)
        return refuse_unknown(labels, plain, error);
    *name = g_steal_pointer(&plain);
    return true;
}

bool labels_number(Labels *labels, const char *name, int32_t *number, GError **error)
{
    void *found;

    if (!g_hash_table_lookup_extended(labels->numbers, name, NULL, &found)) {
        if (!labels->known.names && labels->met->len >= MAX(MAX_LEARNT, labels->known.count))
            return fail(error, SPIN_ERROR_INPUT,
                        "there are more than %u different labels; does data.label name the right column? If so, give "
                        "their number as model.config.num_labels",
                        labels->met->len);
        found = GUINT_TO_POINTER(labels->met->len);
        g_ptr_array_add(labels->met, g_strdup(name));
        g_hash_table_insert(labels->numbers, labels->met->pdata[labels->met->len - 1], found);
    }
    *number = GPOINTER_TO_INT(found);
    return true;
}

static bool all_are_numbers(const GPtrArray *names, int64_t least, int64_t most)
{
    int64_t value;

    for (guint i = 0; i < names->len; i++)
        if (!is_whole_number(names->pdata[i], &value) || value < least || value > most)
            return false;
    return true;
}

static int compare_names(const void *a, const void *b, void *by_value)
{
    const char *first = *(const char *const *)a, *second = *(const char *const *)b;
    int64_t x, y;

    return by_value && is_whole_number(first, &x) && is_whole_number(second, &y) ? (x > y) - (x < y)
                                                                                 : strcmp(first, second);
}

static json_t *order_learnt(const Labels *labels)
{
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    json_t *names = json_array();

    if (all_are_numbers(labels->met, 0, labels->known.count - 1)) {
        for (int64_t i = 0; i < labels->known.count; i++)
            json_array_append_new(names, json_sprintf("%" G_GINT64_FORMAT, i));
        return names;
    }
    g_ptr_array_extend(sorted, labels->met, NULL, NULL);
    g_ptr_array_sort_with_data(sorted, compare_names, GINT_TO_POINTER(all_are_numbers(sorted, G_MININT64, G_MAXINT64)));
    for (guint i = 0; i < sorted->len; i++)
        json_array_append_new(names, json_string(sorted->pdata[i]));
    return names;
}

void labels_finish(Labels *labels)
{
    json_t *name;
    size_t index;
    void *number;

    labels->names = labels->known.names ? json_deep_copy(labels->known.names) : order_learnt(labels);
    labels->classes = g_new0(int32_t, labels->met->len);
    json_array_foreach (labels->names, index, name)
        if (g_hash_table_lookup_extended(labels->numbers, json_string_value(name), NULL, &number))
            labels->classes[GPOINTER_TO_INT(number)] = (int32_t)index;
}

char *labels_find_doubt(const json_t *names)
{
    g_autoptr(GHashTable) by_likeness = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const char *no_number = NULL;
    size_t numbers = 0;
    int64_t value;

    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        g_autofree char *key = likeness(name);
        const char *twin = g_hash_table_lookup(by_likeness, key);

        if (twin)
            return g_strdup_printf("the labels \"%s\" and \"%s\" are two classes; they are one if " NAME_THEM
                                   " has only one of them",
                                   twin, name);
        g_hash_table_insert(by_likeness, g_steal_pointer(&key), (char *)name);
        if (is_whole_number(name, &value))
            numbers++;
        else
            no_number = name;
    }
    if (!no_number || 2 * numbers <= json_array_size(names))
        return NULL;
    return g_strdup_printf("the label \"%s\" is a class beside numbers, so all are sorted as text; leave a cell blank "
                           "for a row without a label",
                           no_number);
}

const json_t *labels_names(const Labels *labels)
{
    return labels->names;
}

const int32_t *labels_classes(const Labels *labels)
{
    return labels->classes;
}
