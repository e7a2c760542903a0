/* The states, exit codes and names that the controller and an agent agree on. Their messages are in messages.h. */
#pragma once

#include "syncset/base/json.h"

/* It also covers what spinctl and the controller say to each other. */
#define PROTOCOL_VERSION 1

/* Until the protocol starts, only lines with this prefix count; the rest come from login scripts, or are errors. */
#define PROMPT "@spin:"
/* This is the last such line. */
#define ATTACHED_LINE "\n" PROMPT " attached\n"
/* The agent listens on this, in its folder. */
#define AGENT_SOCKET "agent.sock"

/* For one gang, the desired and the actual state only ever move down their lists. */
typedef enum {
    DESIRED_PREPARE,
    DESIRED_RUN,
    DESIRED_STOP,  /* The engine saves and ends. From here on, a command gets SIGTERM. */
    DESIRED_HALT,  /* The gang is broken, so the engine stands still. */
    DESIRED_LEAVE, /* The engine ends, after its rescuer has saved the whole state. */
    DESIRED_KILL,
    DESIRED_FORGET, /* The ranks are killed, and the files deleted. */
    N_DESIRED_STATES,
} DesiredState;

typedef enum {
    GANG_PREPARING,
    GANG_READY,
    GANG_RUNNING,
    GANG_ENDED,   /* No process is left, and its files have their last sizes. */
    GANG_MISSING, /* The node does not have it. */
} GangState;

extern const char *const desired_state_names[], *const gang_state_names[];

/* A rank of the engine exits with 0 or one of these. */
enum {
    RANK_EXIT_FAILED = 1,
    RANK_EXIT_NOT_RETRYABLE = 2, /* Another attempt would fail alike. */
    RANK_EXIT_STOPPED = 75,
    RANK_EXIT_HALTED = 76,
};

typedef enum {
    FINDING_OK,
    FINDING_WARNING, /* Only some jobs need what is missing. */
    FINDING_SKIPPED,
    FINDING_FAILED,
} FindingState;

extern const char *const finding_state_names[];

/* Returns the name of an attempt on the wire and as a folder, for g_free. */
char *gang_key(int64_t job, int64_t attempt);

/* The files of an output delta are in the gang's folder, under this name followed by the delta's number. */
#define OUTPUT_DELTA_FOLDER "parcel-"

/* It is in an attempt's staging folder. A node that reads the token in it sees the controller's own output_dir. */
#define STAGING_OWNER_FILE "owner"
