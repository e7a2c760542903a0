/*
 * Carries out the core's commands about attempts. It tells the nodes what is wanted of them, serves their inputs, and
 * runs an AttemptSync for each live attempt, and for each leftover that is being collected.
 *
 * The main loop never touches a folder that a user chose. Each output_dir has a worker for that, so one that hangs
 * stalls only its own job. Orders to stop do not wait for it, and neither do logs, which go to $SPIN_HOME.
 */
#pragma once

#include "scheduler/nodes/links.h"

typedef struct FileSync FileSync;

/* It lasts as long as the process. */
FileSync *file_sync_new(State *state, Links *links);
/* Call it after each commit. */
void file_sync_act(FileSync *sync, const Changes *changes);
