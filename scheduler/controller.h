/*
 * Wires the controller's parts to one main loop. Each may use only those before it: the core decides, the store
 * commits, the links reach the nodes, the file sync runs the attempts, and the API serves clients.
 *
 * The controller may be killed at any moment, and stopping it is no different.
 */
#pragma once

#include "syncset/base/error.h"

/* Runs until it is told to stop. If another controller serves `home`, fails with SPIN_ERROR_UNREACHABLE. */
bool controller_run(const char *home, GError **error);
