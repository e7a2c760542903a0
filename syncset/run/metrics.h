/* An output_dir's metrics.jsonl: a JSON object a line, of a logged step, an evaluation or an epoch, each with a "step".
 */
#pragma once

#include "syncset/base/json.h"

#define METRICS_FILE "metrics.jsonl"

char *metrics_path(const char *output_dir);
/* With its line end; for g_free. */
char *metrics_line(const json_t *record);
/* An array in the file's order. Of two records of one step, kind and set, the later stands in the earlier's place. */
json_t *metrics_read(const char *output_dir, GError **error);
/* Drops the steps after `step`, which are about to be run again; all of them if it is UNSET. Sets the new length. */
bool metrics_rewind(const char *output_dir, int64_t step, int64_t *bytes, GError **error);

/* These take what metrics_read gives. */
/* Those of steps and evaluations. */
json_t *metrics_by_step(const json_t *records);
/* A record for each epoch, with its "loss", and the evaluation at its last step; one for each set, if there are
 * several. */
json_t *metrics_by_epoch(const json_t *records);
/*
 * The first of the best evaluated among `steps` (int64_t, ascending), or UNSET. `rule` has "metric_for_best_model",
 * "greater_is_better" and the "eval_checksum" of the rows that count, as a checkpoint's "job" does.
 */
int64_t metrics_best_step(const json_t *records, GArray *steps, const json_t *rule);
