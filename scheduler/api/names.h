/* Finds what a user has named. An unknown name is a SPIN_ERROR_INPUT that suggests a known one. */
#pragma once

#include "scheduler/core/cluster.h"

/* A sweep's name is refused. */
Job *find_job(const Cluster *cluster, const char *name, GError **error);
Node *find_node(const Cluster *cluster, const char *name, GError **error);
