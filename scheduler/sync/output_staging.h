/*
 * Putting a delta's files together in the staging folder, from its contents, from the earlier versions that output_dir
 * has, and from the files that are fetched by themselves. Each is checked against its checksum.
 */
#pragma once

#include "syncset/base/tree.h"

/* Something in output_dir. */
typedef struct {
    char *path;         /* It is NULL if there is nothing. */
    ListingEntry entry; /* Its checksum is computed when it is first needed. */
    char target[PATH_MAX];
} FoundFile;

/* `version` may be NULL. */
bool found_file_is(FoundFile *found, const ListingEntry *version);

/* Returns whether a delta's file set is a listing and its contents. The first release's agents name each file instead.
 */
bool delta_is_listed(const json_t *files);

typedef struct OutputStaging OutputStaging;

/* The delta's `files` have come to `folder`, which it borrows. */
OutputStaging *output_staging_open(const char *folder, const json_t *files, GError **error);
void output_staging_free(OutputStaging *staging);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputStaging, output_staging_free)
/* Returns the path of the delta's listing. */
const char *output_staging_listing(const OutputStaging *staging);

typedef struct {
    const char
        *name;     /* It is in the folder, and lasts until the next call. It is NULL if there is nothing to append. */
    bool is_whole; /* If not, it holds what is to be appended to `found`. */
} StagedFile;

/* Stages a file or link that is to replace `found`, or to be appended to it if it `may_edit` that. `other` may help. */
bool output_staging_add(OutputStaging *staging, const ListingEntry *entry, FoundFile *found, FoundFile *other,
                        bool may_edit, StagedFile *staged, GError **error);
/* Sets `wanted` to the file set of what has yet to be fetched, or else completes the staged files. */
bool output_staging_finish(OutputStaging *staging, json_t **wanted, GError **error);
