#include "trainer/data/formats/cells.h"

#include <csv.h>
#include <inttypes.h>

enum {
    STRICT = CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL,
    LENIENT = CSV_REPALL_NL,
    GROWTH_BYTES = 256 << 10, /* libcsv grows its buffer by a fixed step */
};

typedef struct {
    const char *path;
    Dialect dialect;
    struct csv_parser parser;
    GString *cells;
    CellRow row;
    bool row_has_ended;
} CellReader;

static void cell_reader_clear(CellReader *reader)
{
    csv_free(&reader->parser);
    g_string_free(reader->cells, true);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CellReader, cell_reader_clear)

static void add_cell(void *content, size_t bytes, void *data)
{
    CellReader *reader = data;
    const char *begin = content ?: "";

    g_string_append_c(g_string_append_len(reader->cells, begin, (gssize)bytes), '\0');
    reader->row.count++;
    reader->row.filled += !text_is_blank((Text){begin, begin + bytes});
}

static void end_row(int line_end, void *data)
{
    ((CellReader *)data)->row_has_ended = true;
}

static int is_never_padding(unsigned char byte)
{
    return false;
}

static int is_space(unsigned char byte)
{
    return byte == ' ';
}

static size_t feed(CellReader *reader, Text text)
{
    return csv_parse(&reader->parser, text.begin, text_bytes(text), add_cell, end_row, reader);
}

/* libcsv's lenient mode would also let a quote that is never closed swallow the rows that follow. */
static bool feed_line(CellReader *reader, Text line, GError **error)
{
    while ((line.begin += feed(reader, line)) < line.end) {
        if (csv_error(&reader->parser) != CSV_EPARSE)
            return fail(error, SPIN_ERROR_SYSTEM, "%s: %s", reader->path, csv_strerror(csv_error(&reader->parser)));
        if (reader->parser.quoted || reader->dialect.quoting == QUOTES_ONLY_ENCLOSE)
            return fail_at_line(
                error, reader->path, reader->row.line,
                "a cell in quotes goes on after its closing quote, on line %" PRId64
                "; close each such cell, and write a quote inside it twice, or set data.quoting to none",
                reader->row.last_line);
        csv_set_opts(&reader->parser, LENIENT);
        line.begin += feed(reader, (Text){line.begin, line.begin + 1});
        csv_set_opts(&reader->parser, STRICT);
    }
    feed(reader, (Text){"\n", &"\n"[1]});
    return reader->cells->len + reader->parser.entry_pos <= TEXT_MAX_LINE_BYTES + 1 ||
           fail_at_line(error, reader->path, reader->row.line,
                        "this row is longer than the limit of " TEXT_MAX_LINE_WORDS "; is a quote not closed?");
}

static bool cut_lines(CellReader *reader, Text lines, CellRowVisitor visit, void *data, GError **error)
{
    CellRow *row = &reader->row;

    while (lines.begin < lines.end) {
        Text line = text_take_line(&lines);

        /* Files that were strung together each bring their own. */
        if (++row->last_line == row->line && text_bytes(line) >= strlen(BYTE_ORDER_MARK) &&
            memcmp(line.begin, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
            line.begin += strlen(BYTE_ORDER_MARK);
        if (row->line <= reader->dialect.skipped_lines) {
            add_cell((char *)line.begin, text_bytes(line), reader);
            reader->row_has_ended = true;
        } else if (!feed_line(reader, line, error)) {
            return false;
        }
        if (!reader->row_has_ended)
            continue;
        row->cells = (Text){reader->cells->str, reader->cells->str + reader->cells->len};
        if (!visit(row, data, error))
            return false;
        *row = (CellRow){.line = row->last_line + 1, .last_line = row->last_line};
        g_string_truncate(reader->cells, 0);
        reader->row_has_ended = false;
    }
    return true;
}

bool cells_read(const char *path, Dialect dialect, CellRowVisitor visit, void *data, GError **error)
{
    g_autoptr(GError) fault = NULL;
    g_autoptr(TextReader) lines = text_reader_open(path, &chunks_of_lines, &fault);
    g_auto(CellReader) reader = {path, dialect, .cells = g_string_new(NULL), .row.line = 1};

    csv_init(&reader.parser, STRICT);
    csv_set_blk_size(&reader.parser, GROWTH_BYTES);
    csv_set_delim(&reader.parser, dialect.separator);
    /* The byte 0xff never occurs in UTF-8, so it turns quoting off. */
    csv_set_quote(&reader.parser, dialect.quoting == QUOTES_ARE_TEXT ? 0xff : '"');
    csv_set_space_func(&reader.parser, dialect.is_padded ? is_space : is_never_padding);
    for (TextChunk chunk; lines && text_reader_next(lines, &chunk, &fault);)
        if (!cut_lines(&reader, chunk.text, visit, data, error))
            return false;
    return ended_well(&fault, error) &&
           (reader.row.line > reader.row.last_line ||
            fail_at_line(error, path, reader.row.line, "a quote in this row is never closed; is the file cut short?"));
}
