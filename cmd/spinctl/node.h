/* What `apply` and `node add` share. */
#pragma once

#include "syncset/spec/spec.h"

/* Applies the NodeSpecs, waits for a first connection to each, and says how they stand. Returns whether all answer. */
bool apply_nodes(const GPtrArray *nodes, bool dry_run);
