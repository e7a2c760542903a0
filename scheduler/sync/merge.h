/*
 * Making in output_dir the changes that a command's nodes have made in their copies of it. The lowest rank wins a
 * clash, whichever comes home first, and nothing that Spin did not put there is deleted.
 */
#pragma once

#include "syncset/base/json.h"

/* What one node has written. A list of them is in the order of the ranks. */
typedef struct {
    json_t *versions;    /* by name: a few of the entries that it has announced, the newest last */
    bool writes_at_home; /* it sees output_dir, and announces nothing */
} Writer;

/* `files` is a file set, with {"deleted": true} for what is gone. */
void writer_announce(Writer *writer, const char *output_dir, json_t *files);

typedef struct {
    const char *output_dir;
    const json_t *restore; /* the file set that the attempt began with */
    const Writer *writers;
    int n_writers;
} Merge;

/*
 * Adds to `files` those of `writer` that have wrongly lost their place: to a higher rank that writes at home, or to a
 * lower rank's file that is gone again. For when all have announced everything.
 */
void merge_reclaim(const Merge *merge, int writer, json_t *files);
/* Moves `files`, which `writer` has announced and which have come to `staged`, into place. Safe to repeat. */
bool merge_files(const Merge *merge, int writer, json_t *files, const char *staged, GError **error);
