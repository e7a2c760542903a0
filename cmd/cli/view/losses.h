/* A job's losses, gathered from its metrics, and their plots. */
#pragma once

#include "cmd/cli/view/plot.h"
#include "syncset/run/metric_record.h"

typedef struct {
    char *job;
    GArray *training;       /* of Point */
    GPtrArray *set_names;   /* of validation sets, as they first appear */
    GPtrArray *validations; /* the Points of each */
} Losses;

Losses *losses_new(const char *job);
void losses_free(Losses *losses);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Losses, losses_free)

/* Takes a record of metrics.jsonl. A step that comes again replaces what was known from there on. */
void losses_add(Losses *losses, const MetricRecord *record);
/* Of the first set, which is the one that jobs are compared by; or NULL. */
const GArray *losses_validation(const Losses *losses);
/* NULL if there are none, or `points` is. */
const Point *last_point(const GArray *points);

/* Training and validation in one plot, under a legend; in `rows` lines, or the fewest that it needs. */
void draw_losses(const Losses *losses, int rows, Page *page);
/* A plot of the jobs' training losses, one of their validation losses, and a table, best first. Sorts `jobs`. */
void draw_comparison(GPtrArray *jobs, int rows, Page *page);
/* "NaN", or four decimals; on a terminal, an exponent where that suits it better. For g_free. */
char *format_loss(double loss, const Screen *screen);
