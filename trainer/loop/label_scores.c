/* All that the ranks sum is a whole number, or comes from one rank alone, so no metric depends on their number. */
#include "trainer/loop/label_scores.h"

#include "trainer/model/families/labels.h"

/* The arrays outlast an all-reduce that is abandoned. */
struct LabelScores {
    ProblemType problem;
    int32_t n_labels;
    ClassCounts *classes;
    double *predicted; /* In regression, the scores of each row of the largest set. */
    float *values;     /* of one row */
};

LabelScores *label_scores_new(const Trainer *rank, const json_t *config)
{
    int32_t count = (int32_t)model_label_count(config);
    int64_t rows = 0;

    for (guint i = 0; i < rank->validation_sets->len; i++) {
        const RowFile *file = g_array_index(rank->validation_sets, ValidationSet, i).rows;

        rows = MAX(rows, row_kind_has_labels(row_file_kind(file)) ? row_file_count(file) : 0);
    }
    if (rows == 0)
        return NULL;

    ProblemType problem = model_problem_type(config);

    return NEW(LabelScores, problem, count, g_new0(ClassCounts, count),
               problem == PROBLEM_REGRESSION ? g_new0(double, rows *count) : NULL, g_new(float, count));
}

void label_scores_free(LabelScores *scores)
{
    g_free(scores->classes);
    g_free(scores->predicted);
    g_free(scores->values);
    g_free(scores);
}

/* Of two equal logits the first wins, as in accuracy. */
static void add_row(LabelScores *scores, int64_t index, Row row, const float *logits)
{
    int32_t best = 0;

    if (scores->problem == PROBLEM_REGRESSION) {
        for (int32_t i = 0; i < scores->n_labels; i++)
            scores->predicted[index * scores->n_labels + i] = logits[i];
    } else if (scores->problem == PROBLEM_MULTI_LABEL) {
        row_spread_values(row, scores->values, scores->n_labels);
        class_counts_add_set(scores->classes, scores->n_labels, scores->values, logits);
    } else {
        for (int32_t i = 1; i < scores->n_labels; i++)
            best = logits[i] > logits[best] ? i : best;
        class_counts_add(scores->classes, row.label, best);
    }
}

void label_scores_add(LabelScores *scores, Device *device, const RowFile *file, Selection rows, Matrix logits)
{
    size_t bytes = sizeof(float) * rows.count * logits.stride;
    g_autofree float *copy = g_malloc(bytes);

    device->download(device, copy, logits.data, bytes);
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t index = selection_row(rows, i);

        add_row(scores, index, row_file_row(file, index), copy + i * logits.stride);
    }
}

double *label_scores_sums(const LabelScores *scores, int64_t rows, int *count)
{
    *count = scores->n_labels * (int)(scores->predicted ? rows : (int64_t)(sizeof(ClassCounts) / sizeof(double)));
    return scores->predicted ?: (double *)scores->classes;
}

static RegressionScores finish_regression(const LabelScores *scores, const RowFile *file, int64_t rows)
{
    int32_t count = scores->n_labels;
    g_autofree double *actual = g_new(double, rows *count);

    for (int64_t row = 0; row < rows; row++) {
        row_spread_values(row_file_row(file, row), scores->values, count);
        for (int32_t i = 0; i < count; i++)
            actual[row * count + i] = scores->values[i];
    }
    return regression_scores(scores->predicted, actual, rows, count);
}

void label_scores_finish(LabelScores *scores, const RowFile *file, EvaluationMetrics *metrics)
{
    int count;
    double *sums = label_scores_sums(scores, metrics->rows, &count);

    metrics->has_labels = true;
    metrics->problem = scores->problem;
    if (scores->problem == PROBLEM_REGRESSION)
        metrics->regression = finish_regression(scores, file, metrics->rows);
    else if (scores->problem == PROBLEM_MULTI_LABEL)
        metrics->classes = label_set_scores(scores->classes, scores->n_labels, metrics->accuracy);
    else
        metrics->classes = classification_scores(scores->classes, scores->n_labels);
    memset(sums, 0, count * sizeof(double));
}
