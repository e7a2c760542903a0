#include "syncset/run/metric_record.h"

#include <math.h>

const char *const metric_keys[N_METRICS] = {
    [METRIC_EPOCH] = "epoch",
    [METRIC_TIME] = "time",
    [METRIC_LOSS] = "loss",
    [METRIC_LEARNING_RATE] = "learning_rate",
    [METRIC_GRAD_NORM] = "grad_norm",
    [METRIC_TOKENS_PER_SECOND] = "tokens_per_second",
    [METRIC_LOSS_SCALE] = "loss_scale",
    [METRIC_REWARDS_CHOSEN] = "rewards/chosen",
    [METRIC_REWARDS_REJECTED] = "rewards/rejected",
    [METRIC_REWARDS_ACCURACIES] = "rewards/accuracies",
    [METRIC_REWARDS_MARGINS] = "rewards/margins",
    [METRIC_LOGPS_CHOSEN] = "logps/chosen",
    [METRIC_LOGPS_REJECTED] = "logps/rejected",
    [METRIC_TRAIN_LOSS] = "train_loss",
    [METRIC_TRAIN_RUNTIME] = "train_runtime",
    [METRIC_EVAL_LOSS] = "eval_loss",
    [METRIC_EVAL_PERPLEXITY] = "eval_perplexity",
    [METRIC_EVAL_ACCURACY] = "eval_accuracy",
    [METRIC_EVAL_F1] = "eval_f1",
    [METRIC_EVAL_F1_MICRO] = "eval_f1_micro",
    [METRIC_EVAL_MSE] = "eval_mse",
    [METRIC_EVAL_PEARSON] = "eval_pearson",
    [METRIC_EVAL_SPEARMAN] = "eval_spearman",
    [METRIC_EVAL_REWARDS_CHOSEN] = "eval_rewards/chosen",
    [METRIC_EVAL_REWARDS_REJECTED] = "eval_rewards/rejected",
    [METRIC_EVAL_REWARDS_ACCURACIES] = "eval_rewards/accuracies",
    [METRIC_EVAL_REWARDS_MARGINS] = "eval_rewards/margins",
    [METRIC_EVAL_LOGPS_CHOSEN] = "eval_logps/chosen",
    [METRIC_EVAL_LOGPS_REJECTED] = "eval_logps/rejected",
    [METRIC_EVAL_ROWS] = "eval_rows",
    [METRIC_EVAL_RUNTIME] = "eval_runtime",
};

bool metric_record_decode(json_t *json, MetricRecord *record)
{
    const json_t *step = json_object_get(json, "step");

    *record = (MetricRecord){json_integer_value(step), json_get_string(json, "eval_set"),
                             json_get_string(json, "eval_checksum"), .json = json};
    for (Metric metric = 0; metric < N_METRICS; metric++) {
        const json_t *value = json_object_get(json, metric_keys[metric]);

        if (value)
            metric_record_set(record, metric, json_is_number(value) ? json_number_value(value) : NAN);
    }
    return json_is_integer(step) && record->step >= 0;
}

static json_t *encode_value(Metric metric, double value)
{
    if (!isfinite(value))
        return json_null();
    return metric == METRIC_EVAL_ROWS ? json_integer((json_int_t)value) : json_real(value);
}

json_t *metric_record_encode(const MetricRecord *record)
{
    json_t *json = json_pack("{s:I}", "step", (json_int_t)record->step);

    for (Metric metric = 0; metric < N_METRICS; metric++) {
        if (metric == METRIC_EVAL_LOSS && record->eval_set)
            json_object_set_new(json, "eval_set", json_text(record->eval_set));
        if (record->has[metric])
            json_object_set_new(json, metric_keys[metric], encode_value(metric, record->values[metric]));
    }
    if (record->eval_checksum)
        json_object_set_new(json, "eval_checksum", json_text(record->eval_checksum));
    return json;
}

double metric_record_merit(const MetricRecord *record, const char *metric_for_best_model, bool greater_is_better)
{
    if (!record->eval_set || !g_str_has_prefix(metric_for_best_model, record->eval_set))
        return NAN;

    const char *suffix = metric_for_best_model + strlen(record->eval_set);
    for (Metric metric = METRIC_EVAL_LOSS; metric < N_METRICS; metric++)
        if (record->has[metric] && isfinite(record->values[metric]) &&
            g_str_equal(suffix, metric_keys[metric] + strlen("eval")))
            return greater_is_better ? record->values[metric] : -record->values[metric];
    return NAN;
}
