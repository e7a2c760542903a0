/* The ways in which the program spin-agent is run. `self` is the start of a command line that runs it again. */
#pragma once

#include "syncset/base/error.h"

/* Joins standard input and output to the agent that serves `folder`, starting it, detached, if there is none. */
bool agent_attach(const char *folder, char *const *self, GError **error);

#define PROBE_SECONDS 180

/* Prints, as a line of JSON, what a rank would find with this environment. Tests the visible GPU, if there is one. */
void agent_probe_gpu(const char *verdicts);

/* Keeps one rank, as the file `setup` describes it, and talks to the agent on descriptor 3. */
bool agent_supervise_rank(const char *setup, GError **error);
