/* Finding a rank's processes, wherever they have moved. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* In the environment of all that a rank starts: "GANG_TOKEN/RANK/". */
#define RANK_TOKEN_VARIABLE "SPIN_RANK_TOKEN"

/* For a subreaper: kills and reaps all its descendants, and returns when none is left. */
void kill_descendants(void);
/* Kills all processes whose token starts with `prefix`, for when their keeper is gone. */
void kill_by_token(const char *prefix);
/* Whether a signal such as SIGSTOP has stopped it. */
bool process_is_frozen(pid_t pid);
