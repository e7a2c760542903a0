/* Deletes the snapshots and logs in $SPIN_HOME that no job needs. */
#pragma once

#include "scheduler/core/cluster.h"

void tidy_home(const char *home, const Cluster *cluster);
