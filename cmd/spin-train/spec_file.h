/* Reads the spec that is to be trained with no controller. */
#pragma once

#include "syncset/spec/spec.h"

/* It lasts as long as the process. */
typedef struct {
    Specs *all;
    SyncSet *spec; /* This is the one to train. */
    const char *folder;
} SpecFile;

/*
 * `name` may be NULL if the file defines one SyncSet. A field that only a controller can honour is refused if the
 * result depends on it, and noted otherwise.
 */
bool spec_file_read(SpecFile *file, const char *path, const char *name, GError **error);
