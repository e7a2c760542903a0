/* The connection to one node's agent. It is reopened, with backoff, for as long as the node is listed. */
#pragma once

#include "scheduler/controller.h"
#include "scheduler/nodes/connect.h"
#include "syncset/protocol/transfer.h"

typedef struct Call Call;

typedef struct {
    Controller *controller;
    char *node;
    Call *call; /* while dialling */
    Wire *wire;
    Transfers *transfers; /* once the agent has said hello */
    char *address, *controller_address;
    int64_t heard_at_us, redial_at_us; /* monotonic */
    int64_t retire_at_us;
    int failures;
    json_t *checks; /* of this connection: their findings by id, until they are taken */
} Link;

/* Makes one if there is none. */
Link *link_of(Controller *controller, const Node *node);
void link_free(Link *link);
/* Notes signs of life, gives up on a silent connection, and dials when it is time. */
void link_tick(Link *link);
/* Starts over at once, with the node's present spec. */
void link_redial(Link *link);
/* The findings of the `node check` with that id, once. Until then JSON null, and it starts if none is running. */
json_t *link_check_node(Link *link, const char *id, json_t *env);
/* Takes the reference. Without a connection the message is dropped: the core repeats itself on the next. */
void link_send(Link *link, json_t *message);
