/* The files of a model as Transformers saves it, here or on the Hub. Every fault in them is a SPIN_ERROR_INPUT. */
#pragma once

#include "trainer/hub/hub.h"

#define GENERATION_CONFIG "generation_config.json"

/* Borrows from the spec and the hub. */
typedef struct {
    const char *path;
    const char *label; /* for messages */
    HubRepo *repo;     /* NULL for a local folder; else `path` holds only what has been fetched */
} ModelFolder;

/* `from` and `revision` are those of the spec's `section`. */
bool model_folder_open(ModelFolder *folder, Hub *hub, const char *section, const char *from, const char *revision,
                       GError **error);
bool model_folder_has(const ModelFolder *folder, const char *name);
/* Puts the file at the folder's path, if the model has it. */
bool model_folder_fetch(const ModelFolder *folder, const char *name, GError **error);

json_t *model_folder_config(const ModelFolder *folder, GError **error);
/* The paths of its safetensors files, one or the shards of an index, each with a sound header. */
GStrv model_folder_weights(const ModelFolder *folder, GError **error);
