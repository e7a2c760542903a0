/*
 * A supervisor is the small parent of one rank. It measures it, adopts whatever the rank leaves behind, and kills it
 * all when the rank ends or the agent does.
 */
#pragma once

#include "syncset/base/error.h"

/* Runs the rank that SETUP_FD describes. `name` is for an error. SUPERVISOR_FD and RANK_REPORTS_FD must be open too. */
bool supervise_rank(const char *name, GError **error);
