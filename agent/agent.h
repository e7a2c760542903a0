/*
 * The agent of one controller on one node. It opens no TCP port, outlives its connection, and ends when it has neither
 * a connection nor a live gang. Its folder holds:
 *
 *   cache/, passing/   inputs by checksum: those worth keeping, and those of one attempt
 *   gangs/KEY/         launch.json, journal, rank-N.log, inputs/, resume/, work/, output/, spool/
 */
#pragma once

#include "syncset/protocol.h"
#include "syncset/transfer.h"

#define AGENT_SOCKET "agent.sock"

typedef struct {
    char *folder;
    char *const *self;
    GHashTable *gangs;    /* by key */
    GHashTable *arriving; /* names of inputs that have come and are being verified */

    Wire *wire; /* NULL without a controller */
    Transfers *transfers;
    guint heartbeat;
    GMainLoop *loop;
} Agent;

/* Returns when the agent is idle. The caller holds the folder's lock. */
void agent_serve(const char *folder, char *const *self, int listener);
void agent_end_if_idle(Agent *agent);

/* {"millicpus", "memory_bytes", "gpus"}, within this process's limits. */
json_t *take_inventory(void);
