/*
 * What a command writes in its working folder and, on a node that does not see output_dir, in its output folder. While
 * the command runs, its changes leave in numbered deltas, one at a time. When it ends, delta 0 has all that output_dir
 * may still lack.
 */
#pragma once

#include "agent/files/gang_folder.h"

typedef struct Outputs Outputs;

/* `folder` must outlast it. */
Outputs *outputs_new(GangFolder *folder);
void outputs_free(Outputs *outputs);

/* These use the disk, so they are for a worker. */

/* Puts back what earlier attempts wrote. Call it once the inputs are placed, before the command starts. */
bool outputs_restore(Outputs *outputs, GError **error);
/* Returns the delta's file set, which is empty if there is no delta, or NULL on failure. `supervisors` holds pid_t. */
json_t *outputs_pack(Outputs *outputs, int64_t number, const GArray *supervisors, GError **error);
/* Does the same for the last changes. Returns NULL without an error if the controller need not hear of any. */
json_t *outputs_list(Outputs *outputs, GError **error);

/* These do not. */

/* Returns the path of a file of the gang's that the controller asks for, for g_free, or NULL. */
char *outputs_find_file(const Outputs *outputs, const char *name);
/* It must not be called during outputs_pack. */
void outputs_settle_delta(Outputs *outputs, int64_t number, bool delivered);
/* Cuts short the delta that is being packed. */
void outputs_stop(Outputs *outputs);
