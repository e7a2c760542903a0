/* What is asked of a run's metrics as a whole. Each function reads the file once, so none may run on an event loop. */
#pragma once

#include "syncset/checkpoint/checkpoint.h"
#include "syncset/run/metrics_reader.h"

/* Returns the record as the file holds it, with its line end. */
char *metrics_line(const json_t *record);
/* Drops the steps after `step`, which are about to be run again; all of them if it is UNSET. Sets the new length. */
bool metrics_rewind(const char *output_dir, int64_t step, int64_t *bytes, GError **error);

/* These two return the rows of `spinctl metrics -o json`, with every key that the records have. */

/* There is a row for each logged step and each evaluation. */
json_t *metrics_rows_by_step(const char *output_dir, GError **error);
/* A row has an epoch's "loss" and the evaluation at its last step. With several sets, an epoch has a row for each. */
json_t *metrics_rows_by_epoch(const char *output_dir, GError **error);

/* Sets `best` to the first of the best evaluated among `steps` (int64_t, ascending), or to UNSET. */
bool metrics_find_best(const char *output_dir, GArray *steps, const BestRule *rule, int64_t *best, GError **error);
