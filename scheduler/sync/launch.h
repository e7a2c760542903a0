/* What a node is given to run its part of an attempt. */
#pragma once

#include "scheduler/sync/attempt_folder.h"

/* The folder must be open. Fails if the address of rank 0's node is unknown, or if the stored spec is not valid. */
Launch *launch_for_node(const Cluster *cluster, const Job *job, const char *node, const FolderContents *folder,
                        const char *blob_folder, GError **error);
