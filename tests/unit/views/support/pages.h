/* What the tests of views share. */
#pragma once

#include "cmd/cli/view/jobs.h"

#define TERMINAL(columns) ((Screen){(columns), UNLIMITED, CHARSET_UTF8})
/* Wide characters, a combining accent, a command to clear the screen, its one-byte form, and a line end. */
#define UNRULY "東京 e\u0301\033[2J\xc2\x9b\n"

/* Nothing but colours commands the terminal, no line is too wide or ends in a colour, and there are not too many. */
void assert_is_tidy(const Page *page);
/* Calls `draw` for pages of many sizes, charsets and colours, and asserts that of each. */
void assert_is_tidy_everywhere(void (*draw)(Page *page, void *data), void *data);
