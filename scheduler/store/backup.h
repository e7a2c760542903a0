/*
 * Backups of $SPIN_HOME: the database, the snapshots, the logs and the host keys. A job's secrets and its caller's
 * environment are never in one.
 */
#pragma once

#include "syncset/base/error.h"

/* It only reads `home`, so the controller may be running. */
bool backup_write(const char *home, const char *path, GError **error);

/*
 * Replaces the state of `home`, whose controller must have stopped, and begins a new epoch of job ids. If `home` had
 * any job, its state is first saved elsewhere, and `replaced` is set to that path, for g_free.
 */
bool backup_restore(const char *home, const char *path, char **replaced, GError **error);
