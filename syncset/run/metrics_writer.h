/*
 * Writes the engine's metrics.jsonl. It only appends whole lines to whatever has that name at the time, so the user may
 * delete, truncate or edit the file meanwhile.
 */
#pragma once

#include "syncset/run/metrics_reader.h"

typedef struct MetricsWriter MetricsWriter;

/* Touches no file. */
MetricsWriter *metrics_writer_new(const char *folder);
void metrics_writer_free(MetricsWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MetricsWriter, metrics_writer_free)

/*
 * Holds the record for the next flush. A controller that has restarted goes through all of an attempt's records again,
 * so those up to the last that the file has are passed over.
 */
void metrics_writer_add(MetricsWriter *writer, const json_t *record);
/* Returns the lines that it has appended, for g_free. After a failure, they wait for the next flush. */
char *metrics_writer_flush(MetricsWriter *writer, GError **error);

bool metrics_copy(const char *output_dir, const char *copy, GError **error);
/* Drops the steps after `step`, which are about to be run again; all of them if it is UNSET. Other lines stay. */
bool metrics_rewind(const char *output_dir, int64_t step, GError **error);
