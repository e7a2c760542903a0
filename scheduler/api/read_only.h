/*
 * `spind --read-only`, which answers one client from the database as it is. It takes no lock, writes nothing, reaches
 * no node and wakes no job, so completion and `plan` can ask it whether or not a controller runs.
 */
#pragma once

#include "syncset/base/error.h"

/* Takes the connected socket `fd`, and returns once the client has closed it. */
bool api_serve_read_only(const char *home, int fd, GError **error);
