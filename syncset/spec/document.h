/* A YAML document on its way to becoming a spec. */
#pragma once

#include "syncset/spec/spec.h"

typedef struct {
    Source source;
    const YamlNode *root; /* It is NULL for canonical JSON. */
    GError **error;
} Document;

#define REFUSE(document, ...) fail_at_field((document)->error, &(document)->source, (document)->root, __VA_ARGS__)

static inline void set_default(json_t *section, const char *key, json_t *value)
{
    json_object_set(section, key, json_object_get(section, key) ?: value);
    json_decref(value);
}

/* Checks that the data's fields go with the task and with each other. */
bool check_data(const Document *document, const TrainSpec *train);
/* Puts what other arguments and the DeepSpeed config imply into `set`. */
bool settle_train_arguments(const Document *document, const SyncSet *set);
bool check_train(const Document *document, const SyncSet *set);
/* Writes the defaults into the canonical form, where two ways to say one thing become one. */
void settle_train_defaults(const SyncSet *set, json_t *spec);
