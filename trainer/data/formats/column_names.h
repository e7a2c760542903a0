/* Comparing and listing the names of columns. */
#pragma once

#include <stdbool.h>

/* And for whether accents are composed. */
bool same_but_for_case(const char *first, const char *second);
/* True if `path` is the column `name`, or one nested in it, in any letter case. */
bool column_holds(const char *name, const char *path);
/* "a, b, c", short enough for a message however many and long they are; for g_free. */
char *join_names(const char *const *names);
/* Without the white space around it; for g_free. */
char *trim_name(const char *name);
/* The start of a long text; for g_free. */
char *shorten_name(const char *name);
