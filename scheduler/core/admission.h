/* Whether a spec may have its name. Jobs and sweeps share one set of names, among all of a user's projects. */
#pragma once

#include "scheduler/core/core.h"

/* `job` is the one that has the spec's name, or NULL. */
bool core_check_name(const Cluster *cluster, const Job *job, const SyncSet *spec, ApplyMode mode, GError **error);
/* `member` is any of those that are being applied, of which `n_new` are new. */
bool core_check_sweep(const Cluster *cluster, const SyncSet *member, guint n_new, GError **error);
