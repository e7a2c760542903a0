#include "trainer/generate/scoreboard.h"

#include "trainer/metrics/classes.h"
#include "trainer/metrics/regression.h"
#include "trainer/metrics/text_scores.h"

/* A confusion matrix grows with the square of this. */
#define MOST_CONFUSED_LABELS 1000

struct Scoreboard {
    char *const *labels;
    int32_t n_labels;
    ClassCounts *classes;
    int64_t *confusion; /* [reference, predicted]; or NULL */
    ProblemType problem;
    GArray *predicted, *actual; /* of double, in regression */
    TextCounts texts;
    int64_t rows, exact_sets;
};

Scoreboard *scoreboard_new(char *const *labels, ProblemType problem)
{
    size_t count = labels ? g_strv_length((GStrv)labels) : 0;

    return NEW(Scoreboard, labels, (int32_t)count, g_new0(ClassCounts, count),
               count <= MOST_CONFUSED_LABELS ? g_new0(int64_t, count * count) : NULL, problem,
               g_array_new(false, false, sizeof(double)), g_array_new(false, false, sizeof(double)));
}

void scoreboard_free(Scoreboard *board)
{
    g_free(board->classes);
    g_free(board->confusion);
    g_array_unref(board->predicted);
    g_array_unref(board->actual);
    g_free(board);
}

void scoreboard_add_label(Scoreboard *board, int32_t predicted, int32_t reference)
{
    board->rows++;
    class_counts_add(board->classes, reference, predicted);
    if (board->confusion)
        board->confusion[reference * board->n_labels + predicted]++;
}

void scoreboard_add_values(Scoreboard *board, const float *logits, const float *reference)
{
    board->rows++;
    if (board->problem == PROBLEM_MULTI_LABEL)
        board->exact_sets += class_counts_add_set(board->classes, board->n_labels, reference, logits);
    for (int32_t i = 0; board->problem == PROBLEM_REGRESSION && i < board->n_labels; i++) {
        g_array_append_vals(board->predicted, &(double){logits[i]}, 1);
        g_array_append_vals(board->actual, &(double){reference[i]}, 1);
    }
}

void scoreboard_add_text(Scoreboard *board, Text answer, Text reference)
{
    board->rows++;
    text_counts_add(&board->texts, answer, reference);
}

static json_t *describe_confusion(const Scoreboard *board)
{
    json_t *matrix = board->confusion ? json_array() : json_null();

    for (int32_t i = 0; board->confusion && i < board->n_labels; i++) {
        json_t *row = json_array();

        for (int32_t j = 0; j < board->n_labels; j++)
            json_array_append_new(row, json_integer(board->confusion[i * board->n_labels + j]));
        json_array_append_new(matrix, row);
    }
    return matrix;
}

static json_t *describe_labels(const Scoreboard *board)
{
    bool are_sets = board->problem == PROBLEM_MULTI_LABEL;
    ClassificationScores all =
        are_sets ? label_set_scores(board->classes, board->n_labels, (double)board->exact_sets / (double)board->rows)
                 : classification_scores(board->classes, board->n_labels);
    json_t *labels = json_array();

    for (int32_t i = 0; i < board->n_labels; i++) {
        ClassScores scores = class_scores(board->classes[i]);

        json_array_append_new(labels, json_pack("{ss sf sf sf sI}", "label", board->labels[i], "precision",
                                                scores.precision, "recall", scores.recall, "f1", scores.f1, "support",
                                                (json_int_t)board->classes[i].actual));
    }
    return json_pack("{sf sf so* sf sf sf so so*}", "accuracy", all.accuracy, "f1", all.macro.f1, "f1_micro",
                     are_sets ? json_real(all.micro.f1) : NULL, "f1_weighted", all.weighted.f1, "precision",
                     all.macro.precision, "recall", all.macro.recall, "labels", labels, "confusion_matrix",
                     are_sets ? NULL : describe_confusion(board));
}

/* A correlation that is not defined is null. */
static json_t *describe_regression(const Scoreboard *board)
{
    RegressionScores scores = regression_scores((double *)board->predicted->data, (double *)board->actual->data,
                                                board->rows, board->n_labels);

    return json_pack("{sf so? so?}", "mse", scores.mse, "pearson", json_real(scores.pearson), "spearman",
                     json_real(scores.spearman));
}

static json_t *describe_texts(const TextCounts *texts)
{
    return json_pack("{sf sf sf}", "exact_match", exact_match_score(texts), "bleu", bleu_score(texts), "chrf",
                     chrf_score(texts));
}

void scoreboard_describe(const Scoreboard *board, json_t *report)
{
    json_object_set_new(report, "scored_rows", json_integer(board->rows));
    if (board->rows > 0)
        json_object_update_new(report, !board->labels                         ? describe_texts(&board->texts)
                                       : board->problem == PROBLEM_REGRESSION ? describe_regression(board)
                                                                              : describe_labels(board));
}
