/* Tokenizes data files into row files: streamed, on several threads, and with one result for any number of them. */
#pragma once

#include "trainer/data/formats/sources.h"
#include "trainer/data/split.h"
#include "trainer/tokenizer/tokenizer.h"

typedef struct {
    const Tokenizer *tokenizer;
    int32_t end_of_text; /* It may be NO_TOKEN. */
    const char *text;    /* A column or a template; NULL for the default. */
    int max_length;      /* At least 2, and more than the tokenizer's frame. */
    bool packing;
    int threads;
    const char *field;      /* The key that JSON files have their records under, or NULL. */
    const TableSpec *table; /* NULL if the spec states nothing about CSV and TSV files. */
    SplitRules split;

    RowKind kind;                           /* Only ROWS_TEXT can be packed. */
    const char *target, *text_pair, *label; /* These are like `text`, but NULL where the rows have none. */
    int max_target_length;                  /* More than the tokenizer's frame. */
    KnownLabels labels;
} CorpusSettings;

/* Writes the rows of `sources` (DataSource) to `paths`, one for each Part that the settings have. Returns the
 * RowSummary of each. */
GPtrArray *corpus_tokenize(const GPtrArray *sources, const CorpusSettings *settings, const char *const *paths,
                           GError **error);
