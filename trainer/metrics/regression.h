/* The error of predicted scores, and their correlations with the references, as SciPy defines them. */
#pragma once

#include "syncset/base/common.h"

/* Each is the mean over the columns. A correlation is NAN where one side is constant. */
typedef struct {
    double mse, pearson, spearman;
} RegressionScores;

/* Both arrays are dense, [rows, columns]. */
RegressionScores regression_scores(const double *predicted, const double *actual, int64_t rows, int32_t columns);
