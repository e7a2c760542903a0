/* What a saved model makes of a prompt. What is quick to check is checked before the weights are loaded. */
#pragma once

#include "trainer/export/loaded_model.h"

typedef struct {
    const char *text;
    const json_t *settings; /* overrides, as in settings.h */

    /* Each is called as soon as there is something to tell; the first may be NULL. */
    void (*on_text)(Text text);
    void (*on_note)(const char *sentence);
} TextRequest;

/* Both take a model that has a tokenizer, and return an object that docs/generate.md describes. */

/* The continuation of a causal model, or the answer of a seq2seq one. */
json_t *generate_text(const LoadedModel *loaded, Device *device, const TextRequest *request, GError **error);
/* `text_pair` may be NULL. */
json_t *generate_label(const LoadedModel *loaded, Device *device, const char *text, const char *text_pair,
                       GError **error);
