/* Compares and lists the names of columns. */
#pragma once

#include <stdbool.h>

/* Compares names, ignoring letter case and whether accents are composed. */
bool same_but_for_case(const char *first, const char *second);
/* Returns true if `path` is the column `name`, or one nested in it, in any letter case. */
bool column_holds(const char *name, const char *path);
/* Returns "a, b, c" for g_free, short enough for a message however many and long the names are. */
char *join_names(const char *const *names);
/* Returns the name without the white space around it, for g_free. */
char *trim_name(const char *name);
/* Returns the name, or the start of a long one, for g_free. */
char *shorten_name(const char *name);
