/* A figure against steps: a GArray of Points, in the order of their steps. */
#pragma once

#include <glib.h>

typedef struct {
    gint64 step;
    double value; /* It is NaN if it was not finite. */
} Point;

static inline GArray *points_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(Point));
}

/* Returns NULL if `points` is empty or NULL. */
static inline const Point *last_point(const GArray *points)
{
    return points && points->len ? &g_array_index(points, Point, points->len - 1) : NULL;
}

/* A step that comes again begins a replay, so it replaces all points from there on. */
static inline void points_add(GArray *points, Point point)
{
    while (points->len && last_point(points)->step >= point.step)
        g_array_set_size(points, points->len - 1);
    g_array_append_val(points, point);
}
