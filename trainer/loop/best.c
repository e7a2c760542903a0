#include "trainer/loop/best.h"

#include <math.h>

void best_clear(Best *best)
{
    json_decref(best->latest);
    json_decref(best->of_run);
    json_decref(best->of_attempt);
}

static double merit_of(const Best *best, json_t *json)
{
    const TrainArgs *args = best->args;
    MetricRecord record;

    return args->metric_for_best_model && metric_record_decode(json, &record)
               ? fmax(metric_record_merit(&record, args->metric_for_best_model, args->greater_is_better), -INFINITY)
               : -INFINITY;
}

/* Of two equals, the earlier step wins. */
static bool beats(const Best *best, json_t *record, json_t *other)
{
    double merit = merit_of(best, record), to_beat = merit_of(best, other);

    return merit > to_beat ||
           (merit == to_beat && isfinite(merit) && json_get_int(record, "step") <= json_get_int(other, "step"));
}

static void keep_better(const Best *best, json_t **kept, json_t *record)
{
    if (!beats(best, record, *kept))
        return;
    json_incref(record);
    json_decref(*kept);
    *kept = record;
}

void best_resume(Best *best, const json_t *evaluations, const char *eval_checksum)
{
    for (size_t i = 0; i < json_array_size(evaluations); i++)
        if (g_strcmp0(json_get_string(json_array_get(evaluations, i), "eval_checksum"), eval_checksum) == 0)
            keep_better(best, &best->of_run, json_array_get(evaluations, i));
}

static size_t count_at(const Best *best, int64_t step)
{
    return json_get_int(json_array_get(best->latest, 0), "step") == step ? json_array_size(best->latest) : 0;
}

bool best_is_at(const Best *best, int64_t step)
{
    for (size_t i = 0; i < count_at(best, step); i++)
        if (beats(best, json_array_get(best->latest, i), best->of_attempt))
            return true;
    return false;
}

void best_note_resumed(Best *best, int64_t step)
{
    for (size_t i = 0; i < count_at(best, step); i++)
        keep_better(best, &best->of_run, json_array_get(best->latest, i));
}

json_t *best_note_saved(Best *best, int64_t step)
{
    json_t *evaluations = count_at(best, step) ? json_copy(best->latest) : json_array();

    for (size_t i = 0; i < json_array_size(evaluations); i++)
        keep_better(best, &best->of_attempt, json_array_get(evaluations, i));
    keep_better(best, &best->of_run, best->of_attempt);
    if (best->of_run && json_get_int(best->of_run, "step") != step)
        json_array_append(evaluations, best->of_run);
    return evaluations;
}
