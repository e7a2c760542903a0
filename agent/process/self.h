/* Running this very program again, even if its file has since been replaced. */
#pragma once

#include "syncset/base/json.h"

/* Notes how this program was run. Call it from `main`, before the others. */
void self_init(int argc);
/*
 * Returns the arguments, for G_SPAWN_FILE_AND_ARGV_ZERO, that run it with a verb and a path. It also finds libraries in
 * `library_folders`, which may be NULL.
 */
GStrv self_command(const char *library_folders, const char *verb, const char *path);

/* Works like g_environ_setenv for each member of `variables`, which may be NULL. */
GStrv environ_update(GStrv environment, json_t *variables);
