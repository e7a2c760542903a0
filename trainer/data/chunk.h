/* One chunk of a data file on its way to tokens: the part of the work that needs no other chunk. */
#pragma once

#include "trainer/data/corpus.h"
#include "trainer/data/row_template.h"
#include "trainer/data/text_reader.h"

typedef enum {
    DROP_BLANK,
    DROP_NULL,
    DROP_NO_TARGET,
    N_DROP_REASONS,
} DropReason;

typedef struct {
    int64_t read, truncated;
    int64_t dropped[N_DROP_REASONS];
} RowCounts;

typedef struct {
    const CorpusSettings *settings;
    const DataSource *source;
    const RowTemplate *template; /* NULL for a stretch of a text that is tokenized whole */
    bool begins_file, ends_file;
    TextChunk text;

    GArray *ids;     /* int32_t */
    GArray *lengths; /* int: of each row in `ids`; none for a stretch */
    RowCounts counts;
    GError *error;
} Chunk;

/* Fills in the second half of a Chunk from the first. */
void chunk_encode(void *chunk, Encoder *encoder);
void chunk_free(Chunk *chunk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Chunk, chunk_free)
