/* libyaml says where it gave up, in its own terms. This names what the writer probably did. */
#pragma once

#include <stddef.h>

#define NO_BREAK_SPACE "\u00a0"
#define NO_BREAK_SPACE_HINT "found a no-break space, as text copied from a page has; type a plain space in its place"

/* `line` counts from 1, and moves to the slip if that is earlier. NULL if none is found. */
const char *yaml_find_syntax_hint(const char *text, size_t bytes, const char *problem, int *line);
