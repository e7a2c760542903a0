/* Finding a rank's processes, wherever they have moved. */
#pragma once

#include <sys/types.h>

#include "syncset/base/json.h"

/* In the environment of all that a rank starts: "GANG_TOKEN/RANK/". */
#define RANK_TOKEN_VARIABLE "SPIN_RANK_TOKEN"

/* A file of /proc/PID, for g_free; NULL, with errno set, if it cannot be read. `bytes` may be NULL. */
char *process_file(pid_t pid, const char *name, size_t *bytes);
/* The sum of `count` numbers of /proc/PID/stat, from field `first`, counting from the state; -1 if it has none. */
int64_t process_stat_sum(pid_t pid, int first, int count);
/* 0 if there is no such process. */
pid_t process_parent(pid_t pid);
/* False if there is no such process. */
bool process_is_younger_than(pid_t pid, int seconds);
bool process_descends_from(pid_t pid, pid_t ancestor);
/* A GArray of pid_t, parents before their children. */
GArray *process_descendants(pid_t ancestor);
/* Sets in `files` what follows `prefix` in each path that it has open or mapped to write: true if all only append. */
void process_list_writes(pid_t pid, const char *prefix, json_t *files);

/* For a subreaper: kills and reaps all its descendants, and returns when none is left. */
void kill_descendants(void);
/* Kills all processes whose token starts with `prefix`, for when their supervisor is gone. */
void kill_by_token(const char *prefix);
/* Moves this process to the CPUs with these int64_t ids, if there are any. It is safe between fork and exec. */
void process_pin(void *cpus);
/* Whether a signal such as SIGSTOP has stopped it. */
bool process_is_frozen(pid_t pid);
