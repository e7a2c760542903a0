/* Reads the controller's copy of a node's journal as it grows. */
#pragma once

#include "syncset/protocol/messages.h"

#define JOURNAL_PIECE_BYTES (256 << 10)

/*
 * Returns an array of the JournalEntry values in the whole lines from `*offset` on, and moves `*offset` past them. A
 * line that is malformed is skipped, and the first of them sets `error`. A file that is missing has no entries. It
 * stops after JOURNAL_PIECE_BYTES or so, and then sets `has_more`.
 */
GArray *journal_read(const char *path, int64_t *offset, bool *has_more, GError **error);
