/* Detects what the spec does not state of a CSV or TSV file: its separator, its quoting and the line of its header. */
#pragma once

#include "trainer/data/formats/cells.h"

typedef struct {
    Dialect dialect;
    int64_t header_line; /* In a file without a header, the rows begin there. */
    bool is_header_guessed;
} TableLayout;

/* `usual_separator` is the one that the file's name suggests. Faults that reading will meet are left to it. */
bool table_layout_find(const Reading *reading, char usual_separator, TableLayout *layout, GError **error);
