/* Writes a spec as a user would, with its defaults filled in. Reading the text, from any folder, gives the same spec.
 */
#pragma once

#include "syncset/spec/spec.h"

/* Both return text for g_free. */
char *syncset_to_yaml(const SyncSet *set);
char *node_spec_to_yaml(const NodeSpec *node);
