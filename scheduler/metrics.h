/* An output_dir's metrics.jsonl: a JSON object a line, each with a "step". */
#pragma once

#include "syncset/json.h"

char *metrics_path(const char *output_dir);
/* With its line end; for g_free. */
char *metrics_line(const json_t *record);
/* An array in the file's order. Of two records of one step and set, the later stands in the earlier's place. */
json_t *metrics_read(const char *output_dir, GError **error);
/* Drops the steps after `step`, which are about to be run again; all of them if it is UNSET. Sets the new length. */
bool metrics_rewind(const char *output_dir, int64_t step, int64_t *bytes, GError **error);
