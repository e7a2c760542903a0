/* Slow work, off the main loop. */
#pragma once

#include "syncset/base/error.h"

/* Runs `work` on a thread, then `done`, which may be NULL, on the main loop with the error that `work` set. */
void run_in_background(bool (*work)(void *data, GError **error), void (*done)(void *data, const GError *error),
                       void *data);
/* For a file or folder that nothing needs any more; failures leave it for a later sweep. */
void remove_in_background(const char *path);
