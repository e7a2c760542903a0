/* A classifier's labels in its configuration. What others read and set of them is in config.h. */
#pragma once

#include "syncset/base/json.h"

/* For a family's `spell_out` and `check`. */
void labels_spell_out(json_t *settings);
bool labels_settle(json_t *config, GError **error);
