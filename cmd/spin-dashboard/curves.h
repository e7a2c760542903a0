/* The figures of a metrics.jsonl, read as it grows and thinned for drawing. */
#pragma once

#include "syncset/base/json.h"

typedef struct Curves Curves;

Curves *curves_new(const char *output_dir);
void curves_free(Curves *curves);
const char *curves_output_dir(const Curves *curves);

/*
 * Reads a bounded part of what is new, and starts over if the file was rewound. A missing file has no figures. It
 * fails, instead of waiting, if the folder hangs.
 */
bool curves_read_on(Curves *curves, bool *has_more, GError **error);
/* Changes whenever the figures do. */
int64_t curves_edition(const Curves *curves);

/*
 * "series" has, for each "figure" and validation "set": its "last" value and "last_step", the first step at which it
 * was "not_finite", and at most `most_points` "points" of the steps `from` to `to`. A point is [step, value] or, if it
 * stands for several steps, [their middle, mean, least, greatest]. "truncated" says that there were too many sets to
 * keep them all.
 */
json_t *curves_summary(const Curves *curves, int64_t from, int64_t to, int64_t most_points);
