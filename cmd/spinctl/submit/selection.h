/* Finds what the paths of a command's `files` stand for: globs, folders, links, and what `[.]` leaves out. */
#pragma once

#include "syncset/base/snapshot.h"

/* The note on what was taken goes on with these words if anything was not. */
#define LEFT_OUT_WORDS "; left out "

typedef struct {
    const char *project;
    GHashTable *skipped; /* These are the paths of results, which are taken only if they are named themselves. */
    int64_t max_files, max_bytes; /* Past either, the search fails. 0 is no limit. */

    /* select_files sets these. */
    bool is_too_large;
    char *left_out; /* It names the largest things that `[.]` left out, for g_free. It is NULL if there are none. */
} Selection;

/* The paths are absolute. */
bool select_files(Selection *selection, char *const *paths, SnapshotDraft *draft, GError **error);

/* Returns the path or, of a glob, the folder before its first wildcard, for g_free. */
char *path_before_wildcards(const char *path);
