/*
 * What a view is drawn for. Everything in this folder is a pure function of its arguments and a Screen: it reads no
 * clock, file or variable, and prints nothing.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define UNLIMITED (INT_MAX / 2)

typedef enum {
    CHARSET_UTF8,
    CHARSET_UNKNOWN, /* In the C locale and in pipes, drawings are ASCII, and users' text stays UTF-8. */
    CHARSET_ASCII,   /* In another encoding UTF-8's bytes may be commands, so all but ASCII is escaped. */
} Charset;

typedef struct {
    int columns, rows; /* Both are UNLIMITED in a pipe, and so are the rows of output that may scroll. */
    Charset charset;
    bool has_colour;
    const char *folder; /* Paths below it are shown relative to it. It may be NULL. */
} Screen;

#define PIPE_SCREEN ((Screen){UNLIMITED, UNLIMITED, CHARSET_UNKNOWN})

static inline bool screen_is_terminal(const Screen *screen)
{
    return screen->columns != UNLIMITED;
}

static inline const char *screen_glyph(const Screen *screen, const char *unicode, const char *ascii)
{
    return screen->charset == CHARSET_UTF8 ? unicode : ascii;
}
