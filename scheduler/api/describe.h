/* Turns the core's jobs and nodes into what users see. It touches no file. */
#pragma once

#include "scheduler/core/cluster.h"
#include "syncset/api/status.h"

JobStatus *describe_job(const Cluster *cluster, const Job *job);
NodeState node_state(const Node *node);
NodeStatus *describe_node(const Cluster *cluster, const Node *node);
