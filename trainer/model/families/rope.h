/*
 * The settings of rotary position embeddings. Transformers 5 writes them as `rope_parameters`; they are kept as
 * `rope_theta` and `rope_scaling`, which both it and Transformers 4 read.
 */
#pragma once

#include "trainer/model/families/family.h"

/* For a family's `spell_out` and `check`. */
void rope_spell_out(json_t *settings);
bool rope_settle(json_t *config, GError **error);

Rope rope_of_config(const json_t *config, int head_width);
