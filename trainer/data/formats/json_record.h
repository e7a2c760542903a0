/* Records from JSON as Python writes it: NaN and the infinities count as null, and a number may have any size. */
#pragma once

#include "trainer/data/formats/reading.h"

/* A line of JSONL, which must be an object. */
json_t *json_record_of_line(const Reading *reading, Text row, int64_t *line, GError **error);
/* An item of a list: an object, or a string, which is the column "text". */
json_t *json_record_of_item(const Reading *reading, Text row, int64_t *line, GError **error);
