/* Small conveniences that all parts use. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A number that has no value: one that the user left out, or that is not known yet. */
#define UNSET (-1)

/* Builds a struct on the heap, as in `NEW(Count, 3)`. */
#define NEW(Type, ...) ((Type *)g_memdup2(&(Type){__VA_ARGS__}, sizeof(Type)))

/* Loops over a GPtrArray, which must not be NULL. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a name cannot be in parentheses. */
#define FOR_EACH(type, item, array)                          \
    for (type * item, **item##_at = (type **)(array)->pdata; \
         item##_at && item##_at < (type **)(array)->pdata + (array)->len && (item = *item##_at, true); item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Replaces a string that its holder owns, and takes `value`. */
static inline void replace_text(char **holder, char *value)
{
    g_free(*holder);
    *holder = value;
}
