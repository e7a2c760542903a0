#include "cmd/spin-dashboard/curves.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <unistd.h>

#include "scheduler/core/cluster.h"
#include "syncset/base/files.h"
#include "syncset/base/python_json.h"

enum {
    BYTES_PER_READ = 2 << 20,
    /* Of what was read last. They hold a record's time, so a file that was rewound and has grown again differs. */
    WITNESS_BYTES = 1024,
    MOST_SERIES = 24,
};

static const char *const figures[] = {"loss",      "tokens_per_second", "learning_rate",
                                      "grad_norm", "eval_loss",         "eval_accuracy"};

typedef struct {
    int64_t step;
    double value; /* or NaN */
} Point;

typedef struct {
    const char *figure;
    char *set;      /* or NULL */
    GArray *points; /* by step */
} Series;

struct Curves {
    char *path;
    GPtrArray *series;
    bool truncated;
    int64_t read_bytes, edition;
    GString *witness;
};

static void series_free(void *pointer)
{
    g_autofree Series *series = pointer;

    g_free(series->set);
    g_array_unref(series->points);
}

Curves *curves_new(const char *path)
{
    Curves *curves = g_new(Curves, 1);

    *curves = (Curves){g_strdup(path), g_ptr_array_new_with_free_func(series_free), .witness = g_string_new(NULL)};
    return curves;
}

void curves_free(Curves *curves)
{
    g_free(curves->path);
    g_ptr_array_unref(curves->series);
    g_string_free(curves->witness, true);
    g_free(curves);
}

const char *curves_path(const Curves *curves)
{
    return curves->path;
}

int64_t curves_edition(const Curves *curves)
{
    return curves->edition;
}

static Series *find_series(Curves *curves, const char *figure, const char *set)
{
    FOR_EACH (Series, series, curves->series)
        if (series->figure == figure && g_strcmp0(series->set, set) == 0)
            return series;
    if (set && curves->series->len >= MOST_SERIES) {
        curves->truncated = true;
        return NULL;
    }

    Series *series = g_new(Series, 1);
    *series = (Series){figure, g_strdup(set), g_array_new(false, false, sizeof(Point))};
    g_ptr_array_add(curves->series, series);
    return series;
}

/* A step that comes again begins a replay, which takes the place of all from there on. */
static void add_point(GArray *points, Point point)
{
    guint kept = points->len;

    while (kept > 0 && g_array_index(points, Point, kept - 1).step >= point.step)
        kept--;
    g_array_set_size(points, kept);
    g_array_append_val(points, point);
}

static void add_record(Curves *curves, const char *line, size_t bytes)
{
    g_autoptr(json_t) record = python_json_load(line, bytes, 0, ODD_NUMBERS_OF_DATA, &(json_error_t){0});
    const json_t *step = json_object_get(record, "step");

    if (!json_is_integer(step) || json_integer_value(step) < 0)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(figures); i++) {
        const json_t *value = json_object_get(record, figures[i]);
        Series *series = value ? find_series(curves, figures[i], json_get_string(record, "eval_set")) : NULL;

        if (series)
            add_point(series->points,
                      (Point){json_integer_value(step), json_is_number(value) ? json_number_value(value) : NAN});
    }
}

/* By the clock, so that a page cannot know an edition of curves that were dropped and read anew. */
static void note_change(Curves *curves)
{
    curves->edition = MAX(curves->edition + 1, g_get_monotonic_time());
}

static bool was_rewound(const Curves *curves, int fd)
{
    char found[WITNESS_BYTES];
    ssize_t bytes = (ssize_t)curves->witness->len;

    return bytes && (pread(fd, found, bytes, curves->read_bytes - bytes) != bytes ||
                     memcmp(found, curves->witness->str, bytes) != 0);
}

static void start_over(Curves *curves)
{
    g_ptr_array_set_size(curves->series, 0);
    g_string_truncate(curves->witness, 0);
    curves->read_bytes = 0;
    curves->truncated = false;
    note_change(curves);
}

bool curves_read_on(Curves *curves, bool *has_more, GError **error)
{
    /* A command may have left anything under that name, even a pipe. */
    g_auto(Fd) fd = open(curves->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0 && errno != ENOENT)
        return fail_errno(error, "cannot read %s", curves->path);
    if (was_rewound(curves, fd))
        start_over(curves);

    g_autofree char *text = g_malloc(BYTES_PER_READ);
    ssize_t bytes = fd < 0 ? 0 : pread(fd, text, BYTES_PER_READ, curves->read_bytes), used = 0;
    if (bytes < 0)
        return fail_errno(error, "cannot read %s", curves->path);
    *has_more = bytes == BYTES_PER_READ;
    for (const char *end; (end = memchr(text + used, '\n', bytes - used)); used = end + 1 - text)
        add_record(curves, text + used, end - text - used);
    /* So long a line is no record. */
    if (*has_more && !used)
        used = bytes;
    if (used) {
        g_string_append_len(curves->witness, text + MAX(used - WITNESS_BYTES, 0), MIN(used, WITNESS_BYTES));
        g_string_erase(curves->witness, 0, MAX((ssize_t)curves->witness->len - WITNESS_BYTES, 0));
        curves->read_bytes += used;
        note_change(curves);
    }
    return true;
}

/* NULL if none of them is finite. */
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

/* Runs of a power of two of points, so that those already drawn stay as they are while the curve grows. */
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
        Point last = g_array_index(series->points, Point, series->points->len - 1);

        json_array_append_new(all, json_pack("{s:s, s:s?, s:o?, s:I, s:o, s:o}", "figure", series->figure, "set",
                                             series->set, "last", json_real(last.value), "last_step",
                                             (json_int_t)last.step, "not_finite", first_not_finite(series->points),
                                             "points", thin(series->points, from, to, most_points)));
    }
    return json_pack("{s:o, s:b}", "series", all, "truncated", curves->truncated);
}
