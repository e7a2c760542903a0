/* Makes a plain Transformers folder of a model and its adapter, a few rows at a time. */
#pragma once

#include "syncset/protocol/input_names.h"
#include "trainer/export/loaded_model.h"

/* `host` computes in this process's memory. The weights are written last, and atomically. */
bool merge_into_folder(const LoadedModel *loaded, Device *host, const char *folder, GError **error);
