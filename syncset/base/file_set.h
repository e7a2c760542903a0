/* A file set is a JSON object that maps relative paths to entries. It describes inputs, outputs and checkpoints. */
#pragma once

#include <sys/stat.h>

#include "syncset/base/blob.h"

enum {
    FILE_SET_MAX_FILES = 20000
};

/* This folder in an output_dir is Spin's own. */
#define PRIVATE_FOLDER ".spin"

/* An entry of a file set. It borrows its strings from the set, and what it does not state is NULL, false or UNSET. */
typedef struct {
    const char *name; /* This is only set by FOR_FILES and file_set_get. */
    const char *checksum;
    int64_t bytes, modified_us;
    bool executable;
    const char *link;     /* It is the target, if the file is a symbolic link. */
    const char *identity; /* With it, an agent tells a file from a look-alike. */
    bool deleted;         /* In a set of changes, the file is gone. */
    json_t *json;         /* It is the entry itself, or NULL if there is none. */
} FileEntry;

FileEntry file_entry(const json_t *entry);
FileEntry file_set_get(const json_t *set, const char *name);

/* Declares `file` as each entry of `set` in turn. A NULL set is empty. */
#define FOR_FILES(file, set) \
    for (FileEntry file = file_set_next(set, NULL); (file).name; (file) = file_set_next(set, (file).name))
FileEntry file_set_next(const json_t *set, const char *name);

/* Checks that each name of a set from outside stays inside its folder, and that each entry is a blob's or a link's. */
bool file_set_check(const json_t *set, GError **error);

typedef bool (*FileVisitor)(const char *path, const char *name, const struct stat *status, void *data, GError **error);

typedef struct {
    FileVisitor visit;
    void *data;
    const char *const *skipped; /* These are paths of folders. It may be NULL. */
    bool keeps_links;           /* A link is visited itself, instead of being followed. */
} Walk;

/* Visits the regular files at or under `path`, with their names under `name` ("" for none). Skips PRIVATE_FOLDER. */
bool walk_files(const char *path, const char *name, const Walk *walk, GError **error);

/* Returns the entry of a link, {"link": TARGET}, or of a file without its checksum. */
json_t *file_set_describe(const char *path, const struct stat *status);
/* Replaces whatever file or link is at `path` with the entry's link. */
bool file_set_make_link(const json_t *entry, const char *path, GError **error);
/* Takes `entry`. Fails past FILE_SET_MAX_FILES, or on a name that is not UTF-8. */
bool file_set_add(json_t *set, const char *name, json_t *entry, const struct stat *status, bool with_time,
                  GError **error);
/* Gives a file the mode and time of its entry. */
bool file_set_stamp(const json_t *entry, const char *path, GError **error);
/* Returns whether the file or link at `path` is still as the entry, which may be NULL, describes it. */
bool file_set_entry_matches(const json_t *entry, const char *path);
/* Does the same for a caller that has the file's status. */
bool file_set_entry_describes(const json_t *entry, const char *path, const struct stat *status);
