/* Writes a spec as a user would, with its defaults filled in. Reading that, from any folder, gives the same spec. */
#pragma once

#include "syncset/spec/spec.h"

/* `fields` is syncset_fields or node_fields. */
json_t *spec_as_typed(const Field *fields, const json_t *canonical);
/* Returns one document, for g_free. */
char *json_to_yaml(json_t *value);
