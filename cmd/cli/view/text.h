/* Text on its way to a terminal: made harmless, measured in cells, and cut to fit. */
#pragma once

#include <glib.h>

#include "cmd/cli/view/screen.h"

/*
 * Appends the text with every character that could command a terminal or reorder a line written as JSON writes it
 * (\u001b), and bytes that are not UTF-8 as \xff. Line feeds and tabs stay. Escaping twice changes nothing.
 */
void text_escape(GString *out, const char *text, size_t bytes, Charset charset);
/* The same for what must stay on one line; for g_free. */
char *text_escape_line(const char *text, Charset charset);
/* The same for a program's output, which keeps its returns, its backspaces and, where the screen has them, colours. */
void text_escape_output(GString *out, const char *text, size_t bytes, const Screen *screen);
/* Turns each carriage return into a line feed, since a progress bar in a program's last output has many. */
char *text_unfold_returns(const char *text);
/* The bytes that are left without a last character that is still incomplete. */
size_t text_whole_bytes(const char *text, size_t bytes);

/* These take escaped text. */
int text_cells(const char *text);
/* The bytes of the longest start that fits. */
size_t text_bytes_within(const char *text, int cells);
/* These put "…" for what does not fit, at the end or in the middle. The result is for g_free. */
char *text_cut_end(const char *text, int cells, const Screen *screen);
char *text_cut_middle(const char *text, int cells, const Screen *screen);

/* Returns `path`, or its end if it is below the screen's folder. */
const char *path_on_screen(const char *path, const Screen *screen);
