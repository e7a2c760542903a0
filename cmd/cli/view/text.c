#include "cmd/cli/view/text.h"

#include <string.h>

#define INCOMPLETE ((gunichar)-2)

static bool reorders_lines(gunichar character)
{
    return (character >= 0x2028 && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
}

static bool is_harmless(gunichar character, Charset charset)
{
    return charset != CHARSET_ASCII && !g_unichar_iscntrl(character) && !reorders_lines(character);
}

void text_escape(GString *out, const char *text, size_t bytes, Charset charset)
{
    for (const char *at = text, *end = text + bytes; at < end;) {
        if (g_ascii_isprint(*at) || *at == '\n' || *at == '\t') {
            g_string_append_c(out, *at++);
            continue;
        }

        gunichar character = *at ? g_utf8_get_char_validated(at, end - at) : 0;
        if (character >= INCOMPLETE) {
            g_string_append_printf(out, "\\x%02x", (guchar)*at++);
            continue;
        }
        if (is_harmless(character, charset))
            g_string_append_unichar(out, character);
        else if (character <= 0xffff)
            g_string_append_printf(out, "\\u%04x", character);
        else
            g_string_append_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10), 0xdc00 + (character & 0x3ff));
        at = g_utf8_next_char(at);
    }
}

char *text_escape_line(const char *text, Charset charset)
{
    /* These stand in for the characters that our own messages and GLib's use. */
    static const char *const signs[][2] = {{"\\u00a0", " "}, {"\\u00d7", "x"}, {"\\u201c", "\""}, {"\\u201d", "\""}};
    GString *line = g_string_new(NULL);

    text_escape(line, text, strlen(text), charset);
    for (size_t i = 0; charset == CHARSET_ASCII && i < G_N_ELEMENTS(signs); i++)
        g_string_replace(line, signs[i][0], signs[i][1], 0);
    g_string_replace(line, "\n", "\\n", 0);
    return g_strdelimit(g_string_free(line, false), "\t", ' ');
}

/* Measures a sequence that sets a colour (m), erases a line (K) or goes up (A). Any other text gives 0. */
static size_t familiar_sequence_bytes(const char *at, const char *end)
{
    if (end - at < 3 || at[0] != '\033' || at[1] != '[')
        return 0;

    const char *last = at + 2;
    while (last < end - 1 && (g_ascii_isdigit(*last) || *last == ';'))
        last++;
    return *last == 'm' || *last == 'K' || *last == 'A' ? last + 1 - at : 0;
}

void text_escape_output(GString *out, const char *text, size_t bytes, const Screen *screen)
{
    const char *plain = text, *end = text + bytes;
    bool coloured = false;

    for (const char *at = text; at < end;) {
        bool goes_back = *at == '\r' || *at == '\b';
        size_t length = goes_back ? 1 : familiar_sequence_bytes(at, end);

        if (length == 0) {
            at++;
            continue;
        }
        text_escape(out, plain, at - plain, screen->charset);
        if (goes_back || (screen->has_colour && at[length - 1] != 'A'))
            g_string_append_len(out, at, (gssize)length);
        coloured |= screen->has_colour && at[length - 1] == 'm';
        plain = at += length;
    }
    text_escape(out, plain, end - plain, screen->charset);
    g_string_append(out, coloured ? "\033[0m" : "");
}

char *text_unfold_returns(const char *text)
{
    GString *unfolded = g_string_new(text);

    g_string_replace(unfolded, "\r\n", "\n", 0);
    return g_strchomp(g_strdelimit(g_string_free(unfolded, false), "\r", '\n'));
}

size_t text_whole_bytes(const char *text, size_t bytes)
{
    for (size_t tail = 1; tail <= MIN(bytes, 3); tail++)
        if ((guchar)text[bytes - tail] >= 0xc0)
            return g_utf8_get_char_validated(text + bytes - tail, (gssize)tail) == INCOMPLETE ? bytes - tail : bytes;
    return bytes;
}

static int cells_of_first(const char *text)
{
    if (g_ascii_isprint(*text))
        return 1;

    gunichar character = g_utf8_get_char(text);
    return g_unichar_iszerowidth(character) ? 0 : 1 + g_unichar_iswide(character);
}

int text_cells(const char *text)
{
    int cells = 0;

    for (; *text; text = g_utf8_next_char(text))
        cells += cells_of_first(text);
    return cells;
}

size_t text_bytes_within(const char *text, int cells)
{
    const char *at = text;

    while (*at && (cells -= cells_of_first(at)) >= 0)
        at = g_utf8_next_char(at);
    return at - text;
}

static char *cut(const char *text, int cells, int tail_cells, const Screen *screen)
{
    int left = text_cells(text);
    const char *tail = text;

    if (left <= cells)
        return g_strdup(text);
    if (cells <= 0)
        return g_strdup("");
    for (; *tail && (left > tail_cells || cells_of_first(tail) == 0); tail = g_utf8_next_char(tail))
        left -= cells_of_first(tail);
    return g_strdup_printf("%.*s%s%s", (int)text_bytes_within(text, cells - 1 - left), text,
                           screen_glyph(screen, "…", "~"), tail);
}

char *text_cut_end(const char *text, int cells, const Screen *screen)
{
    return cut(text, cells, 0, screen);
}

char *text_cut_middle(const char *text, int cells, const Screen *screen)
{
    return cut(text, cells, cells / 2, screen);
}

const char *path_on_screen(const char *path, const Screen *screen)
{
    bool is_below = screen->folder && g_str_has_prefix(path, screen->folder) && path[strlen(screen->folder)] == '/';

    return is_below ? path + strlen(screen->folder) + 1 : path;
}
