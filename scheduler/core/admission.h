/* Whether a spec may have its name. */
#pragma once

#include "scheduler/core/core.h"

/* `n_new_members` is how many the same `apply` adds to the spec's sweep. */
bool core_check_name(const Cluster *cluster, const SyncSet *spec, ApplyMode mode, guint n_new_members, GError **error);
