/*
 * Files over a wire, in either direction. The receiver asks for each piece and keeps few requests open, so nothing
 * piles up, and it starts at the length of what it has, so a transfer goes on where a lost connection left it.
 */
#pragma once

#include "syncset/protocol/wire.h"

typedef struct Transfers Transfers;

/* The local path (for g_free) of a file that the peer asks for, or NULL if it may not have it. */
typedef char *(*FileFinder)(const char *name, void *data);

/* Unfinished fetches end with it, without a call. */
Transfers *transfers_new(Wire *wire, FileFinder find, void *data);
void transfers_free(Transfers *transfers);

/* Returns whether the frame was one of a transfer's. */
bool transfers_handle(Transfers *transfers, const Frame *frame);

typedef struct {
    const char *name; /* the peer's */
    const char *path; /* ours; its folders are created */
    int64_t bytes;
    bool urgent; /* goes before the others, which go in order */
    void (*done)(const char *name, const GError *error, void *owner);
    void *owner;
} Fetch;

/*
 * Returns true if `path` has that many bytes already. Otherwise `done` is called later. Asking again for a name in
 * flight only raises its length, which is how a growing file is followed.
 */
bool transfers_fetch(Transfers *transfers, const Fetch *fetch);
/* Ends, without a call, the fetches whose names start with `prefix`. */
void transfers_cancel(Transfers *transfers, const char *prefix);
