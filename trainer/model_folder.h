/* The files of a model as Transformers saves it. Every fault in them is a SPIN_ERROR_INPUT. */
#pragma once

#include "syncset/json.h"

/* Checks that `path`, the value of the spec's `key`, exists. */
bool model_folder_check_exists(const char *key, const char *path, GError **error);
json_t *model_folder_config(const char *folder, GError **error);
/* The paths of its safetensors files, one or the shards of an index, each with a sound header. */
GStrv model_folder_weights(const char *folder, GError **error);
