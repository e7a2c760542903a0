/*
 * Makes in output_dir the changes that a command has made on one node. A file is replaced or deleted only if it is the
 * very version that this node delivered or began with. When nodes write different contents under one name, the lowest
 * rank's is kept, whichever comes home first. All else that would be lost goes to superseded/.
 */
#pragma once

#include "scheduler/sync/output_place.h"

typedef struct {
    int node;
    bool lower_shares, higher_shares; /* A node with a lower or a higher rank writes in output_dir itself. */
    bool is_last; /* The lower ranks' last changes have been merged, so every clash can be settled. */
    bool refills; /* What the node has delivered and output_dir has lost is brought again. */
    bool shares;  /* This node writes in output_dir itself. */
} MergeRequest;

/*
 * Merges the delta whose `files` have come to `staged`. If that needs more of the delta's files, it changes nothing and
 * sets `wanted` to their file set: fetch each to `staged` under its checksum, and call it again. It is safe to repeat.
 */
bool merge_delta(const OutputPlace *place, const MergeRequest *request, const json_t *files, const char *staged,
                 json_t **wanted, GError **error);
