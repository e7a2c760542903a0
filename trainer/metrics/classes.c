#include "trainer/metrics/classes.h"

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

bool class_counts_add_set(ClassCounts *classes, int32_t count, const float *values, const float *logits)
{
    bool is_exact = true;

    for (int32_t i = 0; i < count; i++) {
        bool is_actual = values[i] >= 0.5F, is_predicted = logits[i] > 0;

        classes[i].actual += is_actual;
        classes[i].predicted += is_predicted;
        classes[i].correct += is_actual && is_predicted;
        is_exact &= is_actual == is_predicted;
    }
    return is_exact;
}

ClassScores class_scores(ClassCounts counts)
{
    return (ClassScores){ratio(counts.correct, counts.predicted), ratio(counts.correct, counts.actual),
                         ratio(2 * counts.correct, counts.predicted + counts.actual)};
}

static ClassScores mean_scores(const ClassCounts *classes, int32_t count, bool is_weighted, bool takes_all)
{
    ClassScores sums = {0};
    double total = 0;

    for (const ClassCounts *c = classes; c < classes + count; c++) {
        double weight = is_weighted ? c->actual : takes_all || c->actual + c->predicted > 0;
        ClassScores scores = class_scores(*c);

        sums.precision += weight * scores.precision;
        sums.recall += weight * scores.recall;
        sums.f1 += weight * scores.f1;
        total += weight;
    }
    return (ClassScores){ratio(sums.precision, total), ratio(sums.recall, total), ratio(sums.f1, total)};
}

static ClassificationScores score_classes(const ClassCounts *classes, int32_t count, bool are_sets)
{
    ClassCounts all = {0};

    for (int32_t i = 0; i < count; i++) {
        all.correct += classes[i].correct;
        all.predicted += classes[i].predicted;
        all.actual += classes[i].actual;
    }
    return (ClassificationScores){ratio(all.correct, all.actual), mean_scores(classes, count, false, are_sets),
                                  mean_scores(classes, count, true, are_sets), class_scores(all)};
}

ClassificationScores classification_scores(const ClassCounts *classes, int32_t count)
{
    return score_classes(classes, count, false);
}

ClassificationScores label_set_scores(const ClassCounts *classes, int32_t count, double accuracy)
{
    ClassificationScores scores = score_classes(classes, count, true);

    scores.accuracy = accuracy;
    return scores;
}
