/* One chunk of a data file on its way to tokens: the part of the work that needs no other chunk. */
#pragma once

#include "trainer/data/example.h"
#include "trainer/data/row_template.h"

/* What the texts of a row are for. */
typedef enum {
    USE_TEXT,
    USE_SECOND, /* the target, or the second of a pair */
    USE_LABEL,
    N_USES,
} TextUse;

typedef struct {
    size_t bytes;
    int64_t line;
} RawRow;

typedef struct {
    const CorpusSettings *settings;
    const DataFormat *format;
    const Reading *reading;
    const RowTemplate *templates[N_USES]; /* none for a stretch of a text that is tokenized whole */
    const Labels *labels;                 /* or NULL */
    bool begins_file, ends_file;          /* of a stretch */
    int64_t rows_before;                  /* in its file, without the blank ones */
    GString *text;                        /* the stretch, or the rows end to end */
    GArray *rows;                         /* RawRow */

    GArray *ids;            /* int32_t */
    GArray *pieces;         /* Piece: what `ids` is made of */
    GPtrArray *label_names; /* of each piece, with `labels` */
    int64_t dropped[N_DROP_REASONS];
    GError *error;
} Chunk;

/* Returns a copy of `model`, with room for text and rows. */
Chunk *chunk_new(const Chunk *model);
void chunk_free(Chunk *chunk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Chunk, chunk_free)

/* Returns the size of its input: the text and the rows. */
size_t chunk_bytes(const Chunk *chunk);
/* Tokenizes the input of a Chunk, and fills in its results. */
void chunk_encode(void *chunk, Encoder *encoder);
