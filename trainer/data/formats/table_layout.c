/* The first rows are cut at each separator in turn. The header is the row that names the columns that are wanted. */
#include "trainer/data/formats/table_layout.h"

#include <inttypes.h>
#include <string.h>

#include "trainer/data/formats/column_names.h"

enum {
    SAMPLE_ROWS = 40, /* not counting blank ones */
    N_SEPARATORS = 4,
    MAX_TITLE_ROWS = 5,
};

typedef struct {
    int64_t line;
    int count;
    int filled; /* an empty first cell counts: pandas leaves its index unnamed */
    int wanted; /* how many of those columns it names */
    bool follows_blank, is_padded;
    bool is_one_word;
} SampleRow;

typedef struct {
    const char *const *wanted;
    Dialect dialect;
    bool after_blank;
    int count;
    SampleRow rows[SAMPLE_ROWS];
} Sample;

/* The spaces of `a, "b"` hide the quotes from a reader that keeps them. */
static bool names_column(const CellRow *row, const char *column)
{
    g_autofree char *in_quotes = g_strconcat("\"", column, "\"", NULL);

    FOR_CELLS (cell, row->cells) {
        g_autofree char *name = trim_name(cell);

        if (same_but_for_case(name, column) || (*cell == ' ' && same_but_for_case(name, in_quotes)))
            return true;
    }
    return false;
}

static bool has_space_after_each_separator(const CellRow *row)
{
    int spaced = 0;

    FOR_CELLS (cell, row->cells)
        spaced += cell > row->cells.begin && *cell == ' ';
    return spaced > 0 && spaced >= row->filled - 1;
}

static bool add_to_sample(const CellRow *row, void *data, GError **error)
{
    Sample *sample = data;
    bool follows_blank = sample->after_blank;

    sample->after_blank = row->filled == 0;
    /* "sep=;" is a hint to Excel. */
    if (row->filled == 0 || row->line <= sample->dialect.skipped_lines ||
        (row->line == 1 && g_str_has_prefix(row->cells.begin, "sep=")))
        return true;

    SampleRow *noted = &sample->rows[sample->count++];

    *noted = (SampleRow){row->line, row->count, row->filled + !*row->cells.begin, .follows_blank = follows_blank,
                         .is_padded = has_space_after_each_separator(row)};
    g_autofree char *name = trim_name(row->cells.begin);

    noted->is_one_word = row->count == 1 && !strchr(name, ' ');
    for (const char *const *column = sample->wanted; *column; column++)
        noted->wanted += names_column(row, *column);
    return sample->count < SAMPLE_ROWS;
}

typedef struct {
    const Sample *sample;
    const SampleRow *row;
} Header;

static bool is_better(const SampleRow *row, const SampleRow *best)
{
    if (!best || row->wanted != best->wanted)
        return !best || row->wanted > best->wanted;
    return row->line != best->line ? row->line < best->line : row->count > best->count;
}

/* A value may happen to be a column's name, so what is above must look like a title: narrower, or set apart. */
static Header find_named_header(const Sample *samples)
{
    Header best = {0};

    for (const Sample *sample = samples; sample < samples + N_SEPARATORS; sample++) {
        int widest = 0;

        for (const SampleRow *row = sample->rows; row < sample->rows + sample->count; row++) {
            if (row->wanted > 0 && (row->filled > widest || row->follows_blank) && is_better(row, best.row))
                best = (Header){sample, row};
            widest = MAX(widest, row->filled);
        }
    }
    return best;
}

static int count_rows_of_width(const Sample *sample, int width)
{
    int count = 0;

    for (int i = 0; i < sample->count; i++)
        count += sample->rows[i].count == width;
    return count;
}

/* The fullest and first of the rows that have one width of several cells, if most rows do. */
static Header find_widest_table(const Sample *samples)
{
    Header best = {0};

    /* The last separator is the bar, which every row of a single column may have: "<|endoftext|>". */
    for (const Sample *sample = samples; sample < samples + N_SEPARATORS - 1; sample++)
        for (const SampleRow *row = sample->rows; row < sample->rows + sample->count; row++)
            if (row->count > 1 && 2 * count_rows_of_width(sample, row->count) > sample->count &&
                (!best.row || row->filled > best.row->filled))
                best = (Header){sample, row};
    return best;
}

