/* Finding a command's program, and saying why it cannot run. The kernel's errno seldom names the true cause. */
#pragma once

#include "syncset/base/common.h"

/* A shell exits with these when it cannot start a command. */
enum {
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127,
};

/* Returns the files that a shell with this PATH would try to run, in order. */
GStrv program_paths(const char *name, const char *search_path);
/* Returns whether the file is text, which a shell runs itself if the kernel will not. It is safe after vfork. */
bool program_is_text(const char *path);
/*
 * Returns what is wrong with a program that was to start in the current folder, and ended with `exit_code`. The text is
 * for g_free. It is NULL if nothing is wrong.
 */
char *program_fault(const char *name, const char *search_path, int exit_code);
