/*
 * The shell around the core: one main loop that turns sockets, threads and the clock into events, commits what the core
 * makes of them, and only then acts. It may be killed at any moment; stopping it is no different.
 */
#pragma once

#include "syncset/base/error.h"

/* Runs until it is told to stop. If another controller serves `home`, fails with SPIN_ERROR_UNREACHABLE. */
bool controller_run(const char *home, GError **error);
