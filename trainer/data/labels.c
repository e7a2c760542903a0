#include "trainer/data/labels.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "syncset/base/units.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/label_lists.h"

#define NAME_THEM "model.config.label2id"

enum {
    MAX_LEARNT = 1000,        /* more are most often a column of ids or of free text */
    MOST_LIKELY_CLASSES = 20, /* more numbers, with gaps between them, are most often counts or prices */
    MAX_LABEL_BYTES = 256,
};

struct Labels {
    KnownLabels known;
    guint n_known;
    bool numbers_are_classes; /* the model's names have no number among them */
    GHashTable *known_names;  /* each, and its likeness unless another shares that, to the name */

    GHashTable *numbers; /* provisional, by name */
    GPtrArray *met;      /* the names, by provisional number */
    GStrv names;
    int32_t *classes;

    FILE *spool; /* of LabelValues */
    int64_t spooled;
    GMappedFile *values; /* the same, once it is finished */
};

/* Only the plain spelling counts: "007" is a name. */
static bool is_whole_number(const char *name, int64_t *value)
{
    const char *digits = name + (*name == '-');

    if (!parse_count(digits, G_MAXINT64, value) || (*digits == '0' && name[1]))
        return false;
    *value *= *name == '-' ? -1 : 1;
    return true;
}

/* Accepts, for example, 0.5, 1.0 and 1e+00. */
static bool is_real_number(const char *name, double *value)
{
    char *end;

    *value = g_ascii_strtod(name, &end);
    return end > name && !*end && (strchr(name, '.') || strpbrk(name + 1, "+-"));
}

/* Returns a key, for g_free, that is equal for two spellings of what is most likely one label. */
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
    const char *const *names = labels->known.names;
    int64_t value;

    labels->n_known = names ? g_strv_length((GStrv)names) : 0;
    labels->numbers_are_classes = !labels->known.are_learnt;
    for (guint i = 0; i < labels->n_known; i++) {
        char *key = likeness(names[i]);

        labels->numbers_are_classes &= !is_whole_number(names[i], &value);
        g_hash_table_insert(labels->known_names, key,
                            g_hash_table_contains(labels->known_names, key) ? NULL : (char *)names[i]);
    }
    for (guint i = 0; i < labels->n_known; i++)
        g_hash_table_insert(labels->known_names, g_strdup(names[i]), (char *)names[i]);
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
    g_strfreev(labels->names);
    g_free(labels->classes);
    g_clear_pointer(&labels->spool, fclose);
    g_clear_pointer(&labels->values, g_mapped_file_unref);
    g_free(labels);
}

/* The result is for g_free. One missing value makes pandas write a column of whole numbers as 1.0. */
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
        return value < labels->n_known ? labels->known.names[value] : NULL;

    g_autofree char *key = likeness(name);

    return g_hash_table_lookup(labels->known_names, key);
}

static bool refuse_unknown(const Labels *labels, const char *name, GError **error)
{
    g_autofree char *listed = join_names(labels->known.names), *shown = shorten_name(name);

    return fail(error, SPIN_ERROR_INPUT,
                "the label \"%s\" is not one of the %u that the model or its training data has (%s); mend the row, or "
                "give all the labels as " NAME_THEM "%s",
                shown, labels->n_known, listed,
                labels->known.are_learnt ? "" : ", or null there to take them from the data");
}

/* Sets `name` to NULL for the mark of a row without a label. */
static bool read_name(const Labels *labels, Text cell, char **name, GError **error)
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
        return fail(
            error, SPIN_ERROR_INPUT,
            "the label %s is not a whole number; if it is a score, set train.problem_type to regression, and if "
            "it names a class, give all the labels as " NAME_THEM,
            plain);
    if (labels->known.names)
        return refuse_unknown(labels, plain, error);
    *name = g_steal_pointer(&plain);
    return true;
}

static guint count_labels(const Labels *labels)
{
    return labels->n_known ?: (guint)labels->known.count;
}

static bool check_values(const Labels *labels, GStrv items, GError **error)
{
    double value;

    for (char **item = items; *item; item++) {
        g_autofree char *shown = shorten_name(*item);

        if (!label_item_number(*item, &value) || !(fabs(value) <= FLT_MAX))
            return fail(error, SPIN_ERROR_INPUT,
                        "the label \"%s\" is not a finite number, such as 3.8; mend the row, or remove it", shown);
        if (labels->known.problem == PROBLEM_MULTI_LABEL && value == -1)
            return fail(error, SPIN_ERROR_INPUT,
                        "only some of the labels are -1; give each a number from 0 to 1, or remove the row");
        if (labels->known.problem == PROBLEM_MULTI_LABEL && (value < 0 || value > 1))
            return fail(error, SPIN_ERROR_INPUT,
                        "the label %s is not from 0 to 1; if it is a score, set train.problem_type to regression",
                        shown);
    }
    return g_strv_length(items) == count_labels(labels) ||
           fail(error, SPIN_ERROR_INPUT, "the row has %u value%s, but the model or its training data has %u%s",
                g_strv_length(items), g_strv_length(items) == 1 ? "" : "s", count_labels(labels),
                g_strv_length(items) > count_labels(labels) ? "; a comma separates values, so write 3,8 as 3.8" : "");
}

