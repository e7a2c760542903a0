/* A file set is a JSON object that maps relative paths to entries. It is for a few files; many take a listing. */
#pragma once

#include "syncset/base/blob.h"

/* This folder in an output_dir is Spin's own. */
#define PRIVATE_FOLDER ".spin"

/* An entry of a file set. It borrows its strings from the set, and what it does not state is NULL, false or UNSET. */
typedef struct {
    const char *name; /* This is only set by FOR_FILES and file_set_get. */
    const char *checksum;
    int64_t bytes;
    /* Only the first release describes a command's files in file sets, and uses these four. */
    int64_t modified_us;
    bool executable, deleted;
    const char *link; /* It is the target, if the file is a symbolic link. */
    json_t *json;     /* It is the entry itself, or NULL if there is none. */
} FileEntry;

FileEntry file_entry(const json_t *entry);
FileEntry file_set_get(const json_t *set, const char *name);

/* Declares `file` as each entry of `set` in turn. A NULL set is empty. */
#define FOR_FILES(file, set) \
    for (FileEntry file = file_set_next(set, NULL); (file).name; (file) = file_set_next(set, (file).name))
FileEntry file_set_next(const json_t *set, const char *name);

/* Checks that each name of a set from outside stays inside its folder, and that each entry is a blob's. */
bool file_set_check(const json_t *set, GError **error);
