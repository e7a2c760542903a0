/* What an SSH channel runs: a relay to the agent, which is started apart from the login so that it outlives it. */
#pragma once

#include "syncset/base/error.h"

/* Joins standard input and output to the agent that serves `folder`, and starts that agent if there is none. */
bool agent_attach(const char *folder, GError **error);
