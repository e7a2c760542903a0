/* Finds what a user has named. An unknown name is a SPIN_ERROR_INPUT that suggests a known one. */
#pragma once

#include "scheduler/api/call.h"

/* A sweep's name is refused. */
Job *find_job(const Call *call, const char *name, GError **error);
Node *find_node(const Cluster *cluster, const char *name, GError **error);

/* Brings into the cluster every job at rest whose output_dir is at or under `folder`. */
bool load_jobs_within(const Call *call, const char *folder, GError **error);
