/* The kinds of data file. Each turns a row into a *record*: a JSON object with a key for each column. */
#pragma once

#include "trainer/tokenizer/component.h"

typedef struct {
    const char *name;
    bool is_table; /* false for running text, whose only column is "text" */
    json_t *(*parse_row)(Text row, GError **error);
} DataFormat;

/* By the name's ending, in any letter case. A known format that cannot be read yet is refused; the rest is text. */
const DataFormat *data_format_of(const char *path, GError **error);
