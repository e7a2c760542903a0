/*
 * The settings of rotary position embeddings. Transformers 5 writes them as `rope_parameters`; they are kept as
 * `rope_theta` and `rope_scaling`, which both it and Transformers 4 read.
 */
#pragma once

#include "trainer/model/families/family.h"

#define PARTIAL_ROTARY "partial_rotary_factor"
#define ORIGINAL_LENGTH "original_max_position_embeddings"

/* For a family's `spell_out`. */
void rope_spell_out(json_t *settings);
/*
 * The same where `rope_parameters` has a mapping for each type of layer. Their bases go to the two keys, and the full
 * layers' scaling to `rope_scaling`. Whatever else it asks for stays there, for rope_settle() to refuse.
 */
void rope_spell_out_by_layer(json_t *settings, const char *full_base_key, const char *sliding_base_key);
/* For a family's `check`. As in Transformers, Phi alone has longrope and a partial rotation, and no other scaling. */
bool rope_settle(json_t *config, int head_width, bool is_phi, GError **error);

/* Whether max_position_embeddings changes the outputs, as it does where longrope takes its scale from it. */
bool rope_depends_on_max_length(const json_t *config);

Rope rope_of_base(float base, int head_width);
Rope rope_of_config(const json_t *config, int head_width);
