/*
 * Removes what no job needs, here and on the nodes. A round sweeps $SPIN_HOME, and then sends each node the list of
 * blobs that are needed. There is one after a job is deleted, when a node connects, every hour, and for `spinctl gc`.
 */
#pragma once

#include "scheduler/nodes/links.h"
#include "syncset/api/requests.h"

typedef struct Housekeeping Housekeeping;

/* It lasts as long as the process. */
Housekeeping *housekeeping_new(State *state, Links *links);
/* Call it after each commit. */
void housekeeping_act(Housekeeping *housekeeping, const Changes *changes);
/* Returns how far the round has come that the request names, or begins one. */
GcProgress *housekeeping_progress(Housekeeping *housekeeping, const GcRequest *request);
