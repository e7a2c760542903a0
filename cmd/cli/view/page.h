/* Lines for a Screen. Whatever is added is escaped, and a page fits its screen. */
#pragma once

#include "cmd/cli/view/text.h"

/* Each value is the colour's number in an ANSI escape sequence. */
typedef enum {
    INK_PLAIN = 0,
    INK_BOLD = 1,
    INK_FAINT = 2,
    INK_RED = 31,
    INK_GREEN,
    INK_YELLOW,
    INK_BLUE,
    INK_MAGENTA,
    INK_CYAN,
} Ink;

typedef struct {
    Screen screen;
    GString *text;     /* The lines that have been ended, and fit. */
    GString *line;     /* The line that is being written. */
    int column, lines; /* Lines that did not fit count too. */
    Ink ink;
} Page;

Page page_new(Screen screen);
void page_clear(Page *page);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Page, page_clear)

/* Adds to the line, and cuts what does not fit. */
void page_add(Page *page, Ink ink, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Adds to the line, and goes on in further ones, which start at the column `indent`, between words if it can. */
void page_flow(Page *page, Ink ink, int indent, const char *format, ...) G_GNUC_PRINTF(4, 5);
/* Adds `gap` spaces and the text, or else starts a line at `indent` for it. */
void page_add_whole(Page *page, Ink ink, int indent, int gap, const char *format, ...) G_GNUC_PRINTF(5, 6);
void page_pad_to(Page *page, int column);
void page_end_line(Page *page);

static inline int page_rows_left(const Page *page)
{
    return page->screen.rows - page->lines;
}

/* The arguments that follow `format`, in a variadic function, as a string for g_free. */
#define FORMATTED(format)                                      \
    ({                                                         \
        va_list arguments;                                     \
        va_start(arguments, format);                           \
        char *formatted = g_strdup_vprintf(format, arguments); \
        va_end(arguments);                                     \
        formatted;                                             \
    })
