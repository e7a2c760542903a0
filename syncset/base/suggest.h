/* Help for a misspelt name. */
#pragma once

/* Returns `; did you mean "NAME"?` for the closest of `known` (a GStrv), or "" if none is close, for g_free. */
char *suggestion(const char *typed, const char *const *known);
