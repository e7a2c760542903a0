/*
 * The limit on open files. Most logins have a soft limit of 1024, which a daemon with hundreds of jobs outgrows. Users'
 * programs must still get it, since select() breaks on higher descriptors.
 */
#pragma once

#include <stdint.h>

/* Raises the soft limit to the hard one, and returns the limit that now holds. */
int64_t open_files_raise(void);
/* Puts back what open_files_raise found, if it was called. It is safe between fork and exec. */
void open_files_restore(void);
