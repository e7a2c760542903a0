/* A tokenized data set, as a mapped file of rows of token ids. */
#pragma once

#include <stdint.h>

#include "syncset/error.h"

typedef struct RowFile RowFile;

RowFile *row_file_open(const char *path, GError **error);
void row_file_close(RowFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RowFile, row_file_close)

int64_t row_file_count(const RowFile *file);
/* Every row has at least two tokens, and at most this many. */
int row_file_longest(const RowFile *file);
const int32_t *row_file_row(const RowFile *file, int64_t index, int *length);
