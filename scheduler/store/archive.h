/*
 * The format of a backup: one SQLite file that holds other files, in pieces, each with its checksum. Files are streamed
 * in and out, so they may have any size.
 */
#pragma once

#include "syncset/base/error.h"

typedef struct Archive Archive;

/* It is private to its owner, and appears at `path` only when it is finished. Only another archive is replaced. */
Archive *archive_begin(const char *path, GError **error);
/* A file that has vanished is left out. */
bool archive_add(Archive *archive, const char *name, const char *path, GError **error);
bool archive_finish(Archive *archive, GError **error);
void archive_free(Archive *archive);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_free)

/* Checks every piece, and writes the files under `folder`. */
bool archive_extract(const char *path, const char *folder, GError **error);
