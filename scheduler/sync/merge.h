/*
 * Makes in output_dir the changes that a command's nodes have made in their copies of it. The lowest rank wins a clash,
 * whichever comes home first, and nothing that Spin did not put there is deleted.
 *
 * A writer is a node, numbered in the order of the ranks. Changes are file sets whose entries may be deletions.
 */
#pragma once

#include "syncset/base/json.h"

typedef struct Merge Merge;

/* It borrows `output_dir` and `restore`, the file set that the attempt began with, which may be NULL. */
Merge *merge_new(const char *output_dir, const json_t *restore, int n_writers);
void merge_free(Merge *merge);

/* Notes that the writer sees output_dir and writes there itself, so it will announce nothing. */
void merge_note_shared(Merge *merge, int writer);
/* Notes changes that the writer has made, whether or not they ever come home. */
void merge_announce(Merge *merge, int writer, const json_t *files);
/*
 * Adds to `files` those of the writer that have wrongly lost their place: to a higher rank that writes in output_dir,
 * or to a lower rank's file that is gone again. Call it once every writer has announced everything.
 */
void merge_reclaim(const Merge *merge, int writer, json_t *files);
/* Moves `files`, which the writer has announced and which have come to `staged`, into place. It is safe to repeat. */
bool merge_files(const Merge *merge, int writer, const json_t *files, const char *staged, GError **error);
