#include "syncset/run/metrics.h"

#include <math.h>

typedef struct {
    MetricVisit visit;
    void *data;
    json_t *epoch;       /* Its rows wait until no record can replace it or add to it. */
    json_t *evaluations; /* These are of the epoch's step. */
    json_t *recent;      /* These are of the last step that was evaluated, which may be the next epoch's. */
} Rows;

static void visit_unless_of_epoch(const MetricRecord *record, void *data)
{
    const Rows *rows = data;

    if (!metric_record_is_of_epoch(record))
        rows->visit(record, rows->data);
}

bool metrics_rows_by_step(const char *output_dir, MetricVisit visit, void *data, GError **error)
{
    return metrics_visit(output_dir, visit_unless_of_epoch, &(Rows){visit, data}, error);
}

static void visit_epoch(const Rows *rows)
{
    for (size_t set = 0; rows->epoch && set < MAX(json_array_size(rows->evaluations), 1); set++) {
        g_autoptr(json_t) row = json_copy(rows->epoch);
        MetricRecord record;

        json_object_set(row, metric_keys[METRIC_LOSS], json_object_get(row, metric_keys[METRIC_TRAIN_LOSS]));
        json_object_del(row, metric_keys[METRIC_TRAIN_LOSS]);
        json_object_update(row, json_array_get(rows->evaluations, set));
        metric_record_decode(row, &record);
        rows->visit(&record, rows->data);
    }
}

static void take_epoch_or_evaluation(const MetricRecord *record, void *data)
{
    Rows *rows = data;
    bool is_recent = json_get_int(json_array_get(rows->recent, 0), "step") == record->step;

    if (metric_record_is_of_epoch(record)) {
        /* A run that ended within an epoch reported that part of it, which the whole replaces if the run went on. */
        if (ceil(json_get_number(rows->epoch, metric_keys[METRIC_EPOCH])) != ceil(record->values[METRIC_EPOCH]))
            visit_epoch(rows);
        json_decref(rows->epoch);
        rows->epoch = json_incref(record->json);
        json_array_clear(rows->evaluations);
        if (is_recent)
            json_array_extend(rows->evaluations, rows->recent);
    } else if (record->eval_set) {
        if (!is_recent)
            json_array_clear(rows->recent);
        json_array_append(rows->recent, record->json);
        if (json_get_int(rows->epoch, "step") == record->step)
            json_array_append(rows->evaluations, record->json);
    }
}

bool metrics_rows_by_epoch(const char *output_dir, MetricVisit visit, void *data, GError **error)
{
    g_autoptr(json_t) evaluations = json_array(), recent = json_array();
    Rows rows = {visit, data, .evaluations = evaluations, .recent = recent};
    bool is_read = metrics_visit(output_dir, take_epoch_or_evaluation, &rows, error);

    visit_epoch(&rows);
    json_decref(rows.epoch);
    return is_read;
}
