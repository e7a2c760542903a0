#include "trainer/data/formats/table.h"

#include <inttypes.h>
#include <string.h>

#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/table_layout.h"

enum {
    MAX_COLUMNS = 16384 /* a spreadsheet's */
};

typedef struct {
    Reading *reading;
    TableLayout layout;
    GString *header;   /* its cells as they were read */
    GHashTable *words; /* those of them that no number or blank could be taken for */
    int width;
    bool has_stated_names; /* The header is `column_names`, and not a row of the file. */
    int named_width;       /* without the unnamed columns at the end */
    /* Some programs end each row, but not the header, with a separator. */
    int first_row_width;
    int64_t first_row_line;
} Table;

static bool is_wanted(const Reading *reading, const char *name)
{
    for (const char *const *column = reading->wanted; *column; column++)
        if (same_but_for_case(*column, name))
            return true;
    return false;
}

static bool take_header(Table *table, const CellRow *row, GError **error)
{
    Reading *reading = table->reading;
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

    if (row->count > MAX_COLUMNS)
        return fail_at_line(error, reading->path, row->line, "there are more than %d columns", MAX_COLUMNS);
    table->layout.header_line = row->line;
    reading->is_header_guessed = table->layout.is_header_guessed;
    g_string_append_len(table->header, row->cells.begin, (gssize)text_bytes(row->cells));
    reading->header = g_new0(char *, row->count + 1);
    FOR_CELLS (cell, row->cells) {
        g_autofree char *name = trim_name(cell);
        bool is_repeat = *name && g_hash_table_contains(seen, name);

        if (is_repeat && is_wanted(reading, name))
            return fail_at_line(error, reading->path, row->line, "two columns are named \"%s\"; rename one", name);
        reading->header[table->width] = is_repeat ? g_strdup_printf("%s (%d)", name, table->width + 1) : g_strdup(name);
        g_hash_table_add(seen, reading->header[table->width++]);
        if (g_unichar_isalpha(g_utf8_get_char(name)))
            g_hash_table_add(table->words, g_strdup(cell));
        if (*name)
            table->named_width = table->width;
    }
    return true;
}

static bool take_stated_names(Table *table, const json_t *names, GError **error)
{
    g_autoptr(GString) cells = g_string_new(NULL);

    for (size_t i = 0; i < json_array_size(names); i++)
        g_string_append_c(g_string_append(cells, json_string_value(json_array_get(names, i))), '\0');
    table->has_stated_names = true;
    return take_header(
        table, &(CellRow){text_in(cells), (int)json_array_size(names), .line = table->layout.header_line}, error);
}

static bool has_text_past(const CellRow *row, int width)
{
    FOR_CELLS (cell, row->cells)
        if (width-- <= 0 && !text_is_blank((Text){cell, cell + strlen(cell)}))
            return true;
    return false;
}

static bool fits_header(const Table *table, const CellRow *row)
{
    if (row->count == table->width && table->named_width > 1)
        return true;
    /* Text past the last name is most often the rest of a cell that was cut at its comma. */
    return row->count >= table->named_width && row->count <= MAX(table->width, table->first_row_width) &&
           !has_text_past(row, table->named_width);
}

static bool refuse_width(const Table *table, int64_t line, int count, GError **error)
{
    const char *advice =
        table->layout.dialect.quoting == QUOTES_ARE_TEXT
            ? "no cell can hold the separator or a line end, since this file's quotes are read as text (data.quoting)"
            : "a cell that holds the separator (data.delimiter) or a line end must be in quotes";
    g_autofree char *header = table->has_stated_names
                                  ? g_strdup("data.column_names")
                                  : g_strdup_printf("the header on line %" PRId64, table->layout.header_line);

    return fail_at_line(error, table->reading->path, line, "this row has %d cell%s, but %s names %d; %s", count,
                        count == 1 ? "" : "s", header, table->named_width, advice);
}

static bool check_width(Table *table, const CellRow *row, GError **error)
{
    if (!table->first_row_line) {
        table->first_row_line = row->line;
        table->first_row_width = row->count;
    }
    if (table->first_row_width > table->width && row->count == table->width)
        return refuse_width(table, table->first_row_line, table->first_row_width, error);
    return fits_header(table, row) || refuse_width(table, row->line, row->count, error);
}

/* Concatenated files repeat the header. With one column, a repeat could as well be a row. */
static bool repeats_header(const Table *table, const CellRow *row)
{
    return row->filled > 1 && text_bytes(row->cells) == table->header->len &&
           memcmp(row->cells.begin, table->header->str, table->header->len) == 0;
}

/* The rows below such a header would be read from the wrong columns. */
static bool reorders_header(const Table *table, const CellRow *row)
{
    if (row->filled < 2 || text_bytes(row->cells) != table->header->len)
        return false;

    g_autoptr(GHashTable) met = g_hash_table_new(g_str_hash, g_str_equal);

    FOR_CELLS (cell, row->cells)
        if (*cell && (!g_hash_table_contains(table->words, cell) || !g_hash_table_add(met, (char *)cell)))
            return false;
    return true;
}

static bool take_cells(const CellRow *row, void *data, GError **error)
{
    Table *table = data;
    Reading *reading = table->reading;

    if (row->filled == 0)
        return reading->take_row(reading, (Text){row->cells.begin, row->cells.begin}, row->line, error);
    if (row->line < table->layout.header_line || repeats_header(table, row)) {
        reading->header_rows++;
        return true;
    }
    if (!reading->header)
        return take_header(table, row, error);
    if (reorders_header(table, row))
        return fail_at_line(error, reading->path, row->line,
                            "this row is the header in another order, as if two files were strung together; list them "
                            "as separate files");
    return check_width(table, row, error) && reading->take_row(reading, row->cells, row->line, error);
}

static bool read_table(Reading *reading, char usual_separator, GError **error)
{
    g_autoptr(GString) header = g_string_new(NULL);
    g_autoptr(GHashTable) words = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Table table = {reading, .header = header, .words = words};
    const json_t *names = reading->table ? reading->table->column_names : NULL;

    return table_layout_find(reading, usual_separator, &table.layout, error) &&
           (!names || take_stated_names(&table, names, error)) &&
           cells_read(reading->path, table.layout.dialect, take_cells, &table, error);
}

bool table_read_csv(Reading *reading, GError **error)
{
    return read_table(reading, ',', error);
}

bool table_read_tsv(Reading *reading, GError **error)
{
    return read_table(reading, '\t', error);
}

json_t *table_parse_row(const Reading *reading, Text row, int64_t *line, GError **error)
{
    json_t *record = json_object();
    char **name = reading->header;

    FOR_CELLS (cell, row) {
        if (!*name)
            break;
        if (**name)
            json_object_set_new_nocheck(record, *name, json_string_nocheck(cell));
        name++;
    }
    return record;
}
