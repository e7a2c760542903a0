/* What users should hear of their rows. `key` names a set in the spec, and `summary` is what tokenizing says of it. */
#pragma once

#include "trainer/data/corpus.h"

/* These add sentences to `notes`. */
void remark_on_framing(GPtrArray *notes, const CorpusSettings *settings);
void remark_on_rows(GPtrArray *notes, const char *key, const json_t *summary, const CorpusSettings *settings);
void remark_on_labels(GPtrArray *notes, const char *key, const json_t *names);

bool refuse_no_rows(const char *key, const GPtrArray *sources, const json_t *summary, const CorpusSettings *settings,
                    GError **error);
/* `stated_count` is the spec's num_labels, or 0. */
bool check_learnt_labels(const char *key, const json_t *summary, int64_t stated_count, GError **error);
