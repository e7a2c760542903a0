/* CSV and TSV files: a header, then rows with a cell for each of its names. */
#pragma once

#include "trainer/data/formats/reading.h"

bool table_read_csv(Reading *reading, GError **error);
bool table_read_tsv(Reading *reading, GError **error);
json_t *table_parse_row(const Reading *reading, Text row, int64_t *line, GError **error);
