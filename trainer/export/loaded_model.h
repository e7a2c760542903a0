/* A saved model, opened to be run or merged: a Transformers folder, an adapter with its base, or a checkpoint. */
#pragma once

#include "trainer/export/adapter_folder.h"
#include "trainer/parallel/parameters.h"
#include "trainer/tokenizer/bundle.h"

typedef struct {
    json_t *config; /* resolved; that of the model with its adapter merged in */
    Model *model;
    TokenizerBundle *tokenizer; /* NULL if it was saved without one */
    Origin origin;
    GPtrArray *notes; /* sentences for the user */

    ModelFolder folder;
    AdapterFolder adapter; /* All zero for a plain model. */
    ModelFolder base;      /* It has no path for a plain model, or if the base started at random. */
} LoadedModel;

typedef enum {
    WEIGHTS_AS_TRAINED, /* in 4 bits under an adapter that was trained on such, and else as they are stored */
    WEIGHTS_UNQUANTIZED,
    WEIGHTS_IN_8BIT,
    WEIGHTS_IN_4BIT,
} WeightsChoice;

/*
 * `from` and `base` are absolute paths or ids on the Hub, and are borrowed. Without `base`, an adapter's base is the
 * one that it names, and must be unchanged. It fails if any weight is missing, unless the base was drawn from a seed.
 */
LoadedModel *loaded_model_open(Hub *hub, const char *from, const char *base, WeightsChoice weights, GError **error);
void loaded_model_free(LoadedModel *loaded);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoadedModel, loaded_model_free)

/* Where a file such as generation_config.json is, if anywhere: with the model, or else with an adapter's base. */
const ModelFolder *loaded_model_folder_of(const LoadedModel *loaded, const char *name);
/* Puts the weights on the device, as `tape` has measured that they are read. */
Parameters *loaded_model_place(const LoadedModel *loaded, const Tape *tape, Device *device, GError **error);
