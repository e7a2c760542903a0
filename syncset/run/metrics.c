#include "syncset/run/metrics.h"

#include <math.h>
#include <string.h>

#include "syncset/base/files.h"
#include "syncset/spec/train_spec.h"

static bool is_of_an_epoch(const json_t *record)
{
    return json_object_get(record, "train_runtime");
}

char *metrics_path(const char *output_dir)
{
    return g_build_filename(output_dir, METRICS_FILE, NULL);
}

char *metrics_line(const json_t *record)
{
    g_autofree char *text = json_dumps(record, JSON_COMPACT | JSON_AS_TYPED);

    return g_strconcat(text, "\n", NULL);
}

json_t *metrics_read(const char *output_dir, GError **error)
{
    g_autofree char *path = metrics_path(output_dir);
    g_autofree char *text = NULL;
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    size_t bytes = 0;

    if (file_size(path) < 0)
        return json_array();
    if (!g_file_get_contents(path, &text, &bytes, error))
        return NULL;

    json_t *records = json_array();
    /* A line that a crash cut short is left out. */
    for (const char *line = text, *end; (end = memchr(line, '\n', text + bytes - line)); line = end + 1) {
        g_autoptr(json_t) record = json_loadb(line, end - line, 0, NULL);

        if (!json_is_integer(json_object_get(record, "step")))
            continue;

        char *key = g_strdup_printf("%" G_GINT64_FORMAT " %d %s", json_get_int(record, "step"), is_of_an_epoch(record),
                                    json_get_string(record, "eval_set") ?: "");
        size_t place = GPOINTER_TO_SIZE(g_hash_table_lookup(places, key));
        if (place)
            json_array_set(records, place - 1, record);
        else
            json_array_append(records, record);
        g_hash_table_insert(places, key, GSIZE_TO_POINTER(place ?: json_array_size(records)));
    }
    return records;
}

bool metrics_rewind(const char *output_dir, int64_t step, int64_t *bytes, GError **error)
{
    g_autofree char *path = metrics_path(output_dir);
    g_autoptr(json_t) records = metrics_read(output_dir, error);
    g_autoptr(GString) kept = g_string_new(NULL);

    for (size_t i = 0; i < json_array_size(records); i++) {
        g_autofree char *line = metrics_line(json_array_get(records, i));

        if (json_get_int(json_array_get(records, i), "step") <= step)
            g_string_append(kept, line);
    }
    *bytes = (int64_t)kept->len;
    return records && (file_size(path) == *bytes || g_file_set_contents(path, kept->str, (gssize)kept->len, error));
}

json_t *metrics_by_step(const json_t *records)
{
    json_t *kept = json_array(), *record;
    size_t i;

    json_array_foreach (records, i, record)
        if (!is_of_an_epoch(record))
            json_array_append(kept, record);
    return kept;
}

static json_t *evaluations_by_step(const json_t *records)
{
    json_t *by_step = json_object(), *record;
    size_t i;

    json_array_foreach (records, i, record) {
        g_autofree char *step = json_to_line(json_object_get(record, "step"));

        if (!json_object_get(record, "eval_set"))
            continue;
        if (!json_object_get(by_step, step))
            json_object_set_new(by_step, step, json_array());
        json_array_append(json_object_get(by_step, step), record);
    }
    return by_step;
}

/* A run that ended within an epoch reported that part of it, which the whole replaces if the run went on. */
static void drop_same_epoch(json_t *rows, const json_t *record)
{
    for (size_t count;
         (count = json_array_size(rows)) &&
         ceil(json_get_number(json_array_get(rows, count - 1), "epoch")) == ceil(json_get_number(record, "epoch"));)
        json_array_remove(rows, count - 1);
}

json_t *metrics_by_epoch(const json_t *records)
{
    g_autoptr(json_t) evaluations = evaluations_by_step(records);
    json_t *rows = json_array(), *record;
    size_t i;

    json_array_foreach (records, i, record) {
        if (!is_of_an_epoch(record))
            continue;

        g_autofree char *step = json_to_line(json_object_get(record, "step"));
        const json_t *sets = json_object_get(evaluations, step);
        drop_same_epoch(rows, record);
        for (size_t set = 0; set < MAX(1, json_array_size(sets)); set++) {
            json_t *row = json_copy(record);

            json_object_set(row, "loss", json_object_get(record, "train_loss"));
            json_object_del(row, "train_loss");
            json_object_update(row, json_array_get(sets, set));
            json_array_append_new(rows, row);
        }
    }
    return rows;
}

static int compare_steps(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* Earlier releases did not say which rows they evaluated. */
static bool is_of_other_rows(const json_t *record, const json_t *rule)
{
    const json_t *ours = json_object_get(rule, "eval_checksum"), *theirs = json_object_get(record, "eval_checksum");

    return ours && theirs && !json_equal(ours, theirs);
}

int64_t metrics_best_step(const json_t *records, GArray *steps, const json_t *rule)
{
    const char *metric = json_get_string(rule, "metric_for_best_model");
    bool greater_is_better = json_get_bool(rule, "greater_is_better");
    int64_t best = UNSET;
    double best_merit = -INFINITY, merit;
    json_t *record;
    size_t i;

    json_array_foreach (records, i, record) {
        int64_t step = json_get_int(record, "step");

        if (train_merit(metric, greater_is_better, record, &merit) && merit > best_merit &&
            !is_of_other_rows(record, rule) && g_array_binary_search(steps, &step, compare_steps, NULL)) {
            best = step;
            best_merit = merit;
        }
    }
    return best;
}
