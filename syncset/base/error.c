#include "syncset/base/error.h"

#include <errno.h>

G_DEFINE_QUARK(spin_error, spin_error)

bool fail(GError **error, SpinError code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(SPIN_ERROR, code, format, arguments));
    va_end(arguments);
    return false;
}

bool fail_errno(GError **error, const char *format, ...)
{
    const char *cause = g_strerror(errno);
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *doing = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return fail(error, SPIN_ERROR_SYSTEM, "%s: %s", doing, cause);
}
