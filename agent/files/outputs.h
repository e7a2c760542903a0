/*
 * A command's output folder, on a node that does not see output_dir, and how the two differ. While the command runs,
 * its changes leave in numbered deltas, one at a time. When it ends, all that output_dir may still lack is listed.
 */
#pragma once

#include "agent/files/gang_folder.h"

typedef struct Outputs Outputs;

/* `folder` must outlast it. */
Outputs *outputs_new(const GangFolder *folder);
void outputs_free(Outputs *outputs);

/* These use the disk, so they are for a worker. */

/* Call it once the earlier output is restored, before the command starts. */
void outputs_note_restored(Outputs *outputs);
bool outputs_restore(Outputs *outputs, GError **error);
char *outputs_find_file(const Outputs *outputs, const char *name);
/* Returns the delta's files. There may be none, and NULL need not be a failure. `supervisors` holds pid_t. */
json_t *outputs_pack(Outputs *outputs, int64_t number, const GArray *supervisors, GError **error);
/* Returns NULL without an error if there is no output folder. */
json_t *outputs_list(const Outputs *outputs, GError **error);
/* Moves the output out of the gang's folder, so that it outlasts the gang. */
void outputs_keep(const Outputs *outputs);

/* These do not. Only the last may be called during outputs_pack. */

/* A delta is on its way. Until it is settled, output_dir may or may not have these files. */
void outputs_note_delta(Outputs *outputs, json_t *files);
void outputs_settle_delta(Outputs *outputs, int64_t number, bool delivered);
/* Cuts short the delta that is being packed. From then on outputs_note_delta does nothing. */
void outputs_stop(Outputs *outputs);
