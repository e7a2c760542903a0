/*
 * The kinds of data file. Each is read in two steps: one thread cuts the file into rows, and any thread turns a row
 * into a *record*, a JSON object with a key for each column. What the columns are for is no concern of a format.
 */
#pragma once

#include "trainer/data/formats/reading.h"

typedef enum {
    PLACE_LINE,
    PLACE_LINE_AND_RECORD, /* one line may hold them all */
    PLACE_ROW,             /* there are no lines */
} RowPlace;

typedef struct {
    const char *name;
    bool is_table; /* False for running text, whose only column is "text". */
    RowPlace place;
    bool (*read)(Reading *reading, GError **error);
    /* A fault past the row's first line moves `line` on. */
    json_t *(*parse_row)(const Reading *reading, Text row, int64_t *line, GError **error);
    bool has_fields;  /* The spec's `field` applies to it. */
    bool has_dialect; /* The spec's TableSpec applies to it. */
} DataFormat;

/* Goes by the name's ending, in any letter case. A known format that cannot be read is refused; the rest is text. */
const DataFormat *data_format_of(const char *path, GError **error);
