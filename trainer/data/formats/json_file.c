#include "trainer/data/formats/json_file.h"

#include <string.h>

#include "trainer/data/formats/column_names.h"

enum {
    END = -1,
    MAX_LISTS = 1000, /* remembered for a message */
};

/* After a fault, the file seems to end. */
typedef struct {
    Reading *reading;
    TextReader *reader;
    Text rest; /* of the chunk */
    int64_t line;
    GString *value; /* the last one that was kept */
    GError *fault;
} Scanner;

static void scanner_clear(Scanner *scanner)
{
    text_reader_close(scanner->reader);
    g_string_free(scanner->value, true);
    g_clear_error(&scanner->fault);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scanner, scanner_clear)

static Scanner scanner_open(Reading *reading)
{
    Scanner scanner = {reading, .line = 1, .value = g_string_new(NULL)};

    scanner.reader = text_reader_open(reading->path, &chunks_of_characters, &scanner.fault);
    return scanner;
}

/* The first fault stands. */
static bool refuse(Scanner *scanner, int64_t line, const char *cause)
{
    return !scanner->fault && fail_at_line(&scanner->fault, scanner->reading->path, line, "%s", cause);
}

static bool has_more(Scanner *scanner)
{
    TextChunk chunk;

    if (!scanner->fault && scanner->rest.begin == scanner->rest.end &&
        text_reader_next(scanner->reader, &chunk, &scanner->fault))
        scanner->rest = chunk.text;
    return !scanner->fault && scanner->rest.begin != scanner->rest.end;
}

/* The next byte that is not white space, or END. */
static int peek(Scanner *scanner)
{
    for (; has_more(scanner); scanner->rest.begin++) {
        char byte = *scanner->rest.begin;

        if (byte != ' ' && byte != '\t' && byte != '\n')
            return (uint8_t)byte;
        scanner->line += byte == '\n';
    }
    return END;
}

static bool skip(Scanner *scanner, char mark)
{
    bool is_there = peek(scanner) == mark;

    if (is_there)
        scanner->rest.begin++;
    return is_there;
}

static bool refuse_next(Scanner *scanner, const char *expected)
{
    g_autofree char *cause = NULL;

    if (peek(scanner) == END) {
        cause = g_strdup_printf("bad JSON: the file is cut short, where %s should be", expected);
    } else {
        const char *found = scanner->rest.begin;

        cause = g_strdup_printf("bad JSON: '%.*s' stands where %s should be", (int)(g_utf8_next_char(found) - found),
                                found, expected);
    }
    return refuse(scanner, scanner->line, cause);
}

/* How far a value has got. */
typedef struct {
    int64_t depth;
    bool in_string, after_backslash, ended;
} Nesting;

static bool ends_word(char byte)
{
    return strchr(" \t\n,:]}", byte) != NULL;
}

/* Moves on to the end of the value or of the chunk, or to a line end in a string. */
static void advance(Scanner *scanner, Nesting *nesting)
{
    const char *at = scanner->rest.begin;
    Nesting now = *nesting;

    for (; at < scanner->rest.end && !now.ended; at++) {
        if (now.in_string) {
            if (*at == '\n')
                break;
            now.in_string = *at != '"' || now.after_backslash;
            now.after_backslash = *at == '\\' && !now.after_backslash;
            now.ended = !now.in_string && now.depth == 0;
        } else if (now.depth == 0 && ends_word(*at)) {
            now.ended = true;
            break;
        } else if (*at == '}' || *at == ']') {
            now.ended = --now.depth == 0;
        } else {
            now.depth += *at == '{' || *at == '[';
            now.in_string = *at == '"';
            scanner->line += *at == '\n';
        }
    }
    scanner->rest.begin = at;
    *nesting = now;
}

/* Passes over one value, or over the rest of one that is `depth` brackets deep. */
static bool pass_value(Scanner *scanner, int depth, bool keep)
{
    int64_t first_line = scanner->line;

    if (keep)
        g_string_truncate(scanner->value, 0);
    for (Nesting nesting = {depth}; !nesting.ended;) {
        if (!has_more(scanner))
            return refuse(scanner, first_line, "bad JSON: what begins here is not closed; is the file cut short?");

        const char *begin = scanner->rest.begin;

        if (nesting.in_string && *begin == '\n')
            return refuse(scanner, scanner->line, "bad JSON: a string is not closed on this line");
        advance(scanner, &nesting);
        if (keep && g_string_append_len(scanner->value, begin, scanner->rest.begin - begin)->len > TEXT_MAX_LINE_BYTES)
            return refuse(scanner, first_line, "this record is not closed within the limit of " TEXT_MAX_LINE_WORDS);
    }
    return true;
}

static bool expect_value(Scanner *scanner, const char *expected)
{
    int next = peek(scanner);

    return (next != END && !ends_word((char)next)) || refuse_next(scanner, expected);
}