static Header find_header(const Sample *samples)
{
    Header header = find_named_header(samples);

    if (!header.row)
        header = find_widest_table(samples);
    for (const Sample *sample = samples; !header.row && sample < samples + N_SEPARATORS; sample++)
        if (sample->count > 0 && sample->rows[0].count > 1)
            header = (Header){sample, sample->rows};
    return header.row ? header : (Header){samples, samples->rows};
}

/* The header is known to be the first row, or to be missing. Only the separator is left to find. */
static Header choose_first_row(const Sample *samples, int n_column_names)
{
    Header best = {samples, samples->rows};

    for (const Sample *sample = samples + 1; sample < samples + N_SEPARATORS; sample++)
        if (n_column_names
                ? count_rows_of_width(sample, n_column_names) > count_rows_of_width(best.sample, n_column_names)
                : sample->count > 0 && is_better(sample->rows, best.row))
            best = (Header){sample, sample->rows};
    return best;
}

/* Without a header to show it, most rows must have a space after each separator. */
static bool most_rows_are_padded(const Sample *sample)
{
    int padded = 0;

    for (int i = 0; i < sample->count; i++)
        padded += sample->rows[i].is_padded;
    return 2 * padded > sample->count;
}

/*
 * Under a header of one cell, a comma or semicolon is text: only the program that saved the file knew which of them
 * needed quotes. But if every row is cut alike, it is the header that lacks a name.
 */
static char separator_of_one_column(const Sample *usual, int64_t header_line)
{
    int below = 0, alike = 0, width = usual->count ? usual->rows[usual->count - 1].count : 0;

    for (const SampleRow *row = usual->rows; row < usual->rows + usual->count; row++) {
        below += row->line > header_line;
        alike += row->line > header_line && row->count == width;
    }
    return usual->dialect.separator == '\t' || (width > 1 && below > 1 && alike == below) ? usual->dialect.separator
                                                                                          : NO_SEPARATOR;
}

/* Where nothing names the only column, a title with a gap below it looks just like its header. */
static bool check_no_title(const char *path, Header header, GError **error)
{
    const Sample *sample = header.sample;

    if (header.row->wanted > 0 || header.row->count > 1 || header.row->is_one_word)
        return true;
    for (const SampleRow *row = header.row + 1; row < sample->rows + MIN(sample->count, MAX_TITLE_ROWS + 1); row++)
        if (row->follows_blank && row->is_one_word)
            return fail_at_line(error, path, header.row->line,
                                "this may be the header, or a title above the one on line %" PRId64
                                "; name the column in data.text, or count the lines above the header in data.skiprows",
                                row->line);
    return true;
}

/* What a file shows if its quotes are taken to enclose cells. */
typedef struct {
    int64_t header_line;
    int width;
    bool quotes_protect; /* a quote, a tab, or an empty cell from being an empty line */
    bool lines_are_rows; /* so far, every line has the header's number of cells */
    int64_t joined_line; /* the first of a row that has several */
} QuoteSurvey;

static bool each_line_has_cells(const CellRow *row, int width)
{
    int count = 0;

    for (const char *at = row->cells.begin; at < row->cells.end; at++) {
        count += *at == '\0' || *at == '\t' || *at == '\n';
        if (*at == '\n' && count != width)
            return false;
        count *= *at != '\n';
    }
    return count == width;
}

