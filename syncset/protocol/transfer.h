/*
 * Files over a wire, in either direction. The receiver asks for each piece, and starts at the length of what it has, so
 * a transfer goes on where a lost connection left it.
 *
 * Every file is read or written on a worker that the caller names, never on the main loop. Each job has a small window
 * of open requests for each kind of traffic, so nothing piles up in memory, and a folder that hangs, on either side,
 * stalls only its own job. transfer_sender.h says how they share the link.
 */
#pragma once

#include "syncset/base/background.h"
#include "syncset/protocol/wire.h"

typedef struct Transfers Transfers;

/*
 * Returns the local path of a file that the peer asks for, for g_free, and sets the worker that is to read it. Returns
 * NULL if the peer may not have it. It runs on the main loop, for each piece.
 */
typedef char *(*FileFinder)(const char *name, Worker **worker, void *data);

Transfers *transfers_new(Wire *wire, FileFinder find, void *data);
/* Cancels all fetches. Call it before the wire is freed. */
void transfers_free(Transfers *transfers);

/* Handles the messages of transfer_messages.h, and ignores other frames. Fails if the message is malformed. */
bool transfers_take_frame(Transfers *transfers, const Frame *frame, GError **error);

/* Jobs get equal shares of a link, and so do these kinds within a job. */
typedef enum {
    TRAFFIC_FILES, /* These are inputs and outputs. */
    TRAFFIC_SAVES,
    TRAFFIC_JOURNAL,
    TRAFFIC_LOGS, /* They take turns, while the files of other kinds go one after another. */
    N_TRAFFIC_KINDS,
} TrafficKind;

enum {
    /* To fetch any number of files at full speed in bounded memory, keep this many requests open. */
    TRANSFER_OPEN_REQUESTS = 512
};

typedef struct {
    const char *name; /* This is the peer's name for the file. */
    const char *path; /* Its folders are created. */
    int64_t bytes;
    void (*done)(const char *name, const GError *error, void *owner);
    void *owner;
    Worker *worker; /* It must outlive the fetch. */
    int64_t job;    /* If it is 0, the worker stands for a job. */
    TrafficKind kind;
    int64_t priority; /* Within a job and kind the highest goes first, and equals go in order. */
    int64_t offset;   /* `path` holds the peer's file from here on, and `bytes` counts from here too. */
} FetchRequest;

/*
 * Calls `done` later, once `path` has at least that many bytes, even if it has them already. Asking again for a name
 * that is in flight only raises its length and sets its priority. The error is SPIN_ERROR_DAMAGED only if the peer's
 * file is missing or too short.
 */
void transfers_request(Transfers *transfers, const FetchRequest *request);
/*
 * Ends, without a call, the fetches whose names start with `prefix`. A piece may still be written after that, but only
 * before any task that its worker is given later.
 */
void transfers_cancel(Transfers *transfers, const char *prefix);
/* Does the same for one name, without looking at the others. */
void transfers_cancel_file(Transfers *transfers, const char *name);
