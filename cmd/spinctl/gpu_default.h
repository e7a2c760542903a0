/* What `resources.gpus` comes to where a `train` job leaves it out. */
#pragma once

#include "syncset/spec/spec.h"

/* For nodes that are connecting. */
#define NODE_PATIENCE_MS 5000

/* Whether the job has GPUs already or, if it is new, this build can use those of a Ready node that it may run on. */
bool cluster_offers_gpus(const SyncSet *spec, GPtrArray *notes);
/* The same without starting a controller: if none runs, the nodes count as Ready, with what they last had. */
bool cluster_would_offer_gpus(const SyncSet *spec, GPtrArray *notes);
/* After Nodes have been applied, which came too late for the default of the jobs beside them. */
void note_gpus_passed_over(const Specs *specs);
