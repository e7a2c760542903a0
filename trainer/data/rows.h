/* A tokenized data set, as a mapped file of rows of token ids. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "syncset/base/error.h"

/*
 * This is the newest format. ROWS_TEXT is written in format 1, whose index is half the size. The bytes of a row file
 * must never change for the same rows: checkpoints know their training and validation data by its checksum.
 */
#define ROW_FILE_FORMAT 2

/* These numbers are stored in files. The comments say what is before and after a row's `split`. */
typedef enum {
    ROWS_TEXT,       /* no split: every token but the first is a target */
    ROWS_ANSWERED,   /* a prompt, and its answer, whose tokens are the targets */
    ROWS_TRANSLATED, /* the encoder's, and the decoder's targets */
    ROWS_LABELLED,   /* those of type 0, and those of type 1; the label is the target */
    N_ROW_KINDS,
} RowKind;

typedef struct {
    const int32_t *ids;
    int length;
    int split;
    int32_t label;
} Row;

static inline int row_format(RowKind kind)
{
    return kind == ROWS_TEXT ? 1 : 2;
}

/* How many terms the row adds to the loss: at least one, for a row of a file. */
int row_targets(RowKind kind, Row row);
/* The most tokens that attend to one another. */
int row_extent(RowKind kind, Row row);

typedef struct RowFile RowFile;

/* Checks the layout of every row. Another format is a SPIN_ERROR_INPUT; any other fault, SPIN_ERROR_DAMAGED. */
RowFile *row_file_open(const char *path, GError **error);
void row_file_close(RowFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RowFile, row_file_close)

int64_t row_file_count(const RowFile *file);
RowKind row_file_kind(const RowFile *file);
/* No row has a greater extent. */
int row_file_longest(const RowFile *file);
Row row_file_row(const RowFile *file, int64_t index);

/* Opens a nameless file beside another, since /tmp may be memory. Returns NULL with errno set on failure. */
FILE *open_spool(const char *beside);

/* Writes in one pass, in memory that does not grow with the rows. */
typedef struct RowWriter RowWriter;

RowWriter *row_writer_new(const char *path, RowKind kind, GError **error);
/* The row must have a target. */
bool row_writer_add(RowWriter *writer, Row row, GError **error);
/* Labels can be numbered only once all are known: the file gets `classes[label]` for each. NULL leaves them. */
bool row_writer_finish(RowWriter *writer, const int32_t *classes, GError **error);
/* Removes the file unless it was finished. */
void row_writer_free(RowWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RowWriter, row_writer_free)
