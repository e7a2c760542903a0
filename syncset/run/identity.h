/*
 * An identity is what checkpoints must agree on to be of one run. It is two maps from settings' names to their values,
 * {"model": {...}, "experiment": {...}}, whose keys grow with the spec's fields. Only this module looks inside one.
 */
#pragma once

#include "syncset/run/plan.h"

json_t *identity_new(const SyncSet *spec, const Plan *plan);
/* Returns how far two identities differ, and adds the names of what differs to `names`, unless they are there. */
EditKind identities_compare(const json_t *a, const json_t *b, GPtrArray *names);
/* Whether a checkpoint with the one identity has weights that mean the same under the other. */
bool identities_share_a_model(const json_t *a, const json_t *b);
/* Whether they have the same micro batch and accumulation. */
bool identities_share_a_batch(const json_t *one, const json_t *other);
/* The same, where the other is that of a spec whose batch size is `auto`. */
bool identity_shares_auto_batch(const json_t *identity, const SyncSet *spec);
/* Whether `earlier` is of the first release, and has other training rows or another tokenizer than `identity`. */
bool identity_has_legacy_rows(const json_t *earlier, const json_t *identity);
/* Returns the day that its chat template printed, or NULL. */
const char *identity_template_date(const json_t *identity);
/* Returns what a batch size of `auto` chose, or NULL. It is recorded beside the two maps, and never compared. */
BatchFit *identity_batch_fit(const json_t *identity);

/* Returns the end of a field's `path` that names it in identities and messages. */
const char *setting_name(const char *path);
/* Adds a copy, unless `names` has it. */
void add_setting_name(GPtrArray *names, const char *name);
/* Whether it is the micro batch or the accumulation. */
bool setting_divides_the_batch(const char *name);
/* If a spec does, those two only say how the ranks get through the batch, and are no part of the experiment. */
bool states_global_batch(const SyncSet *spec);
bool identity_is_of_first_release(const json_t *identity);
/* Whether the earlier is of an adapter of the first release, which left frozen the tokens that the other trains. */
bool identity_has_legacy_adapter(const json_t *earlier, const json_t *identity);
/* An adapter's `trainable_token_indices`, which are JSON's null for none. It is NULL if they are not recorded. */
const json_t *identity_trained_tokens(const json_t *identity);
