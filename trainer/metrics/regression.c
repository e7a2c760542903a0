#include "trainer/metrics/regression.h"

#include <math.h>

/* Measuring from the first value keeps a constant column's variance at exactly 0. */
static double correlation(const double *x, const double *y, int64_t count)
{
    double x_mean = 0, y_mean = 0, xx = 0, yy = 0, xy = 0;

    for (int64_t i = 0; i < count; i++) {
        x_mean += (x[i] - *x) / (double)count;
        y_mean += (y[i] - *y) / (double)count;
    }
    for (int64_t i = 0; i < count; i++) {
        double dx = x[i] - *x - x_mean, dy = y[i] - *y - y_mean;

        xx += dx * dx;
        yy += dy * dy;
        xy += dx * dy;
    }
    return xx > 0 && yy > 0 ? xy / (sqrt(xx) * sqrt(yy)) : NAN;
}

static int compare_pointed_at(const void *a, const void *b)
{
    double x = **(double *const *)a, y = **(double *const *)b;

    return (x > y) - (x < y);
}

/* Equal values share the mean of their ranks. */
static void replace_by_ranks(double *values, int64_t count)
{
    g_autofree double **order = g_new(double *, MAX(count, 1));

    for (int64_t i = 0; i < count; i++)
        order[i] = values + i;
    qsort(order, count, sizeof *order, compare_pointed_at);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        for (end = first + 1; end < count && *order[end] == *order[first];)
            end++;
        for (int64_t i = first; i < end; i++)
            *order[i] = (double)(first + end) / 2;
    }
}

RegressionScores regression_scores(const double *predicted, const double *actual, int64_t rows, int32_t columns)
{
    g_autofree double *x = g_new(double, rows), *y = g_new(double, rows);
    RegressionScores sums = {0};

    for (int32_t column = 0; column < columns; column++) {
        for (int64_t row = 0; row < rows; row++) {
            x[row] = predicted[row * columns + column];
            y[row] = actual[row * columns + column];
            sums.mse += (x[row] - y[row]) * (x[row] - y[row]) / (double)rows;
        }
        sums.pearson += correlation(x, y, rows);
        replace_by_ranks(x, rows);
        replace_by_ranks(y, rows);
        sums.spearman += correlation(x, y, rows);
    }
    return (RegressionScores){sums.mse / columns, sums.pearson / columns, sums.spearman / columns};
}
