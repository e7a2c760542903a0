/* What checkpoints must agree on to be of one run: {"model": {...}, "experiment": {...}}, by the settings' names. */
#pragma once

#include "syncset/run/plan.h"

json_t *identity_new(const SyncSet *spec, const Plan *plan);
/* How far two identities differ. The names of what differs are added to `names`, unless they are there. */
EditKind identities_compare(const json_t *a, const json_t *b, GPtrArray *names);
/* Whether a checkpoint with the one identity has weights that mean the same under the other. */
bool identities_share_a_model(const json_t *a, const json_t *b);
/* Whether they have the same micro batch and accumulation. */
bool identities_share_a_batch(const json_t *one, const json_t *other);

/* A field's name in identities and messages; a part of `path`. */
const char *setting_name(const char *path);
/* Unless `names` has it. */
void add_setting_name(GPtrArray *names, const char *name);
/* Whether it is the micro batch or the accumulation. */
bool setting_divides_the_batch(const char *name);
/* Then those two only say how the ranks get through the batch, and are no part of the experiment. */
bool states_global_batch(const SyncSet *spec);
