/* What a classifier's evaluation gathers of its logits, and the metrics that come of that. */
#pragma once

#include "trainer/loop/rank.h"

/* Returns NULL unless the rank's rows have labels. `config` is the model's. */
LabelScores *label_scores_new(const Trainer *rank, const json_t *config);
void label_scores_free(LabelScores *scores);

/* Takes the logits, on the device, of some rows of a set. */
void label_scores_add(LabelScores *scores, Device *device, const RowFile *file, Selection rows, Matrix logits);
/* Returns what the ranks must all-reduce once they have been through the set's first `rows` rows. */
double *label_scores_sums(const LabelScores *scores, int64_t rows, int *count);
/* After that, completes the metrics of those rows, and begins anew. */
void label_scores_finish(LabelScores *scores, const RowFile *file, EvaluationMetrics *metrics);
