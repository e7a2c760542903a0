/* The state of one pass over a data file, and the helpers that the readers of all formats share. */
#pragma once

#include "syncset/spec/data_spec.h"
#include "trainer/data/formats/text_reader.h"

typedef struct Reading Reading;
struct Reading {
    const char *path;
    const char *const *wanted; /* The columns that will be used if they are there. They tell a header from a title. */
    const char *field;         /* The key that a JSON file has its records under, or NULL. */
    const TableSpec *table;    /* What the spec states about CSV and TSV files, or NULL. */
    /* It copies what it keeps. A row of white space, or of nothing, is a blank one. */
    bool (*take_row)(Reading *reading, Text row, int64_t line, GError **error);

    GStrv header;           /* A table's reader sets this before the first row. */
    bool is_header_guessed; /* The spec does not say which row the header is. */
    int64_t header_rows;    /* Counts titles above the header, and repeats of it. */
};

/* Hands over each line as a row. */
bool read_lines_of(TextReader *reader, Reading *reading, GError **error);
/* A SPIN_ERROR_INPUT that begins "PATH:LINE: ". */
bool fail_at_line(GError **error, const char *path, int64_t line, const char *format, ...) G_GNUC_PRINTF(4, 5);
/* Passes on the error, if any, that ended a loop over text_reader_next(). */
bool ended_well(GError **fault, GError **error);
