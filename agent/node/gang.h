/*
 * This node's part of one attempt. All that must reach the controller goes into files, the journal and the logs, which
 * it reads by offset: no line is lost or doubled when either side restarts.
 */
#pragma once

#include <sched.h>

#include "agent/agent.h"
#include "syncset/base/files.h"
#include "syncset/spec/spec.h"

typedef struct Gang Gang;
typedef struct Outputs Outputs;

/* A file that only grows, and whose first `bytes` never change. */
typedef struct {
    char *name;
    Fd fd;
    int64_t bytes;
} Record;

typedef struct {
    Gang *gang;
    int rank, local_rank;
    json_t *status; /* as the controller is told it */
    Record log;

    GPid supervisor; /* 0 unless it is running */
    Fd socket, output;
    guint socket_source, output_source;
    GString *unread; /* of the socket, short of a line end */
    GString *tail;   /* of the output */
    int wait_status; /* -1 until the supervisor reports it */
    char order;
    cpu_set_t cpus; /* that it is pinned to; none unless it is running */
    Fd cpu_claim;
} RankProcess;

struct Gang {
    Agent *agent;
    char *key, *folder;
    json_t *launch;
    SyncSet *spec;
    GangState state;
    DesiredState desired;
    int64_t rescuer, hung; /* ranks, or UNSET */
    int master_port;
    char *error;
    bool interrupted;
    bool busy; /* a background task is using it */

    GHashTable *missing;  /* names of inputs yet to come */
    bool shared;          /* the node sees output_dir */
    bool resume_in_place; /* and the checkpoint to start from */

    RankProcess *ranks;
    int n_ranks;
    Record journal;
    GPtrArray *spool; /* checkpoints not yet home, oldest first */
    char *in_transit;
    Outputs *outputs;
    guint report_source, watch_source;
};

/* gang.c */
Gang *gang_create(Agent *agent, json_t *launch);
/* Takes up what an earlier agent left: its processes are killed, and its files can still go home. */
void gang_recover(Agent *agent, const char *key);
void gang_take_order(Gang *gang, const json_t *message);
/* Does whatever its want and state now call for; `gang` may be gone afterwards. */
void gang_advance(Gang *gang);
char *gang_path(const Gang *gang, const char *name);
bool record_append(Record *record, const void *data, size_t bytes, GError **error);

/* gang_report.c */
void gang_fail(Gang *gang, const GError *error);
/* Takes the reference. */
void gang_journal(Gang *gang, json_t *entry);
void gang_report(Gang *gang);
/* For news that can wait a moment for more. */
void gang_report_soon(Gang *gang);
void gang_report_missing(Agent *agent, int64_t job, int64_t attempt);
json_t *gang_identity(const Gang *gang);

/* rank_process.c */
bool rank_start(RankProcess *rank, GError **error);
/* A RankOrder or SUPERVISOR_KILL. */
void rank_order(RankProcess *rank, char order);

/* rank_spawn.c */
/* Pins the rank and starts its supervisor, which sets `supervisor`, `socket` and `output`. */
bool rank_spawn(RankProcess *rank, GError **error);
void rank_unpin(RankProcess *rank);

/* rank_setup.c */
/* {"rank", "millicpus", "gpus"}, as the controller has set them aside. */
const json_t *rank_booking(const RankProcess *rank);
/* In the environment of all that it starts; for g_free. */
char *rank_token(const RankProcess *rank);
/* What its supervisor is to run. */
json_t *rank_setup(const RankProcess *rank);

/* outputs.c; all do nothing for a gang without an output folder of its own. */
Outputs *outputs_new(const Gang *gang);
void outputs_free(Outputs *outputs);
/* Parcels are made between these two. One may still be being packed afterwards; then it advances the gang. */
void outputs_start(Gang *gang);
void outputs_stop(Gang *gang);
bool outputs_are_in_use(const Gang *gang);
/* Its number, or 0. */
int64_t outputs_parcel_in_transit(const Gang *gang);
void outputs_release(Gang *gang, int64_t number, bool delivered);
/* Until the parcel is known to be delivered, home may or may not have these files. */
void outputs_note_parcel(Gang *gang, json_t *files);
/* Lists what home may lack, once the ranks have ended. */
void outputs_journal(Gang *gang);
/* Moves output that cannot go home out of the gang's folder, which is about to go. Returns where, for g_free. */
char *outputs_keep(const Gang *gang);

/* spool.c */
/* Where ranks write checkpoint parts. */
char *spool_folder(const Gang *gang);
/* Notes a `saved` report, and drops the oldest checkpoints if they take too much of the disk. */
void old_spool_add(Gang *gang, const json_t *saved);
void spool_release(Gang *gang, const char *folder);
void old_spool_mark_in_transit(Gang *gang, const char *folder);
