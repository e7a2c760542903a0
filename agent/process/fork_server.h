/*
 * Starting spin-agent anew, with the engine's libraries, takes ten times as long as an empty command; and the agent has
 * threads, so it cannot just fork. The nursery is a copy of the agent from before its first thread, and forks the
 * supervisors of commands as the agent's own children. It ends with the agent.
 */
#pragma once

#include "syncset/base/files.h"

/* Returns the socket that reaches it, or -1. */
Fd fork_server_open(void);
/* The supervisor's pid, or 0 if the nursery is gone or could not fork. */
GPid fork_server_start_supervisor(Fd fork_server, const char *setup_path, Fd output, Fd socket);
