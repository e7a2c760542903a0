/* Tokenizes data files into a row file: streamed, on several threads, and with one result for any number of them. */
#pragma once

#include "trainer/data/sources.h"
#include "trainer/tokenizer/tokenizer.h"

typedef struct {
    const Tokenizer *tokenizer;
    int32_t end_of_text; /* or NO_TOKEN */
    const char *text;    /* a column or a template; NULL for the default */
    int max_length;      /* at least 2, and more than the tokenizer's frame */
    bool packing;
    int threads;
} CorpusSettings;

/*
 * Writes the rows of `sources` (DataSource) to `path`, and sets each one's `content` from the bytes that were read.
 * Returns {rows_read, rows_kept, rows_dropped {reason: count}, rows_truncated, tokens} and, of the row file, whose
 * rows are blocks when packing, {rows, longest_row}.
 */
json_t *corpus_tokenize(GPtrArray *sources, const CorpusSettings *settings, const char *path, GError **error);
