/* The last step of tokenizing: packs rows if need be, writes them to a row file, and keeps the account of every row. */
#pragma once

#include "syncset/run/plan.h"
#include "trainer/data/labels.h"
#include "trainer/data/rows.h"

typedef enum {
    DROP_BLANK,
    DROP_NULL,
    DROP_NO_TARGET,
    DROP_NO_LABEL,
    DROP_HEADER,
    DROP_VALIDATION,
    DROP_MAX_ROWS,
    N_DROP_REASONS,
    FIRST_ASKED_DROP = DROP_VALIDATION, /* from here on, the spec asks for them */
} DropReason;

extern const char *const drop_reason_names[N_DROP_REASONS];

/* In the end, read = kept + dropped. */
typedef struct {
    int64_t read, kept, truncated;
    int64_t dropped[N_DROP_REASONS];
} RowCounts;

typedef enum {
    PIECE_ROW,
    PIECE_TRUNCATED_ROW,
    PIECE_NO_TARGET, /* a row that is too short to use; it has no tokens */
    PIECE_STRETCH,   /* of running text, whose lines are counted as its rows */
    PIECE_BLOCK,     /* of running text, counted as a row */
} PieceKind;

/* A run of tokens. */
typedef struct {
    PieceKind kind;
    int length;
    int split; /* these two are a Row's */
    int32_t label;
} Piece;

/* What a finished row file holds, and what became of the rows that were read for it. */
typedef struct {
    DataSummary data;
    int64_t rows, longest_row; /* With packing, the file's rows are blocks. */
    int64_t ended_targets;     /* How many targets end with the end token; UNSET unless the rows have targets. */
    char *assumed_header;      /* The first row, if only its place made it the header; or NULL. */
} RowSummary;

DECLARE_CODEC(RowSummary, row_summary)
int64_t row_summary_dropped(const RowSummary *summary, DropReason reason);

typedef struct RowOutput RowOutput;

/* Packs into blocks of `block_length`, unless that is 0. */
RowOutput *row_output_new(const char *path, RowKind kind, int block_length, int32_t end_of_text, GError **error);
void row_output_free(RowOutput *output);

/* Adding a piece counts what becomes of it. Whoever reads rows, or drops them earlier, counts that here. */
RowCounts *row_output_counts(RowOutput *output);
bool row_output_add(RowOutput *output, Piece piece, const int32_t *ids, GError **error);
/* `labels` is NULL or finished. */
RowSummary *row_output_finish(RowOutput *output, const Labels *labels, GError **error);
