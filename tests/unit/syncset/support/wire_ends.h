/* Two ends of a socket pair, each with a wire and its transfers. They offer the files in the test's folder. */
#pragma once

#include "syncset/protocol/transfer.h"

enum {
    PIECE = WIRE_MAX_PAYLOAD_BYTES
};

typedef struct {
    Wire *wire;
    Transfers *transfers;
    GString *heard; /* It has the first letter of each message's type. */
    int64_t payload_bytes;
    int lookups;
    bool closed;
    bool holds_acks; /* The link seems to stand still. */
    GQueue acks;
    GError *fault;
} End;

extern End near, far;
extern Worker *reader, *hung; /* Files in the folder "hung" are read by the second. */

char *in_folder(const char *name);
/* Returns the far socket. */
int open_near(void);
void connect_ends(void);
void run_until_quiet(void);
/* Adds a test after which both ends are closed. */
void add_wire_test(const char *path, GTestFunc test);