static bool take_record(Scanner *scanner)
{
    if (!expect_value(scanner, "a record"))
        return false;

    int64_t line = scanner->line;
    const GString *value = scanner->value;

    return pass_value(scanner, 0, true) &&
           scanner->reading->take_row(scanner->reading, (Text){value->str, value->str + value->len}, line,
                                      &scanner->fault);
}

/* Reads the records after a "[". A comma after the last item does no harm. */
static bool take_list(Scanner *scanner)
{
    while (!skip(scanner, ']')) {
        if (!take_record(scanner))
            return false;
        if (!skip(scanner, ',') && peek(scanner) != ']')
            return refuse_next(scanner, "a comma or \"]\"");
    }
    return true;
}

/* Passes over `"KEY":`, and returns KEY. */
static json_t *take_key(Scanner *scanner)
{
    bool has_string = peek(scanner) == '"' && pass_value(scanner, 0, true);
    g_autoptr(json_t) key = has_string ? json_loads(scanner->value->str, JSON_DECODE_ANY, NULL) : NULL;

    if (!key || !skip(scanner, ':')) {
        refuse_next(scanner, key ? "a colon" : "a key in double quotes");
        return NULL;
    }
    return expect_value(scanner, "a value") ? g_steal_pointer(&key) : NULL;
}

/* Called after the "[" of a list that is a member of the outer object; passes over the rest of it. */
typedef bool (*ListVisitor)(Scanner *scanner, const char *key, void *data);

/* Visits the lists of an object whose "{" has been read. */
static bool visit_lists(Scanner *scanner, ListVisitor visit, void *data)
{
    while (!skip(scanner, '}')) {
        g_autoptr(json_t) key = take_key(scanner);

        if (!key ||
            !(skip(scanner, '[') ? visit(scanner, json_string_value(key), data) : pass_value(scanner, 0, false)))
            return false;
        if (!skip(scanner, ',') && peek(scanner) != '}')
            return refuse_next(scanner, "a comma or \"}\"");
    }
    return true;
}

typedef struct {
    GPtrArray *keys, *keys_of_records;
    int64_t last_line; /* of the latter */
} Lists;

static bool note_list(Scanner *scanner, const char *key, void *data)
{
    Lists *lists = data;
    const char *field = scanner->reading->field;
    bool has_records = peek(scanner) == '{';

    if (lists->keys->len < MAX_LISTS)
        g_ptr_array_add(lists->keys, g_strdup(key));
    if ((field ? g_str_equal(key, field) : has_records) && lists->keys_of_records->len < MAX_LISTS) {
        g_ptr_array_add(lists->keys_of_records, g_strdup(key));
        lists->last_line = scanner->line;
    }
    return pass_value(scanner, 1, false);
}

static char *join_keys(GPtrArray *keys)
{
    g_ptr_array_add(keys, NULL);
    return keys->len > 1 ? join_names((const char *const *)keys->pdata) : g_strdup("none");
}

/*
 * Only the end of a file's first object shows whether it holds the records or is the first of them. Sets `key` in the
 * former case.
 */
static bool find_records_key(Reading *reading, char **key, GError **error)
{
    g_auto(Scanner) scanner = scanner_open(reading);
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    Lists lists = {keys, found};

    if (!skip(&scanner, '{') || !visit_lists(&scanner, note_list, &lists) || peek(&scanner) != END || scanner.fault)
        return ended_well(&scanner.fault, error);
    if (found->len == 1)
        *key = g_strdup(found->pdata[0]);
    if (found->len == 1 || (found->len == 0 && !reading->field))
        return true;

    bool has_several = found->len > 1;
    g_autofree char *listed = join_keys(has_several ? found : keys);

    if (has_several)
        return fail_at_line(error, reading->path, lists.last_line,
                            "there are records under several keys (%s); name one in data.field", listed);
    return fail_at_line(error, reading->path, 1, "there is no list \"%s\" for data.field; the lists are: %s",
                        reading->field, listed);
}

static bool take_chosen_list(Scanner *scanner, const char *key, void *chosen)
{
    return g_str_equal(key, chosen) ? take_list(scanner) : pass_value(scanner, 1, false);
}

/* Lists and objects may follow each other, as when files were strung together. */
static void take_values(Scanner *scanner)
{
    for (int next; (next = peek(scanner)) != END;) {
        if (skip(scanner, '['))
            take_list(scanner);
        else if (next == '{')
            take_record(scanner);
        else
            refuse_next(scanner, "a list or an object");
    }
}

bool json_file_read(Reading *reading, GError **error)
{
    g_autofree char *key = NULL;

    if (!find_records_key(reading, &key, error))
        return false;

    g_auto(Scanner) scanner = scanner_open(reading);

    if (key && skip(&scanner, '{'))
        visit_lists(&scanner, take_chosen_list, key);
    take_values(&scanner);
    return ended_well(&scanner.fault, error);
}
