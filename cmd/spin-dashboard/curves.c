#include "cmd/spin-dashboard/curves.h"

#include <math.h>

#include "cmd/cli/view/points.h"
#include "cmd/client/metrics_feed.h"

enum {
    /* Every open page waits meanwhile, since the server has one thread. */
    PATIENCE_US = G_USEC_PER_SEC / 4,
    MOST_SERIES = 24,
};

static const Metric figures[] = {METRIC_LOSS,
                                 METRIC_TOKENS_PER_SECOND,
                                 METRIC_LEARNING_RATE,
                                 METRIC_GRAD_NORM,
                                 METRIC_EVAL_LOSS,
                                 METRIC_EVAL_ACCURACY,
                                 METRIC_EVAL_F1,
                                 METRIC_EVAL_F1_MICRO,
                                 METRIC_EVAL_PEARSON,
                                 METRIC_EVAL_SPEARMAN,
                                 METRIC_REWARDS_ACCURACIES,
                                 METRIC_EVAL_REWARDS_ACCURACIES,
                                 METRIC_REWARDS_MARGINS,
                                 METRIC_EVAL_REWARDS_MARGINS};

typedef struct {
    Metric figure;
    char *set; /* NULL unless it is of an evaluation. */
    GArray *points;
} Series;

struct Curves {
    char *output_dir;
    MetricsFeed *feed;
    GPtrArray *series;
    bool truncated;
    int64_t edition;
};

static void series_free(void *pointer)
{
    g_autofree Series *series = pointer;

    g_free(series->set);
    g_array_unref(series->points);
}

Curves *curves_new(const char *output_dir)
{
    Curves *curves = g_new(Curves, 1);

    *curves = (Curves){g_strdup(output_dir), metrics_feed_new(output_dir), g_ptr_array_new_with_free_func(series_free)};
    return curves;
}

void curves_free(Curves *curves)
{
    g_free(curves->output_dir);
    g_ptr_array_unref(curves->series);
    metrics_feed_free(curves->feed);
    g_free(curves);
}

const char *curves_output_dir(const Curves *curves)
{
    return curves->output_dir;
}

int64_t curves_edition(const Curves *curves)
{
    return curves->edition;
}

static Series *find_series(Curves *curves, Metric figure, const char *set)
{
    FOR_EACH (Series, series, curves->series)
        if (series->figure == figure && g_strcmp0(series->set, set) == 0)
            return series;
    if (set && curves->series->len >= MOST_SERIES) {
        curves->truncated = true;
        return NULL;
    }

    Series *series = g_new(Series, 1);
    *series = (Series){figure, g_strdup(set), points_new()};
    g_ptr_array_add(curves->series, series);
    return series;
}

static void add_record(Curves *curves, const MetricRecord *record)
{
    for (const Metric *figure = figures; figure < figures + G_N_ELEMENTS(figures); figure++) {
        Series *series = record->has[*figure] ? find_series(curves, *figure, record->eval_set) : NULL;

        if (series)
            points_add(series->points, (Point){record->step, record->values[*figure]});
    }
}

bool curves_read_on(Curves *curves, bool *has_more, GError **error)
{
    MetricsPiece piece;

    if (!metrics_feed_fill(curves->feed, PATIENCE_US, &piece, error))
        return false;

    bool has_changed = piece.starts_over;
    if (piece.starts_over) {
        g_ptr_array_set_size(curves->series, 0);
        curves->truncated = false;
    }
    for (const MetricRecord *record; (record = metrics_feed_next(curves->feed)); has_changed = true)
        add_record(curves, record);
    /* It goes by the clock, so that a page cannot know an edition of curves that were dropped and read anew. */
    if (has_changed)
        curves->edition = MAX(curves->edition + 1, g_get_monotonic_time());
    *has_more = piece.has_more;
    return true;
}

/* Returns NULL if none of them is finite. */
static json_t *merge_points(const Point *first, const Point *end)
{
    double mean = 0, least = INFINITY, greatest = -INFINITY;
    json_int_t middle = first[(end - first) / 2].step;
    int64_t count = 0;

    for (const Point *point = first; point < end; point++) {
        if (isnan(point->value))
            continue;
        count++;
        mean += point->value / (double)count - mean / (double)count;
        least = MIN(least, point->value);
        greatest = MAX(greatest, point->value);
    }
    if (count == 0)
        return NULL;
    return end - first == 1 ? json_pack("[I, f]", middle, mean)
                            : json_pack("[I, f, f, f]", middle, mean, least, greatest);
}

/* It merges runs of a power of two of points, so that those already drawn stay as they are while the curve grows. */
static json_t *thin(const GArray *points, int64_t from, int64_t to, int64_t most_points)
{
    const Point *first = (const Point *)points->data, *end = first + points->len;
    json_t *thinned = json_array();
    int64_t run = 1;

    while (first < end && first->step < from)
        first++;
    while (first < end && end[-1].step > to)
        end--;
    while (run * most_points < end - first)
        run *= 2;
    for (const Point *next; first < end; first = next) {
        next = first + MIN(run, end - first);
        json_array_append_new(thinned, merge_points(first, next));
    }
    return thinned;
}

static json_t *first_not_finite(const GArray *points)
{
    for (guint i = 0; i < points->len; i++)
        if (isnan(g_array_index(points, Point, i).value))
            return json_integer(g_array_index(points, Point, i).step);
    return json_null();
}

json_t *curves_summary(const Curves *curves, int64_t from, int64_t to, int64_t most_points)
{
    json_t *all = json_array();

    FOR_EACH (Series, series, curves->series) {
        Point last = *last_point(series->points);

        json_array_append_new(all, json_pack("{s:s, s:s?, s:o?, s:I, s:o, s:o}", "figure", metric_keys[series->figure],
                                             "set", series->set, "last", json_real(last.value), "last_step",
                                             (json_int_t)last.step, "not_finite", first_not_finite(series->points),
                                             "points", thin(series->points, from, to, most_points)));
    }
    return json_pack("{s:o, s:b}", "series", all, "truncated", curves->truncated);
}
