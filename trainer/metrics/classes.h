/* Accuracy, precision, recall and F1, as scikit-learn defines them with zero_division=0. */
#pragma once

#include "syncset/base/common.h"

/* Counts of rows, for one class. They are doubles, so that ranks can all-reduce an array of these. */
typedef struct {
    double correct, predicted, actual;
} ClassCounts;

static inline void class_counts_add(ClassCounts *classes, int32_t actual, int32_t predicted)
{
    classes[actual].actual++;
    classes[predicted].predicted++;
    classes[actual].correct += actual == predicted;
}

/* For a row with any number of labels. Returns whether the predicted ones are exactly those that it has. */
bool class_counts_add_set(ClassCounts *classes, int32_t count, const float *values, const float *logits);

typedef struct {
    double precision, recall, f1;
} ClassScores;

ClassScores class_scores(ClassCounts counts);

typedef struct {
    double accuracy;
    ClassScores macro;    /* The mean over the classes that occur, as a label or as a prediction. */
    ClassScores weighted; /* The same, by each class's number of rows. */
    ClassScores micro;    /* Of the counts of all classes together. */
} ClassificationScores;

ClassificationScores classification_scores(const ClassCounts *classes, int32_t count);
/* Where rows have sets of labels, the macro mean is over all labels. The accuracy is the caller's to count. */
ClassificationScores label_set_scores(const ClassCounts *classes, int32_t count, double accuracy);
