/* One chunk of a data file on its way to tokens: the part of the work that needs no other chunk. */
#pragma once

#include "trainer/data/layout.h"

typedef struct {
    size_t bytes;
    int64_t line;
} RawRow;

typedef struct {
    const CorpusSettings *settings;
    const DataFormat *format;
    const Reading *reading;
    const Layout *layout;        /* NULL for a stretch of a text that is tokenized whole */
    const Labels *labels;        /* or NULL */
    bool begins_file, ends_file; /* Only a stretch begins one. */
    int64_t rows_before;         /* in its file, without the blank ones */
    GString *text;               /* the stretch, or the rows end to end */
    GArray *rows;                /* RawRow */

    GArray *ids;            /* int32_t */
    GArray *pieces;         /* Piece: what `ids` is made of */
    GArray *skipped;        /* Piece: the rows that hold nothing to use, which take no part in a split */
    GPtrArray *label_names; /* a GStrv for each piece, with `labels` */
    json_t *first_record;   /* of its file, if that is in this chunk */
    bool has_conversations;
    int changes; /* CHANGED_END_TOKEN and so on */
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

/* Returns a row's place, such as "chats.jsonl:12", for g_free. */
char *describe_origin(const char *path, const DataFormat *format, RowOrigin origin);
