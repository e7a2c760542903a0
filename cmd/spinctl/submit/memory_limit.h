/* The most memory that each rank of a job can get. Whatever is unknown counts as INT64_MAX. */
#pragma once

#include "syncset/run/plan.h"

/* Goes by the nodes that the job may use, with no other job on them. It starts no controller. */
RankMemory memory_limit_on_nodes(const SyncSet *spec, int64_t ranks);
/* Whether the cluster has these NodeSpecs already, with the memory and GPUs that they give. */
bool nodes_are_applied(const GPtrArray *nodes);
