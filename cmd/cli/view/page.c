#include "cmd/cli/view/page.h"

#include <string.h>

enum {
    LEAST_TEXT_CELLS = 20
};

Page page_new(Screen screen)
{
    return (Page){screen, g_string_new(NULL), g_string_new(NULL)};
}

void page_clear(Page *page)
{
    g_string_free(page->text, true);
    g_string_free(page->line, true);
}

static int room(const Page *page)
{
    return page->screen.columns - page->column;
}

static void take_ink(Page *page, Ink ink)
{
    if (!page->screen.has_colour || ink == page->ink)
        return;
    if (ink == INK_PLAIN)
        g_string_append(page->line, "\033[0m");
    else
        g_string_append_printf(page->line, page->ink == INK_PLAIN ? "\033[%dm" : "\033[0;%dm", ink);
    page->ink = ink;
}

static void put(Page *page, Ink ink, const char *escaped)
{
    g_autofree char *shown = text_cut_end(escaped, room(page), &page->screen);

    if (shown[strspn(shown, " ")])
        take_ink(page, ink);
    g_string_append(page->line, shown);
    page->column += text_cells(shown);
}

void page_add(Page *page, Ink ink, const char *format, ...)
{
    g_autofree char *text = FORMATTED(format), *escaped = text_escape_line(text, page->screen.charset);

    put(page, ink, escaped);
}

void page_pad_to(Page *page, int column)
{
    for (; page->column < MIN(column, page->screen.columns); page->column++)
        g_string_append_c(page->line, ' ');
}

void page_end_line(Page *page)
{
    g_string_truncate(page->line, strlen(g_strchomp(page->line->str)));
    take_ink(page, INK_PLAIN);
    if (++page->lines <= page->screen.rows)
        g_string_append_printf(page->text, "%s\n", page->line->str);
    g_string_truncate(page->line, 0);
    page->column = 0;
}

/* On a narrow screen an indent gives way to the text. */
static int usable_indent(const Page *page, int indent)
{
    return MIN(indent, MAX(page->screen.columns / 2, page->screen.columns - LEAST_TEXT_CELLS));
}

static void start_line(Page *page, int indent)
{
    page_end_line(page);
    page_pad_to(page, usable_indent(page, indent));
}

/* A word that no line can hold is broken where it stands; by the terminal if it can be, so that a path can be copied.
 */
static void flow_word(Page *page, Ink ink, int indent, const char *spaces_and_word)
{
    const char *word = spaces_and_word + strspn(spaces_and_word, " "), *rest = spaces_and_word;

    if (*word && text_cells(spaces_and_word) > room(page) &&
        (text_cells(word) <= page->screen.columns - usable_indent(page, indent) || word - rest >= room(page))) {
        start_line(page, indent);
        rest = word;
    }
    if (indent == 0 && page->screen.rows == UNLIMITED && *word && text_cells(rest) > room(page)) {
        take_ink(page, ink);
        g_string_append(page->line, rest);
        page->column = (page->column + text_cells(rest) - 1) % page->screen.columns + 1;
        return;
    }
    for (;; start_line(page, indent)) {
        size_t bytes = text_bytes_within(rest, room(page));
        /* Half a wide character's room is all that this screen has. */
        bool is_stuck = bytes == 0 && page->column <= usable_indent(page, indent);
        g_autofree char *piece = g_strndup(rest, is_stuck ? strlen(rest) : bytes);

        put(page, ink, piece);
        rest += strlen(piece);
        if (!*rest || !*word)
            return;
    }
}

void page_flow(Page *page, Ink ink, int indent, const char *format, ...)
{
    g_autofree char *text = FORMATTED(format);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    for (char **line = lines; *line; line++) {
        g_autofree char *escaped = text_escape_line(*line, page->screen.charset);

        if (line != lines)
            start_line(page, indent);
        for (const char *at = escaped; *at;) {
            size_t spaces = strspn(at, " ");
            g_autofree char *word = g_strndup(at, spaces + strcspn(at + spaces, " "));

            flow_word(page, ink, indent, word);
            at += strlen(word);
        }
    }
}

void page_add_whole(Page *page, Ink ink, int indent, int gap, const char *format, ...)
{
    g_autofree char *text = FORMATTED(format), *escaped = text_escape_line(text, page->screen.charset);

    if (page->column > indent && gap + text_cells(escaped) > room(page))
        start_line(page, indent);
    else if (page->column > indent)
        page_pad_to(page, page->column + gap);
    put(page, ink, escaped);
}
