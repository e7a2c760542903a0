/* Jobs and nodes as users see them. The keys are part of the contract with users: add, never change. */
#pragma once

#include "scheduler/core/cluster.h"

json_t *describe_job(const Cluster *cluster, const Job *job);
/* Apart, since it changes with every tick of the clock. */
json_t *describe_usage(const Cluster *cluster, const Job *job);
const char *node_state(const Node *node);
json_t *describe_node(const Cluster *cluster, const Node *node);
