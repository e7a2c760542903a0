/* $SPIN_HOME, which spinctl and the controller share. Strings are for g_free. */
#pragma once

#include <stdint.h>

#include "syncset/base/error.h"

#define CONTROLLER_SOCKET "spind.sock"
#define CONTROLLER_DATABASE "spin.db"
#define CONTROLLER_LOG "spind.log"

/* Creates it, private to its owner, if need be. */
char *home_open(GError **error);
char *home_blobs(const char *home);
char *home_job(const char *home, int64_t job);
/* Holds the attempt's rank-N.log files. */
char *home_attempt(const char *home, int64_t job, int64_t attempt);
/* One more than its highest rank: an earlier attempt may have had more ranks than the last. */
int home_count_logs(const char *attempt_folder);
