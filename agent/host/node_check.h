/* `spinctl node check` on a node. Each GPU is probed by a process of its own, since a fault may end or hang one. */
#pragma once

#include "agent/host/gpus.h"
#include "syncset/protocol/messages.h"

typedef void (*CheckDone)(const CheckResult *result, void *data);

/* Calls `done` later, on the main loop. `folder` is the agent's; it and `gpus`, which may be NULL, must last. */
void node_check_start(const CheckRequest *request, const char *folder, const Gpus *gpus, CheckDone done, void *data);
