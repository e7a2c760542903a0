/* What the labels in the first rows of some files look like, which says what kind of problem they pose. */
#pragma once

#include "trainer/data/layout.h"

/* It starts as {0}. */
typedef struct {
    int64_t rows, lists; /* with a label, and with that in brackets */
    int64_t numbers, fractions, names;
    int64_t marked; /* rows with only -1, which the other members leave out */
    int64_t length; /* of the first row's label */
    bool is_ragged, has_negatives;
    bool exceeds_unit; /* -1 does not count, since it may stand for a value that is not known. */
    char *example;     /* a label, and its place */
    GStrv columns;     /* those that `data.label` is made of */
} LabelSurvey;

void label_survey_clear(LabelSurvey *survey);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LabelSurvey, label_survey_clear)

/* It passes over faults, which whoever reads the rows will report. */
void label_survey_add(LabelSurvey *survey, const CorpusSettings *settings, const DataSource *source);
/* Fails if the labels could be meant in two ways. */
bool label_survey_problem(const LabelSurvey *survey, ProblemType *problem, GError **error);
/* Whether a row has a value for each label, and not the names or ids of some. `known.count` may be 0. */
bool label_survey_finds_values(const LabelSurvey *survey, KnownLabels known);
