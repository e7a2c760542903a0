/*
 * $SPIN_HOME, which belongs to the controller. Clients use only its socket, and the blob folder for their snapshots.
 * Strings are for g_free.
 */
#pragma once

#include <stdint.h>

#include "syncset/base/error.h"

#define CONTROLLER_SOCKET "spind.sock"
#define CONTROLLER_DATABASE "spin.db"
#define CONTROLLER_LOG "spind.log"

/* Returns its path. It is created, private to its owner, if need be. */
char *home_open(GError **error);
/* Returns whether no controller has stored anything there yet. */
bool home_is_new(const char *home);
char *home_blobs(const char *home);
char *home_job(const char *home, int64_t job);
/* Holds the attempt's rank-N.log files. */
char *home_attempt(const char *home, int64_t job, int64_t attempt);
char *home_log(const char *attempt_folder, int64_t rank);
/* Returns one more than its highest rank, since an earlier attempt may have had more ranks than the last. */
int home_count_logs(const char *attempt_folder);
