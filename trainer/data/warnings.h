/* Warnings and errors about tokenized data. `key` names a set in the spec. */
#pragma once

#include "trainer/data/corpus.h"

/* These add sentences to `notes`. */
void warn_about_framing(GPtrArray *notes, const CorpusSettings *settings);
void warn_about_rows(GPtrArray *notes, const char *key, const RowSummary *summary, const CorpusSettings *settings);
void warn_about_labels(GPtrArray *notes, const char *key, const char *const *names);

bool refuse_no_rows(const char *key, const GPtrArray *sources, const RowSummary *summary,
                    const CorpusSettings *settings, GError **error);
/* `stated_count` is the spec's num_labels, or 0. */
bool check_learnt_labels(const char *key, const RowSummary *summary, int64_t stated_count, GError **error);
