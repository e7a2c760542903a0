/* What the parts of a tokenizer.json have in common. */
#pragma once

#include "syncset/base/json.h"
#include "trainer/tokenizer/common/text.h"

#define NO_TOKEN (-1)
#define MAX_TOKEN_ID ((1 << 24) - 1)

/* The characters on both sides of a place where a text might be cut. */
typedef struct {
    gunichar before, after;
} Seam;

bool is_token_id(const json_t *value);
/* Returns true for a value that is missing, null, false, zero or "". */
bool option_is_off(const json_t *component, const char *key);
bool component_is(const json_t *component, const char *type);

/* Each refuses by name; `role` is the component's key in tokenizer.json. */
bool component_refuse(const json_t *component, const char *role, const char *supported, GError **error);
/* `known` options may have any value, `unsupported` ones must be off, and no other may be present. */
bool component_check_options(const json_t *component, const char *role, const char *const *known,
                             const char *const *unsupported, GError **error);

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})
