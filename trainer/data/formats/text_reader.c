#include "trainer/data/formats/text_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "trainer/data/formats/byte_reader.h"

struct TextReader {
    char *path;
    ByteReader *bytes;
    ChunkRule rule;
    GString *pending;
    size_t given_bytes;   /* of `pending`: the last chunk */
    size_t checked_bytes; /* of `pending`: the rest is the start of a character */
    int64_t line;         /* that the next chunk begins in */
    bool began, ended;
    bool after_return; /* the last byte read was "\r" */
    bool line_is_open; /* the last chunk ended inside a line */
};

static size_t whole_lines_bytes(const void *context, Text text)
{
    const char *last = memrchr(text.begin, '\n', text_bytes(text));

    return last ? last + 1 - text.begin : 0;
}

const ChunkRule chunks_of_lines = {.settled_bytes = whole_lines_bytes, .stretch = "this line"};

static size_t all_bytes(const void *context, Text text)
{
    return text_bytes(text);
}

const ChunkRule chunks_of_characters = {.settled_bytes = all_bytes};

Text text_take_line(Text *text)
{
    const char *end = memchr(text->begin, '\n', text_bytes(*text));
    Text line = {text->begin, end ?: text->end};

    text->begin = end ? end + 1 : text->end;
    return line;
}

static int64_t count_line_ends(const char *begin, const char *end)
{
    int64_t count = 0;

    for (const char *at = begin; (at = memchr(at, '\n', end - at)); at++)
        count++;
    return count;
}

int data_file_open(const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        fail(error, SPIN_ERROR_INPUT, "cannot read %s: %s", path, g_strerror(errno));
    return fd;
}

TextReader *text_reader_open(const char *path, const ChunkRule *rule, GError **error)
{
    int fd = data_file_open(path, error);

    return fd < 0 ? NULL : text_reader_new(path, fd, rule);
}

TextReader *text_reader_new(const char *path, int fd, const ChunkRule *rule)
{
    TextReader *reader = g_new(TextReader, 1);

    *reader = (TextReader){
        .path = g_strdup(path),
        .bytes = byte_reader_new(fd),
        .rule = *rule,
        .pending = g_string_new(NULL),
        .line = 1,
    };
    return reader;
}

void text_reader_close(TextReader *reader)
{
    if (!reader)
        return;
    g_string_free(reader->pending, true);
    byte_reader_free(reader->bytes);
    g_free(reader->path);
    g_free(reader);
}

/* Turns "\r\n" and "\r" into "\n" in place, and returns the new length. */
static size_t unify_line_ends(TextReader *reader, char *data, size_t bytes)
{
    size_t kept = 0;

    if (!reader->after_return && !memchr(data, '\r', bytes))
        return bytes;
    for (size_t i = 0; i < bytes; i++) {
        char byte = data[i];

        if (byte != '\n' || !reader->after_return)
            data[kept++] = byte == '\r' ? '\n' : byte;
        reader->after_return = byte == '\r';
    }
    return kept;
}

static bool check_encoding(TextReader *reader, GError **error)
{
    const char *begin = reader->pending->str, *end = begin + reader->pending->len, *bad;
    bool valid = g_utf8_validate_len(begin + reader->checked_bytes, reader->pending->len - reader->checked_bytes, &bad);

    reader->checked_bytes = bad - begin;
    /* The next read may complete the last character. */
    if (valid || (!reader->ended && end - bad < 4))
        return true;

    bool has_zeros = memchr(bad, 0, end - bad) != NULL;

    return fail(error, SPIN_ERROR_INPUT, "%s:%" PRId64 ": the byte 0x%02X is not UTF-8 text%s; save the file as UTF-8",
                reader->path, reader->line + count_line_ends(begin, bad), (uint8_t)*bad,
                has_zeros ? " (it has zero bytes, as UTF-16, compressed and binary files do)" : "");
}

/* A long stretch is read in growing steps, since the rule looks at all of it after each. */
static bool read_more(TextReader *reader, GError **error)
{
    size_t before = reader->pending->len, got;
    size_t wanted = MAX(TEXT_CHUNK_BYTES, before / 4);
    char *room = g_string_set_size(reader->pending, before + wanted)->str + before;

    if (!byte_reader_fill(reader->bytes, room, wanted, &got, error)) {
        g_prefix_error(error, "cannot read %s: ", reader->path);
        return false;
    }
    reader->ended = got < wanted;
    g_string_truncate(reader->pending, before + unify_line_ends(reader, room, got));
    if (!reader->began && g_str_has_prefix(reader->pending->str, BYTE_ORDER_MARK))
        g_string_erase(reader->pending, 0, strlen(BYTE_ORDER_MARK));
    reader->began = true;
    return check_encoding(reader, error);
}

/* Reads until there is something to give out, but never far enough to hold a line that is over the limit. */
static bool find_cut(TextReader *reader, size_t *cut, GError **error)
{
    while (!reader->ended) {
        if (!read_more(reader, error))
            return false;

        const char *begin = reader->pending->str;
        size_t visible = MIN(reader->checked_bytes, TEXT_MAX_LINE_BYTES + strlen("\n"));

        if (reader->ended && reader->checked_bytes <= TEXT_MAX_LINE_BYTES)
            break;
        *cut = reader->rule.settled_bytes(reader->rule.context, (Text){begin, begin + visible});
        if (*cut > 0)
            return true;
        if (reader->checked_bytes > TEXT_MAX_LINE_BYTES)
            return fail(error, SPIN_ERROR_INPUT, "%s:%" PRId64 ": %s is longer than the limit of " TEXT_MAX_LINE_WORDS,
                        reader->path, reader->line, reader->rule.stretch);
    }
    *cut = reader->checked_bytes;
    return true;
}

bool text_reader_next(TextReader *reader, TextChunk *chunk, GError **error)
{
    size_t cut = 0;

    g_string_erase(reader->pending, 0, (gssize)reader->given_bytes);
    reader->checked_bytes -= reader->given_bytes;
    reader->given_bytes = 0;
    if (!find_cut(reader, &cut, error))
        return false;

    const char *begin = reader->pending->str;

    *chunk = (TextChunk){{begin, begin + cut}, reader->line};
    if (cut > 0)
        reader->line_is_open = begin[cut - 1] != '\n';
    reader->line += count_line_ends(begin, begin + cut);
    reader->given_bytes = cut;
    return cut > 0;
}

int64_t text_reader_lines(const TextReader *reader)
{
    return reader->line - 1 + reader->line_is_open;
}
