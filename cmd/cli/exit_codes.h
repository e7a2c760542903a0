/* The exit codes are part of the contract with users. */
#pragma once

#include "syncset/base/error.h"

enum {
    EXIT_DONE = 0,
    EXIT_JOB_FAILED = 1, /* A job failed or was cancelled, or the system failed. */
    EXIT_BAD_INPUT = 2,
    EXIT_NO_ANSWER = 3, /* The time ran out, or the controller cannot be reached. */
};

static inline int exit_code_for(const GError *error)
{
    if (g_error_matches(error, SPIN_ERROR, SPIN_ERROR_UNREACHABLE))
        return EXIT_NO_ANSWER;
    return error->domain == G_OPTION_ERROR || g_error_matches(error, SPIN_ERROR, SPIN_ERROR_INPUT) ? EXIT_BAD_INPUT
                                                                                                   : EXIT_JOB_FAILED;
}
