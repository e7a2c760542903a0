/*
 * Remembers which row file in a blob folder came of which content, tokenizer and settings. The index, in `prepared/`,
 * is only a hint: an entry that is unreadable, or whose blob is gone, is a miss.
 */
#pragma once

#include "syncset/base/blob.h"
#include "trainer/data/corpus.h"

/*
 * Stores the rows of `sources` in the blob folder, or renews their time if they are there. `tokenizer` is the checksum
 * of its definition. Returns {"file": the blob, "summary": what corpus_tokenize() says of it}, with the same for the
 * held-out part, if there is one, under "held_out".
 */
json_t *corpus_store(const GPtrArray *sources, const CorpusSettings *settings, const Checksum *tokenizer,
                     const char *blob_folder, GError **error);