/* An id that comes twice shows a list of 0s and 1s with a fault, or ratings. */
static bool read_names(const Labels *labels, GStrv written, GStrv *names, GError **error)
{
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (char **item = written; *item; item++) {
        g_autofree char *name = NULL;
        double value = 0;
        bool is_number = label_item_number(*item, &value);

        if (isnan(value))
            return fail(error, SPIN_ERROR_INPUT, "one of the labels is NaN or null; mend the row, or remove it");
        if (**item && !read_name(labels, text_of_string(*item), &name, error))
            return false;
        if (name && g_hash_table_add(seen, g_strdup(name)))
            g_strv_builder_add(kept, name);
        else if (name && is_number)
            return fail(
                error, SPIN_ERROR_INPUT,
                "the id %s comes twice; lists hold the ids of labels, unless all have one length and only 0 and 1",
                *item);
    }
    *names = g_strv_builder_end(kept);
    return true;
}

/* A decimal comma must not make two scores of one, nor a comma in a known name two labels. */
static bool read_list(const Labels *labels, Text cell, GStrv *items, GError **error)
{
    g_autofree char *text = g_strstrip(g_strndup(cell.begin, text_bytes(cell)));
    bool is_one = labels->known.problem == PROBLEM_REGRESSION ? !label_cell_has_brackets(text)
                                                              : g_hash_table_contains(labels->known_names, text);
    g_auto(GStrv) written = is_one ? g_strdupv((char *[]){text, NULL}) : label_cell_split(text);

    if (g_str_equal(text, "-") || (labels->known.problem == PROBLEM_MULTI_LABEL && label_items_are_marks(written) &&
                                   !g_hash_table_contains(labels->known_names, "-1")))
        return true;
    if (!is_one && !label_cell_has_brackets(text) && (*text == '{' || (*text == '[' && !strchr(text, ']'))))
        return fail(error, SPIN_ERROR_INPUT,
                    "the label is a set, a mapping or a list without its end; write it as [\"joy\", \"fear\"]");
    if (!labels->known.are_values)
        return read_names(labels, written, items, error);
    return check_values(labels, written, error) && (*items = g_steal_pointer(&written));
}

bool labels_read(const Labels *labels, Text cell, GStrv *items, GError **error)
{
    g_autofree char *name = NULL;

    *items = NULL;
    if (labels->known.problem != PROBLEM_SINGLE_LABEL)
        return read_list(labels, cell, items, error);
    if (!read_name(labels, cell, &name, error))
        return false;
    *items = name ? g_strdupv((char *[]){name, NULL}) : NULL;
    return true;
}

void labels_spread(const Labels *labels, GStrv items, float *values)
{
    for (guint i = 0; i < labels->n_known; i++) {
        double value;

        if (!labels->known.are_values || !label_item_number(items[i], &value))
            value = g_strv_contains((const char *const *)items, labels->known.names[i]);
        values[i] = (float)value;
    }
}

static bool number_name(Labels *labels, const char *name, int32_t *number, GError **error)
{
    void *found;

    if (!g_hash_table_lookup_extended(labels->numbers, name, NULL, &found)) {
        if (!labels->known.names && labels->met->len >= MAX(MAX_LEARNT, labels->known.count))
            return fail(error, SPIN_ERROR_INPUT,
                        "there are more than %u different labels; does data.label name the right column? If so, give "
                        "their number as model.config.num_labels, or if they are scores or lists, set "
                        "train.problem_type",
                        labels->met->len);
        found = GUINT_TO_POINTER(labels->met->len);
        g_ptr_array_add(labels->met, g_strdup(name));
        g_hash_table_insert(labels->numbers, labels->met->pdata[labels->met->len - 1], found);
    }
    *number = GPOINTER_TO_INT(found);
    return true;
}

bool labels_open_spool(Labels *labels, const char *beside, GError **error)
{
    return (labels->spool = open_spool(beside)) || fail_errno(error, "cannot write beside %s", beside);
}

