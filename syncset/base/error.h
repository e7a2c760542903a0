/* The one error domain. A code says who can mend the fault, which decides exit codes and restarts. */
#pragma once

#include "syncset/base/common.h"

#define SPIN_ERROR spin_error_quark()
GQuark spin_error_quark(void);

typedef enum {
    SPIN_ERROR_INPUT,       /* the user's spec or files; trying again cannot help */
    SPIN_ERROR_SYSTEM,      /* a disk, a process, a library */
    SPIN_ERROR_DAMAGED,     /* stored data that fails its checks */
    SPIN_ERROR_UNREACHABLE, /* a controller, node or peer that is gone or silent */
} SpinError;

/* Both set the error and return false, so that a failure is one `return` statement. */
bool fail(GError **error, SpinError code, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* A SPIN_ERROR_SYSTEM that ends with ": " and the text of errno. */
bool fail_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
