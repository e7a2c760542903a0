/* `layer_types`, which says of each layer whether its attention has a sliding window. */
#pragma once

#include "trainer/model/families/config_keys.h"

#define LAYER_TYPES "layer_types"

/* For a family's `spell_out`: settings that have one of the keys, which end with NULL, drop a list from elsewhere. */
void layer_types_follow(json_t *settings, const char *const *keys);
/* Passes a list that is left out or null. */
bool layer_types_check(const json_t *config, GError **error);
/* `without_list` is the answer if there is no list. */
bool layer_is_sliding(const json_t *config, int layer, bool without_list);
