/*
 * Choosing, while a command runs, which of its changes to its output folder can go home, and copying them aside. The
 * aim is that home never holds a checkpoint half written, and never loses one before the next is whole.
 */
#pragma once

#include <stdatomic.h>

#include "syncset/base/json.h"

/* What one look at the folder remembers for the next. */
typedef struct {
    json_t *seen;             /* the changes, logs aside */
    json_t *unfinished_since; /* monotonic microseconds, by the name of a file that has yet to go */
    int64_t waiting_since_us;
} Packer;

typedef struct {
    const char *folder, *parcel; /* paths; the second does not exist yet */
    const json_t *at_home;       /* a file set, where {} stands for a file in an unknown state */
    const GArray *supervisors;   /* of pid_t: their descendants are the writers */
    const atomic_bool *cancelled;
    int64_t now_us; /* monotonic */
} Packing;

/* Adds to the entries of `at_home`, which `folder` is a fresh copy of, what tells a file from a look-alike. */
void folder_identify(const char *folder, json_t *at_home);
/* A file set of how `folder` differs from `at_home`, with {"deleted": true} for what is gone; NULL on failure. */
json_t *folder_changes(const char *folder, const json_t *at_home, GError **error);

/* Copies the changes that are ready into the parcel, and returns them, often none; NULL on failure. For a thread. */
json_t *parcel_pack(Packer *packer, const Packing *packing, GError **error);
void packer_clear(Packer *packer);
