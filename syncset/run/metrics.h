/* The rows of `spinctl metrics`, with every key that the records have. They come one at a time, however many there are.
 */
#pragma once

#include "syncset/run/metrics_reader.h"

/* There is a row for each logged step and each evaluation. */
bool metrics_rows_by_step(const char *output_dir, MetricVisit visit, void *data, GError **error);
/* A row has an epoch's "loss" and the evaluation at its last step. With several sets, an epoch has a row for each. */
bool metrics_rows_by_epoch(const char *output_dir, MetricVisit visit, void *data, GError **error);
