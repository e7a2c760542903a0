/*
 * The agent of one controller on one node. It opens no TCP port, outlives its connection, and ends when it has neither
 * a connection nor a live gang. Its folder holds:
 *
 *   cache/, passing/   inputs by checksum: those worth keeping, and those of one attempt
 *   self-tests/        the verdicts on its GPUs
 *   gangs/KEY/         launch.json, journal, rank-N.log, inputs/, resume/, work/, output/, parcel-N/, spool/
 */
#pragma once

#include "agent/host/gpus.h"
#include "syncset/base/files.h"
#include "syncset/protocol/protocol.h"
#include "syncset/protocol/transfer.h"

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

    int64_t next_trim_us; /* of the cache; monotonic */
    Fd fork_server;
    GArray *topology; /* of the CPUs that it may use */
    Gpus *gpus;       /* or NULL */
    json_t *gpu_use;  /* as the controller was last told it */
} Agent;

/* Returns when the agent is idle. The caller holds the folder's lock. */
void agent_serve(const char *folder, char *const *self, int listener);
void agent_end_if_idle(Agent *agent);

/* cache.c: deletes inputs that no gang is about to use and that are old, or over the cache's limit. */
void cache_trim(Agent *agent);
/* inventory.c: {"millicpus", "memory_bytes"} of the machine, within this process's cgroups and affinity. */
json_t *take_inventory(void);
/* gpu_watch.c: {"gpus", "gpu_memory_bytes", "gpu_model", "gpu_use"}. Each change of the last goes out in a `beat`. */
json_t *gpu_watch_describe(Agent *agent);
/* node_check.c: answers a `check` with a `checked`, when it is done. */
void node_check_start(Agent *agent, json_t *request);
/*
 * self.c: the arguments, for G_SPAWN_FILE_AND_ARGV_ZERO, that run this program with a verb and a path. It also finds
 * libraries in `library_folders`, which may be NULL.
 */
GStrv agent_command(const Agent *agent, const char *library_folders, const char *verb, const char *path);
/* This process's, with the members of `variables`, which may be NULL. */
GStrv agent_environment(json_t *variables);
