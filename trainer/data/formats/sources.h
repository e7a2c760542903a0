/* The files that a list of paths and globs stands for. */
#pragma once

#include "trainer/data/formats/formats.h"

typedef struct {
    char *path;
    const DataFormat *format;
} DataSource;

/* DataSource pointers, in the list's order; the matches of a glob are sorted by their bytes. */
GPtrArray *data_sources_find(const json_t *patterns, GError **error);
