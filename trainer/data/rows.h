/* A tokenized data set, as a mapped file of rows of token ids. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "syncset/base/error.h"

/*
 * This is the newest format. Each kind of rows is written in the first format that had it. The bytes of a row file
 * must never change for the same rows: checkpoints know their training and validation data by its checksum.
 */
#define ROW_FILE_FORMAT 4

/* These numbers are stored in files. The comments say what is before and after a row's `split`. */
typedef enum {
    ROWS_TEXT,       /* no split: every token but the first is a target */
    ROWS_ANSWERED,   /* a prompt, and its answer, whose tokens are the targets */
    ROWS_TRANSLATED, /* the encoder's, and the decoder's targets */
    ROWS_LABELLED,   /* those of type 0, and those of type 1; the label is the target */
    ROWS_MASKED,     /* no split: one or more examples, whose `marks` say which tokens are targets */
    ROWS_PAIRED,     /* two examples, each one prompt and an answer: the chosen one, and then the rejected one */
    ROWS_VALUED,     /* as in ROWS_LABELLED, but each label has a value: a score, or whether it applies */
    N_ROW_KINDS,
} RowKind;

/* These numbers are stored too. An example attends only to itself, and its positions start at 0. */
typedef enum {
    MARK_UNSCORED,
    MARK_SCORED,
    MARK_FIRST, /* The first token of an example, and so of a row. Nothing predicts it. */
} TokenMark;

/* This is stored too. A row leaves out the labels whose value is 0. */
typedef struct {
    int32_t label;
    float value;
} LabelValue;

typedef struct {
    const int32_t *ids;
    int length;
    int split;
    int32_t label;
    const uint8_t *marks;     /* A TokenMark for each token in ROWS_MASKED, and NULL in the other kinds. */
    int second;               /* Where the second example of ROWS_PAIRED starts, and 0 in the other kinds. */
    const LabelValue *values; /* In a file of ROWS_VALUED, where `label` says how many there are. */
} Row;

static inline bool row_kind_has_labels(RowKind kind)
{
    return kind == ROWS_LABELLED || kind == ROWS_VALUED;
}

static inline int row_format(RowKind kind)
{
    return kind == ROWS_TEXT ? 1 : kind < ROWS_MASKED ? 2 : kind == ROWS_MASKED ? 3 : 4;
}

/* How many terms the row adds to the loss: at least one, for a row of a file. */
int row_targets(RowKind kind, Row row);
/* How many tokens of a row or an example are scored. It differs from that only in a pair, which is one term. */
int row_scored_tokens(RowKind kind, Row row);
/* Whether a token of an example is one of them. */
bool row_is_scored(RowKind kind, Row row, int index);
/* The most tokens that the row puts through the encoder or the decoder. A pair's prompt goes through once. */
int row_extent(RowKind kind, Row row);
/* Takes the first example off the front of a row. A row that has no marks and is no pair is one example. */
Row row_take_example(Row *rest);

/* Writes the value of each of `count` labels. */
void row_spread_values(Row row, float *values, int32_t count);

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
/*
 * Before ROWS_VALUED are finished, this gives them their values, which it borrows: `table[label].label` counts those
 * that follow there.
 */
void row_writer_take_values(RowWriter *writer, const LabelValue *table);
/* Labels can be numbered only once all are known: the file gets `classes[label]` for each. NULL leaves them. */
bool row_writer_finish(RowWriter *writer, const int32_t *classes, GError **error);
/* Removes the file unless it was finished. */
void row_writer_free(RowWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RowWriter, row_writer_free)
