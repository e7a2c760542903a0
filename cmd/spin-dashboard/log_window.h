/* A bounded piece of a rank's log. */
#pragma once

#include "cmd/client/client.h"

/*
 * Returns the lines that begin at the offset `from`, or else those that end at `before`, or else the last: their
 * "text", the offsets "from" and "to", and the "unfinished" line at the log's end if they reach it. Also the log's
 * "size", and how many "ranks" have one. A line longer than a piece comes in several, cut between characters.
 */
json_t *log_window(Client *client, OfAttempt attempt, int64_t rank, int64_t from, int64_t before, GError **error);

/* Returns the size of a rank's log, 0 if it has none, or UNSET on an error. Also counts the attempt's logs. */
int64_t ask_log_size(Client *client, OfAttempt attempt, int64_t rank, int *ranks, GError **error);
