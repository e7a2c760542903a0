/* A saved model, opened to be run or merged: a Transformers folder, an adapter with its base, or a checkpoint of
 * either. */
#pragma once

#include "trainer/export/adapter_folder.h"
#include "trainer/parallel/parameters.h"
#include "trainer/tokenizer/bundle.h"

typedef struct {
    json_t *config; /* resolved */
    Model *model;
    TokenizerBundle *tokenizer; /* NULL if it was saved without one */
    Origin origin;
    GPtrArray *notes; /* sentences for the user */

    ModelFolder folder;
    AdapterFolder adapter; /* without a path for a plain model, as is the base */
    ModelFolder base;      /* also without one if it started at random */
} LoadedModel;

/*
 * `from` and `base` are absolute paths or ids on the Hub, and are borrowed. Without `base`, an adapter's is the one
 * that it names, and must be unchanged. No weight is left to chance, but those of a base that is a seed.
 */
LoadedModel *loaded_model_open(Hub *hub, const char *from, const char *base, bool in_8bit, GError **error);
void loaded_model_free(LoadedModel *loaded);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoadedModel, loaded_model_free)

/* Where a file such as generation_config.json is, if anywhere: with the model, or else with an adapter's base. */
const ModelFolder *loaded_model_folder_of(const LoadedModel *loaded, const char *name);
/* Puts the weights on the device, as `tape` has measured that they are read. */
Parameters *loaded_model_place(const LoadedModel *loaded, const Tape *tape, Device *device, GError **error);
