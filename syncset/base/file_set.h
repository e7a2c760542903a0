/* File sets (see blob.h) of users' own files, whose entries also keep "executable" and, if asked, "modified_us". */
#pragma once

#include <sys/stat.h>

#include "syncset/base/blob.h"

enum {
    FILE_SET_MAX_FILES = 20000
};

/* The folder in an output_dir that is Spin's own. */
#define PRIVATE_FOLDER ".spin"

typedef bool (*FileVisitor)(const char *path, const char *name, const struct stat *status, void *data, GError **error);

typedef struct {
    FileVisitor visit;
    void *data;
    const char *const *skipped; /* paths of folders, or NULL */
    bool keeps_links;           /* visit a link itself, instead of following it */
} Walk;

/* Visits the regular files at or under `path`, with their names under `name` ("" for none). Skips PRIVATE_FOLDER. */
bool walk_files(const char *path, const char *name, const Walk *walk, GError **error);

/* The entry of a link, {"link": TARGET}, or of a file without its checksum. */
json_t *file_set_describe(const char *path, const struct stat *status);
/* Replaces whatever file or link is at `path` with the entry's link. */
bool file_set_make_link(const json_t *entry, const char *path, GError **error);
/* Takes `entry`. Fails past FILE_SET_MAX_FILES, or on a name that is not UTF-8. */
bool file_set_add(json_t *set, const char *name, json_t *entry, const struct stat *status, bool with_time,
                  GError **error);
/* Gives a file the mode and time of its entry. */
bool file_set_stamp(const json_t *entry, const char *path, GError **error);
/* Whether the file or link at `path` is still as the entry, which may be NULL, describes it. */
bool file_set_entry_matches(const json_t *entry, const char *path);
/* The same, for a caller that has the file's status. */
bool file_set_entry_describes(const json_t *entry, const char *path, const struct stat *status);