static bool survey_quotes(const CellRow *row, void *data, GError **error)
{
    QuoteSurvey *survey = data;
    size_t bytes = text_bytes(row->cells);

    if (row->line == survey->header_line)
        survey->width = row->count;
    if (row->line < survey->header_line)
        return true;
    if (row->last_line > row->line) {
        survey->joined_line = survey->joined_line ?: row->line;
        survey->lines_are_rows &= each_line_has_cells(row, survey->width);
    } else {
        survey->quotes_protect |= memchr(row->cells.begin, '\t', bytes) != NULL;
    }
    survey->quotes_protect |= memchr(row->cells.begin, '"', bytes) != NULL;
    survey->quotes_protect |= row->count == 1 && !*row->cells.begin;
    return true;
}

typedef struct {
    int64_t line;
    bool is_quoted;
} HeaderCheck;

static bool check_header_quotes(const CellRow *row, void *data, GError **error)
{
    HeaderCheck *check = data;

    FOR_CELLS (cell, row->cells)
        check->is_quoted |= row->line == check->line && *cell == '"';
    return row->line < check->line;
}

/*
 * GLUE's files, and most that scripts write, have quotes as plain text; spreadsheets and pandas enclose cells as in
 * CSV. The latter needs proof: every quote in the file fits that reading, and one of them was needed.
 */
static bool choose_tab_quoting(const char *path, bool has_header, TableLayout *layout, GError **error)
{
    HeaderCheck header = {layout->header_line};
    QuoteSurvey survey = {layout->header_line, .lines_are_rows = true};
    Dialect dialect = layout->dialect;

    dialect.quoting = QUOTES_ARE_TEXT;
    cells_read(path, dialect, check_header_quotes, &header, NULL);
    if (has_header && header.is_quoted)
        return true;
    dialect.quoting = QUOTES_ONLY_ENCLOSE;
    if (!cells_read(path, dialect, survey_quotes, &survey, NULL) || (!survey.quotes_protect && !survey.joined_line))
        layout->dialect.quoting = QUOTES_ARE_TEXT;
    else if (!survey.quotes_protect && survey.lines_are_rows)
        return fail_at_line(error, path, survey.joined_line,
                            "a quote here may be text, or may join the next lines into one cell; set data.quoting to "
                            "none if it is text, and to minimal if it joins them");
    return true;
}

bool table_layout_find(const Reading *reading, char usual_separator, TableLayout *layout, GError **error)
{
    const TableSpec *stated = reading->table ?: &(TableSpec){.quoting = UNSET, .skiprows = UNSET};
    const char *separators = usual_separator == '\t' ? "\t,;|" : ",;\t|";
    char delimiter = table_spec_delimiter(stated);
    int n_names = (int)json_array_size(stated->column_names);
    Dialect dialect = {.quoting = stated->quoting == QUOTING_NONE ? QUOTES_ARE_TEXT : QUOTES_ENCLOSE,
                       .skipped_lines = MAX(stated->skiprows, 0)};
    Sample samples[N_SEPARATORS] = {0};

    for (int i = 0; i < (delimiter ? 1 : N_SEPARATORS); i++) {
        dialect.separator = delimiter ?: separators[i];
        samples[i] = (Sample){reading->wanted, dialect};
        cells_read(reading->path, dialect, add_to_sample, &samples[i], NULL);
    }

    bool is_guessed = stated->skiprows == UNSET && !n_names;
    Header header = is_guessed ? find_header(samples) : choose_first_row(samples, n_names);
    /* If the sample has no row, the header is the first row that has a cell and is not skipped. */
    int64_t first_line = is_guessed ? 0 : dialect.skipped_lines + 1;

    *layout = (TableLayout){header.sample->dialect, header.row->line ?: first_line, is_guessed};
    layout->dialect.is_padded = n_names ? n_names > 1 && most_rows_are_padded(header.sample) : header.row->is_padded;
    if (!delimiter && (n_names ?: header.row->count) == 1)
        layout->dialect.separator =
            n_names && usual_separator != '\t' ? NO_SEPARATOR : separator_of_one_column(samples, layout->header_line);
    if (is_guessed && !check_no_title(reading->path, header, error))
        return false;
    return layout->dialect.separator != '\t' || stated->quoting != UNSET ||
           choose_tab_quoting(reading->path, !n_names, layout, error);
}
