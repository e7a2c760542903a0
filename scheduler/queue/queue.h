/* The queue decides which Pending jobs start, and where. Like the core, it reads no clock, file or global. */
#pragma once

#include "scheduler/core/core.h"

/* Acts on the core's deadlines, and places what can be placed. Call it after events, and a few times a second. */
void queue_settle(Cluster *cluster);

/* Says why a job is Pending, for g_free. */
char *queue_explain_wait(const Cluster *cluster, const Job *job);
/* Returns how many of the spec's ranks the Ready nodes could hold if they were empty. */
int64_t queue_ranks_that_could_fit(const Cluster *cluster, SyncSet *spec);
