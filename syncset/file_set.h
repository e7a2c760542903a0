/* File sets (see blob.h) of users' own files, whose entries also keep "executable" and, if asked, "modified_us". */
#pragma once

#include <sys/stat.h>

#include "syncset/blob.h"

enum {
    FILE_SET_MAX_FILES = 20000
};

/* The folder in an output_dir that is Spin's own. */
#define PRIVATE_FOLDER ".spin"

typedef bool (*FileVisitor)(const char *path, const char *name, const struct stat *status, void *data, GError **error);

/*
 * Visits the regular files at or under `path`, following links, with their names under `name` ("" for none).
 * Skips PRIVATE_FOLDER, and the folder `skipped` if it is not NULL.
 */
bool walk_files(const char *path, const char *name, const char *skipped, FileVisitor visit, void *data, GError **error);

/* Takes `entry`. Fails past FILE_SET_MAX_FILES, or on a name that is not UTF-8. */
bool file_set_add(json_t *set, const char *name, json_t *entry, const struct stat *status, bool with_time,
                  GError **error);
/* Gives a file the mode and time of its entry. */
bool file_set_stamp(const json_t *entry, const char *path, GError **error);
/* Whether the file still has the size and time of the entry, which may be NULL. */
bool file_set_entry_matches(const json_t *entry, const struct stat *status);
