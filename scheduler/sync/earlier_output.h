/*
 * What a command's next attempt starts with: output_dir as it is, and work/ in it laid over the job's `files`.
 *
 * The listing .spin/work.inputs in output_dir has each of the `files` that the command has changed or deleted, with the
 * checksum of the version that it was given. The command's change counts for as long as the user gives that version.
 */
#pragma once

#include "scheduler/sync/output_place.h"

/* Both return a path for g_free. */
char *earlier_output_listing(const OutputPlace *place);
char *changed_inputs_listing(const OutputPlace *place);
/* Returns what stands for a version of one of the `files`, whatever its kind. */
Checksum input_version(const ListingEntry *input);

/*
 * Lists work/ if the command `has_work`, and all of output_dir if some node `is_remote`. What has lost to the user's
 * edit goes aside. Returns the file set that a node needs of output_dir to unpack the rest, which is empty if there is
 * nothing, or NULL on failure.
 */
json_t *earlier_output_prepare(const OutputPlace *place, const char *staging, bool has_work, bool is_remote,
                               GError **error);
