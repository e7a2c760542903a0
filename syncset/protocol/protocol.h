/*
 * What the controller and an agent say to each other; docs/architecture.md lists the messages. Both sides send states,
 * not steps: the controller what it wants of a gang, the agent how the gang stands. So any message may be repeated, and
 * after a lost connection each side only says it all again.
 */
#pragma once

#include "syncset/base/json.h"

/* Also of spinctl and the controller. */
#define PROTOCOL_VERSION 1

/* Until the protocol starts, only lines with this prefix count; the rest come from login scripts, or are errors. */
#define PROMPT "@spin:"
/* The last of them. */
#define ATTACHED_LINE "\n" PROMPT " attached\n"

/* For one gang, wants and states only ever move down their lists. */
typedef enum {
    DESIRED_PREPARE,
    DESIRED_RUN,
    DESIRED_STOP,  /* save and end; SIGTERM for a command */
    DESIRED_HALT,  /* the gang is broken: the engine stands still; SIGTERM for a command */
    DESIRED_LEAVE, /* end; the rank named as "rescuer" first saves the whole state */
    DESIRED_KILL,
    DESIRED_FORGET, /* kill, and delete its files */
    N_DESIRED_STATES,
} DesiredState;

typedef enum {
    GANG_PREPARING,
    GANG_READY,
    GANG_RUNNING,
    GANG_ENDED,   /* no process is left, and its files have their last sizes */
    GANG_MISSING, /* the node does not have it */
} GangState;

extern const char *const desired_state_names[], *const gang_state_names[];

/* How a rank of the engine ends, besides 0. */
enum {
    RANK_EXIT_FAILED = 1,
    RANK_EXIT_NOT_RETRYABLE = 2, /* another attempt would fail alike */
    RANK_EXIT_STOPPED = 75,
    RANK_EXIT_HALTED = 76,
};

/* What `node check` says of one thing on a node. */
typedef enum {
    FINDING_OK,
    FINDING_WARNING, /* only some jobs need it */
    FINDING_SKIPPED,
    FINDING_FAILED,
} FindingState;

extern const char *const finding_state_names[];

/* {"item", "state", "detail"} */
json_t *finding_new(const char *item, FindingState state, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* The index in `names` (NULL-terminated) of the string under `key`, or -1. */
int json_get_enum(const json_t *object, const char *key, const char *const *names);

/* Names one attempt of one job, on the wire and as a folder; for g_free. */
char *gang_key(int64_t job, int64_t attempt);

/* With a number after it, in a gang's folder: copies of a running command's output, on their way home. */
#define OUTPUT_DELTA_FOLDER "parcel-"

/* In a gang's staging folder. A node that reads the gang's token in it sees the controller's own output_dir. */
#define STAGING_OWNER_FILE "owner"
