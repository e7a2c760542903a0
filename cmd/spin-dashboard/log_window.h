/* A bounded piece of a rank's log. */
#pragma once

#include "syncset/base/json.h"

/* `folder` is home_attempt's; for g_free. */
char *log_path(const char *folder, int64_t rank);

/*
 * The lines that begin at the offset `from`, or else those that end at `before`, or else the last: their "text", the
 * offsets "from" and "to", and the "unfinished" line at the log's end if they reach it. Also the log's "size", and how
 * many "ranks" have one. A line longer than a piece comes in several, cut between characters.
 */
json_t *log_window(const char *folder, int64_t rank, int64_t from, int64_t before, GError **error);
