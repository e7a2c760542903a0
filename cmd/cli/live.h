/*
 * Lines at the bottom of a terminal that are drawn over and over. Whichever signal ends or suspends the program, the
 * terminal gets its cursor and its echo back, with the last frame left on it.
 */
#pragma once

#include "cmd/cli/terminal.h"

#define REDRAW_US (200 * 1000)

/* An empty frame, of the size that the terminal has now. */
Page live_page(int fd);
void live_show(int fd, const Page *frame);
/* The same on the terminal's alternate screen, where a frame that fills it never reaches the scrollback. */
void live_show_alone(int fd, const Page *frame);
/* Before anything else is printed: the frame is removed, or else stays as ordinary output. */
void live_erase(void);
void live_keep(void);

/* The line with which Ctrl-C ends the program from now on. */
void on_interrupt_say(const char *format, ...) G_GNUC_PRINTF(1, 2);
