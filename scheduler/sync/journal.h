/* Reads the controller's copy of a node's journal as it grows. */
#pragma once

#include "syncset/protocol/messages.h"

/*
 * Returns an array of the JournalEntry values in the whole lines from `*offset` on, and moves `*offset` past them. A
 * line that is malformed is skipped, and the first of them sets `error`. A file that is missing has no entries.
 */
GArray *journal_read(const char *path, int64_t *offset, GError **error);
