/* What spinctl can ask of the controller. */
#pragma once

#include "scheduler/controller.h"
#include "syncset/protocol/wire.h"

typedef struct {
    Controller *controller;
    Wire *wire;
    int64_t watched; /* a job's id, or 0 */
    json_t *last_sent;
} Client;

json_t *request_serve(Client *client, const json_t *request, GError **error);
