/* Getting the files of a launch into the gang's folder. It uses the disk, so it is for a worker. */
#pragma once

#include "agent/files/cache.h"
#include "agent/files/gang_folder.h"

/* Adds to `missing`, a file set for cache_fetch, the inputs that the node lacks. Ask again once they have come. */
bool inputs_find_missing(const GangFolder *folder, InputCache *cache, json_t *missing, GError **error);
bool inputs_place(const GangFolder *folder, GError **error);
