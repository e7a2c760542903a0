#include "cmd/spin-dashboard/log_window.h"

#include "syncset/protocol/log_file.h"

enum {
    WINDOW_BYTES = 32 << 10,
    LONGEST_CHARACTER = 4,
};

int64_t ask_log_size(Client *client, OfAttempt attempt, int64_t rank, int *ranks, GError **error)
{
    g_autoptr(LogSizes) sizes = client_call(client, METHOD_list_logs, &attempt, error);

    if (!sizes)
        return UNSET;
    *ranks = (int)sizes->bytes->len;
    return rank < *ranks ? g_array_index(sizes->bytes, int64_t, rank) : 0;
}

static bool is_inside_a_character(const char *at)
{
    return (*at & 0xC0) == 0x80;
}

/* Finds where to begin in text that was cut from a log: at a line, else at a progress bar's state, else at a character.
 */
static const char *first_boundary(const char *text, const char *end)
{
    const char *line_end = memchr(text, '\n', (end - text) / 2), *state = memchr(text, '\r', (end - text) / 2);

    if (line_end || state)
        return line_end ? line_end + 1 : state;
    for (int i = 1; i < LONGEST_CHARACTER && text < end && is_inside_a_character(text); i++)
        text++;
    return text;
}

/* Likewise finds where to end in a line that fills a window. */
static const char *last_boundary(const char *end)
{
    const char *state = memrchr(end - WINDOW_BYTES / 2, '\r', WINDOW_BYTES / 2);

    if (state)
        return state;
    end--;
    for (int i = 1; i < LONGEST_CHARACTER && is_inside_a_character(end); i++)
        end--;
    return end;
}

static json_t *text_between(const char *first, const char *end)
{
    g_autofree char *valid = g_utf8_make_valid(first, end - first);

    return json_string(valid);
}

/* A gap is a window of its own, whichever way the reader comes to it. */
static json_t *gap_window(int64_t from, int64_t to, int64_t size, int ranks)
{
    g_autofree char *text = describe_log_gap(to - from);

    return json_pack("{s:s, s:n, s:I, s:I, s:I, s:i}", "text", text, "unfinished", "from", (json_int_t)from, "to",
                     (json_int_t)to, "size", (json_int_t)size, "ranks", ranks);
}

json_t *log_window(Client *client, OfAttempt attempt, int64_t rank, int64_t from, int64_t before, GError **error)
{
    int ranks = 0;
    int64_t size = ask_log_size(client, attempt, rank, &ranks, error);
    int64_t limit = from != UNSET || before == UNSET ? size : MIN(before, size);
    int64_t asked = from != UNSET ? MIN(from, size) : MAX(limit - WINDOW_BYTES, 0);
    g_autoptr(GString) window = g_string_new(NULL);
    LogRange range = {attempt, rank, asked, MIN(limit - asked, WINDOW_BYTES)};
    int64_t offset = size == UNSET ? UNSET : client_read_log(client, range, window, error);

    if (offset == UNSET)
        return NULL;
    if (offset > asked && (from != UNSET || offset >= limit))
        return from != UNSET ? gap_window(asked, offset, size, ranks) : gap_window(LOG_HEAD_BYTES, limit, size, ranks);

    const char *text = window->str;
    int64_t bytes = MIN((int64_t)window->len, limit - offset);
    const char *end = text + bytes;
    const char *first = from == UNSET && offset && offset == asked ? first_boundary(text, end) : text;
    const char *line_end = memrchr(first, '\n', end - first);
    bool reaches_the_end = offset + bytes == size;
    const char *cut = !reaches_the_end && (from == UNSET || bytes < WINDOW_BYTES) ? end
                      : line_end                                                  ? line_end + 1
                      : bytes < WINDOW_BYTES                                      ? first
                                                                                  : last_boundary(end);

    return json_pack("{s:o, s:o, s:I, s:I, s:I, s:i}", "text", text_between(first, cut), "unfinished",
                     reaches_the_end ? text_between(cut, end) : json_null(), "from",
                     (json_int_t)offset + (first - text), "to", (json_int_t)offset + (cut - text), "size",
                     (json_int_t)size, "ranks", ranks);
}