static bool spool_values(Labels *labels, GStrv items, int32_t *number, GError **error)
{
    g_autofree LabelValue *list = g_new0(LabelValue, g_strv_length(items) + 1);
    int32_t count = 0;

    for (int32_t i = 0; items[i]; i++) {
        int32_t label = i;
        double value = 1;

        if (labels->known.are_values ? !label_item_number(items[i], &value)
                                     : !number_name(labels, items[i], &label, error))
            return false;
        if (value != 0)
            list[++count] = (LabelValue){label, (float)value};
    }
    list->label = count++;
    *number = (int32_t)labels->spooled;
    labels->spooled += count;
    if (labels->spooled > INT32_MAX)
        return fail(error, SPIN_ERROR_INPUT, "the rows have more than %d values; use fewer of them", INT32_MAX);
    return fwrite(list, sizeof *list, count, labels->spool) == (size_t)count ||
           fail_errno(error, "cannot store the labels");
}

bool labels_number(Labels *labels, GStrv items, int32_t *number, GError **error)
{
    return labels->spool ? spool_values(labels, items, number, error) : number_name(labels, *items, number, error);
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

static GStrv order_learnt(const Labels *labels)
{
    GPtrArray *names = g_ptr_array_new();

    if (all_are_numbers(labels->met, 0, labels->known.count - 1)) {
        for (int64_t i = 0; i < labels->known.count; i++)
            g_ptr_array_add(names, g_strdup_printf("%s%" PRId64, labels->known.are_values ? "LABEL_" : "", i));
    } else {
        FOR_EACH (char, name, labels->met)
            g_ptr_array_add(names, g_strdup(name));
        g_ptr_array_sort_with_data(names, compare_names,
                                   GINT_TO_POINTER(all_are_numbers(names, G_MININT64, G_MAXINT64)));
    }
    g_ptr_array_add(names, NULL);
    return (GStrv)g_ptr_array_free(names, false);
}

bool labels_finish(Labels *labels, GError **error)
{
    void *number;

    labels->names = g_strdupv((GStrv)labels->known.names) ?: order_learnt(labels);
    labels->classes = g_new0(int32_t, labels->met->len);
    for (int32_t class = 0; labels->names[class]; class ++)
        if (g_hash_table_lookup_extended(labels->numbers, labels->names[class], NULL, &number))
            labels->classes[GPOINTER_TO_INT(number)] = class;
    return !labels->spool || ((fflush(labels->spool) == 0 || fail_errno(error, "cannot store the labels")) &&
                              (labels->values = g_mapped_file_new_from_fd(fileno(labels->spool), false, error)));
}

/* A bare name such as "Hotels, cafes" is taken for a list only if each of its items is a class too. */
static bool looks_like_list(const char *name, const char *const *names)
{
    g_auto(GStrv) items = label_cell_split(name);

    if (g_strv_length(items) < 2)
        return false;
    for (char **item = items; *item && !label_cell_has_brackets(name) && *name != '{'; item++)
        if (!g_strv_contains(names, *item))
            return false;
    return true;
}

char *labels_find_likely_typo(const char *const *names)
{
    g_autoptr(GHashTable) by_likeness = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const char *no_number = NULL;
    size_t numbers = 0;
    int64_t value;

    for (size_t i = 0; names[i]; i++) {
        const char *name = names[i];
        g_autofree char *key = likeness(name);
        const char *twin = g_hash_table_lookup(by_likeness, key);

        if (g_regex_match_simple("^-?[0-9]+,[0-9]+$", name, 0, 0))
            return g_strdup_printf("the label \"%s\" is one class; write a score with a decimal point, or for several "
                                   "labels set train.problem_type to multi_label_classification",
                                   name);
        if (looks_like_list(name, names))
            return g_strdup_printf(
                "the label \"%s\" is one class; if it is a list of labels, set train.problem_type to "
                "multi_label_classification",
                name);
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
    if (!no_number && numbers > MOST_LIKELY_CLASSES && strtoll(names[numbers - 1], NULL, 10) > 2 * (int64_t)numbers)
        return g_strdup_printf("each of %zu numbers from %s to %s is a class; if they are scores, set "
                               "train.problem_type to regression",
                               numbers, *names, names[numbers - 1]);
    if (!no_number || 2 * numbers <= g_strv_length((GStrv)names))
        return NULL;
    return g_strdup_printf("the label \"%s\" is a class beside numbers, so all are sorted as text; leave a cell blank "
                           "for a row without a label",
                           no_number);
}

GStrv labels_names(const Labels *labels)
{
    return labels->names;
}

const int32_t *labels_classes(const Labels *labels)
{
    return labels->known.are_values ? NULL : labels->classes;
}

const LabelValue *labels_values(const Labels *labels)
{
    return labels->values ? (const LabelValue *)g_mapped_file_get_contents(labels->values) : NULL;
}
