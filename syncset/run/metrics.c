#include "syncset/run/metrics.h"

#include <math.h>

#include "syncset/base/files.h"

char *metrics_line(const json_t *record)
{
    g_autofree char *text = json_dumps(record, JSON_COMPACT | JSON_AS_TYPED);

    return g_strconcat(text, "\n", NULL);
}

static void *keep_line(const MetricRecord *record, const void *last_step)
{
    return record->step <= *(const int64_t *)last_step ? metrics_line(record->json) : NULL;
}

bool metrics_rewind(const char *output_dir, int64_t step, int64_t *bytes, GError **error)
{
    g_autoptr(GPtrArray) lines = metrics_collect(output_dir, keep_line, &step, g_free, error);

    if (!lines)
        return false;
    g_ptr_array_add(lines, NULL);

    g_autofree char *path = metrics_path(output_dir), *text = g_strjoinv(NULL, (char **)lines->pdata);
    *bytes = (int64_t)strlen(text);
    return file_size(path) == *bytes || g_file_set_contents(path, text, *bytes, error);
}

/* The copy has a reference to the JSON that its strings are in. */
static void *copy_record(const MetricRecord *record)
{
    json_incref(record->json);
    return g_memdup2(record, sizeof *record);
}

static void free_copy(void *record)
{
    json_decref(((MetricRecord *)record)->json);
    g_free(record);
}

static void *keep_unless_of_epoch(const MetricRecord *record, const void *unused)
{
    return metric_record_is_of_epoch(record) ? NULL : copy_record(record);
}

json_t *metrics_rows_by_step(const char *output_dir, GError **error)
{
    g_autoptr(GPtrArray) records = metrics_collect(output_dir, keep_unless_of_epoch, NULL, free_copy, error);

    if (!records)
        return NULL;

    json_t *rows = json_array();
    FOR_EACH (MetricRecord, record, records)
        json_array_append(rows, record->json);
    return rows;
}

static void *keep_epoch_or_evaluation(const MetricRecord *record, const void *unused)
{
    return metric_record_is_of_epoch(record) || record->eval_set ? copy_record(record) : NULL;
}

static void add_epoch_rows(json_t *rows, const MetricRecord *epoch, const GPtrArray *evaluations)
{
    for (guint set = 0; set < (evaluations ? evaluations->len : 1); set++) {
        json_t *row = json_copy(epoch->json);

        json_object_set(row, metric_keys[METRIC_LOSS], json_object_get(row, metric_keys[METRIC_TRAIN_LOSS]));
        json_object_del(row, metric_keys[METRIC_TRAIN_LOSS]);
        if (evaluations)
            json_object_update(row, ((MetricRecord *)evaluations->pdata[set])->json);
        json_array_append_new(rows, row);
    }
}

/* A run that ended within an epoch reported that part of it, which the whole replaces if the run went on. */
static void add_epoch(GPtrArray *epochs, MetricRecord *epoch)
{
    const MetricRecord *last = epochs->len ? epochs->pdata[epochs->len - 1] : NULL;

    if (last && ceil(last->values[METRIC_EPOCH]) == ceil(epoch->values[METRIC_EPOCH]))
        g_ptr_array_set_size(epochs, (int)epochs->len - 1);
    g_ptr_array_add(epochs, epoch);
}

static void add_evaluation(GHashTable *by_step, MetricRecord *evaluation)
{
    if (!g_hash_table_contains(by_step, &evaluation->step))
        g_hash_table_insert(by_step, &evaluation->step, g_ptr_array_new());
    g_ptr_array_add(g_hash_table_lookup(by_step, &evaluation->step), evaluation);
}

json_t *metrics_rows_by_epoch(const char *output_dir, GError **error)
{
    g_autoptr(GPtrArray) records = metrics_collect(output_dir, keep_epoch_or_evaluation, NULL, free_copy, error);
    g_autoptr(GPtrArray) epochs = g_ptr_array_new();
    g_autoptr(GHashTable) evaluations =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)g_ptr_array_unref);

    if (!records)
        return NULL;
    FOR_EACH (MetricRecord, record, records) {
        if (metric_record_is_of_epoch(record))
            add_epoch(epochs, record);
        else
            add_evaluation(evaluations, record);
    }

    json_t *rows = json_array();
    FOR_EACH (MetricRecord, epoch, epochs)
        add_epoch_rows(rows, epoch, g_hash_table_lookup(evaluations, &epoch->step));
    return rows;
}

static int compare_steps(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void *keep_evaluation_at(const MetricRecord *record, const void *steps)
{
    return record->eval_set && g_array_binary_search((GArray *)steps, &record->step, compare_steps, NULL)
               ? copy_record(record)
               : NULL;
}

bool metrics_find_best(const char *output_dir, GArray *steps, const BestRule *rule, int64_t *best, GError **error)
{
    double best_merit = -INFINITY;

    *best = UNSET;
    if (!rule->metric_for_best_model)
        return true;

    g_autoptr(GPtrArray) evaluations = metrics_collect(output_dir, keep_evaluation_at, steps, free_copy, error);
    if (!evaluations)
        return false;
    FOR_EACH (MetricRecord, record, evaluations) {
        double merit = metric_record_merit(record, rule->metric_for_best_model, rule->greater_is_better);

        if (merit > best_merit && g_strcmp0(record->eval_checksum, rule->eval_checksum) == 0) {
            *best = record->step;
            best_merit = merit;
        }
    }
    return true;
}
