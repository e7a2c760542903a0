/* Finding a rank's processes, wherever they have moved. */
#pragma once

#include <sys/types.h>

#include "syncset/base/common.h"

/* All that a rank starts inherits this, set to "GANG_TOKEN/RANK/". */
#define RANK_TOKEN_VARIABLE "SPIN_RANK_TOKEN"

/* Returns a file of /proc/PID for g_free, or NULL with errno set. `bytes` may be NULL. */
char *process_file(pid_t pid, const char *name, size_t *bytes);
/* Sums `count` numbers of /proc/PID/stat from field `first`, counting from the state. Returns -1 without them. */
int64_t process_stat_sum(pid_t pid, int first, int count);
/* These two return 0 and false if there is no such process. */
pid_t process_parent(pid_t pid);
bool process_is_younger_than(pid_t pid, int seconds);
bool process_descends_from(pid_t pid, pid_t ancestor);
/* Returns a GArray of pid_t, with parents before their children. */
GArray *process_descendants(pid_t ancestor);

/* A file with several writers has the greatest of their modes. */
typedef enum {
    WRITE_NONE,
    WRITE_APPEND,
    WRITE_ANYWHERE,
} WriteMode;

/*
 * Adds to `files`, which owns its keys, what follows `prefix` in each path that the process has open or mapped for
 * writing. The value is a WriteMode.
 */
void process_list_writes(pid_t pid, const char *prefix, GHashTable *files);

/* Kills and reaps all descendants of this process, which must be a subreaper, and returns when none is left. */
void kill_descendants(void);
/* Kills all processes whose token starts with `prefix`, for when their supervisor is gone. It may take a second. */
void kill_by_token(const char *prefix);
/* Moves this process to the CPUs with these int64_t ids, if there are any. It is safe between fork and exec. */
void process_pin(void *cpus);
/* Gives this new child its own process group and its CPUs, and has it die with its parent. It is safe after vfork. */
void process_become_rank(pid_t supervisor, GArray *cpus);
/* Returns whether a signal such as SIGSTOP has stopped it. */
bool process_is_frozen(pid_t pid);
