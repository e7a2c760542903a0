/* The controller's side of syncset/api/requests.h. */
#pragma once

#include "scheduler/housekeeping/housekeeping.h"

typedef struct ApiServer ApiServer;

/* Serves the clients that connect to `listener`, from the main loop, for as long as the process lasts. */
ApiServer *api_server_new(State *state, Links *links, Housekeeping *housekeeping, int listener);
/* Tells the clients that watch a job what has changed. Call it after each commit. */
void api_server_notify(ApiServer *server);
