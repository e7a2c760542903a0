/* The keys of a config.json: how a family lists them, and the checks that families share. */
#pragma once

#include "syncset/base/json.h"
#include "trainer/device/device.h"

/* No size in a configuration is larger, so two of them multiply without overflow. */
#define LARGEST_COUNT (1 << 24)

typedef enum {
    KEY_COUNT,          /* a positive integer */
    KEY_OPTIONAL_COUNT, /* the same, or null */
    KEY_POSITIVE,
    KEY_PROBABILITY, /* below 1 */
    KEY_OPTIONAL_PROBABILITY,
    KEY_FLAG,
    KEY_TEXT,
    KEY_TOKEN,          /* an id below vocab_size */
    KEY_OPTIONAL_TOKEN, /* the same, or null, or counted back from the end as in Python */
    KEY_COMPOUND,       /* checked by the family */
    KEY_INERT,          /* has no bearing on training, and is kept for Transformers */
} KeyKind;

typedef struct {
    const char *name;
    KeyKind kind;
    /*
     * The default, as JSON. Without one, a key that is missing or null is left out. An edit is seen only in keys that
     * both configurations have, so the family's `check` must then set the key if it can change the model.
     */
    const char *fallback;
    const char *alias; /* Another name that Transformers accepts, or NULL. */
} ConfigKey;

/* Sets a key that is left out. Takes the value. */
void config_imply(json_t *settings, const char *key, json_t *value);

/* These checks pass a key that is left out. */
bool config_settle_value(json_t *config, const ConfigKey *key, GError **error);
bool config_check_at_most(const json_t *config, const char *key, int most, GError **error);
bool config_check_multiple(const json_t *config, const char *key, const char *of, GError **error);

/* Reads one of Transformers' names for an activation, and refuses the others. */
bool config_activation(const json_t *config, const char *key, Activation *activation, GError **error);
