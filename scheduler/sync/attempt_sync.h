/*
 * Decides how the files of one attempt, live or left over, come home: its logs, and its metrics and checkpoints or a
 * command's outputs. It is a state machine: events go in and commands (commands.h) come out. It touches no file, socket
 * or clock, so the simulation drives it just as file_sync.c does.
 *
 * It keeps nothing that it cannot work out again from the job and the nodes' journals. A controller that has restarted
 * makes a new one, and gives it the journals from their beginnings.
 */
#pragma once

#include "scheduler/sync/commands.h"

typedef struct AttemptSync AttemptSync;

typedef struct {
    enum {
        SYNC_CLOSE,        /* The core has given COMMAND_CLOSE, which it repeats whenever it then loses a node. */
        SYNC_RETRY,        /* Some seconds have passed, so what has failed is worth another try. */
        SYNC_REPORTED,     /* `node` has sent `report`, and the core has taken it. */
        SYNC_DISCONNECTED, /* The connection to `node` has ended, and its fetches with it. */
        SYNC_JOURNAL,      /* Here are the next `entries` of `node`'s journal, and an `error` if one was malformed. */
        SYNC_FETCHED,      /* The fetch of `node`'s file `name` has ended. A journal's SYNC_JOURNAL comes first. */
        SYNC_TASK_ENDED,   /* `task` has run. The caller frees it after the commands that follow. */
    } kind;
    int node;
    const GangReport *report;
    const JournalEntry *entries;
    guint n_entries;
    bool has_more; /* Another SYNC_JOURNAL follows. */
    const char *name;
    SyncTask *task;
    const GError *error; /* It is NULL for success. */
} SyncEvent;

/*
 * Make one at the core's first command for an attempt. It begins by opening output_dir, or by reopening it if the
 * attempt is past that stage. It reads `job`, where it also sees which nodes are lost, until it gives SYNC_CLOSED.
 */
AttemptSync *attempt_sync_new(const Job *job);
void attempt_sync_free(AttemptSync *sync);

void attempt_sync_handle(AttemptSync *sync, const SyncEvent *event);
/* Returns the next command to carry out, which the caller frees, or NULL. Take them all after each of the above. */
SyncCommand *attempt_sync_take_command(AttemptSync *sync);
