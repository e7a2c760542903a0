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
#define HOME_KNOWN_HOSTS "known_hosts"
#define HOME_RESTORING "restoring" /* A backup is unpacked into this folder. */

/* Returns its path. It is created, private to its owner, if need be. One that another machine is using is refused. */
char *home_open(GError **error);
/*
 * Makes this process the only one to change it, until the process ends. If another has it, that is a
 * SPIN_ERROR_UNREACHABLE. Locks may not reach other machines, so it is also marked as this machine's.
 */
bool home_lock(const char *home, GError **error);
/* Removes that mark, so that another machine that shares the folder may run the controller. */
void home_leave_machine(const char *home);
/* Returns false for a network or FUSE file system, or any other that is not known to be local. */
bool folder_is_on_local_disk(const char *folder);

/* Returns whether no controller has stored anything there yet. */
bool home_is_new(const char *home);
char *home_blobs(const char *home);
char *home_job(const char *home, int64_t job);
/* Holds the attempt's rank-N.log files. */
char *home_attempt(const char *home, int64_t job, int64_t attempt);
char *home_log(const char *attempt_folder, int64_t rank);
/* Returns one more than its highest rank, since an earlier attempt may have had more ranks than the last. */
int home_count_logs(const char *attempt_folder);
