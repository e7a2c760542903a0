/* Cuts the lines of a CSV or TSV file into rows of cells, with libcsv. */
#pragma once

#include <string.h>

#include "trainer/data/formats/reading.h"

#define NO_SEPARATOR '\0'

typedef enum {
    QUOTES_ARE_TEXT,
    QUOTES_ENCLOSE,      /* a cell that begins with a quote ends with one; in other cells they are text */
    QUOTES_ONLY_ENCLOSE, /* as programs write: a quote in any other cell is a fault */
} Quoting;

typedef struct {
    char separator;
    Quoting quoting;
    bool is_padded;        /* Spaces around a cell are not part of it. */
    int64_t skipped_lines; /* Each of the first so many lines is one cell, whatever quotes it has. */
} Dialect;

typedef struct {
    Text cells; /* each ends with a NUL, which text cannot hold */
    int count;
    int filled; /* those that are not blank */
    int64_t line, last_line;
} CellRow;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `cell` is declared here */
#define FOR_CELLS(cell, text) for (const char *cell = (text).begin; cell < (text).end; cell += strlen(cell) + 1)

/* Returning false stops the reading, with an error or without. */
typedef bool (*CellRowVisitor)(const CellRow *row, void *data, GError **error);

/* Returns false if it was stopped, or on an error. A blank line is a row without cells. */
bool cells_read(const char *path, Dialect dialect, CellRowVisitor visit, void *data, GError **error);
