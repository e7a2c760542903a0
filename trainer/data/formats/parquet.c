/* The file is DuckDB's standard input, and columns go by number, so no text of the user's is ever part of a query. */
#include "trainer/data/formats/parquet.h"

#include <fcntl.h>
#include <gio/gio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "trainer/data/formats/column_names.h"

#define PROGRAM "duckdb"
/* One thread keeps the rows in order without holding any back. Prefetching would hold a row group, of any size. */
#define SETTINGS                                                                                        \
    "SET threads = 1; SET disable_parquet_prefetching = true; SET enable_external_file_cache = false; " \
    "SET temp_directory = ''; SET autoinstall_known_extensions = false; "

/* Of two names that differ only in case, DuckDB calls the second NAME_1, and the first would be read in its place. */
#define DESCRIBE_COLUMNS                                                                                       \
    "WITH names AS (SELECT DISTINCT name FROM parquet_schema('/dev/stdin')), "                                 \
    "twins AS (SELECT a.name FROM names a JOIN names b ON lower(a.name) = lower(b.name) AND a.name <> b.name " \
    "WHERE a.name || '_1' NOT IN (FROM names)) "                                                               \
    "SELECT column_name, column_type, list_filter((SELECT list(name) FROM twins), "                            \
    "lambda name: contains(column_name || ' ' || column_type, name || '_1')) AS renamed "                      \
    "FROM (DESCRIBE FROM read_parquet('/dev/stdin'))"

static char *find_duckdb(const char *path, GError **error)
{
    g_autofree char *beside = sibling_program(PROGRAM), *folder = g_path_get_dirname(beside);
    char *program = g_find_program_in_path(beside) ?: g_find_program_in_path(PROGRAM);

    if (!program)
        fail(error, SPIN_ERROR_INPUT,
             "%s: reading Parquet needs the program " PROGRAM ", on the PATH or in %s; get it with `pip install "
             "duckdb-cli` or `conda install -c conda-forge duckdb-cli`",
             path, folder);
    return program;
}

/* Takes the descriptors over. */
static GSubprocess *start(const char *program, const char *select, int input, int output, int complaints,
                          GError **error)
{
    g_autofree char *query = g_strconcat(SETTINGS "COPY (", select, ") TO '/dev/stdout' (FORMAT json)", NULL);
    g_autoptr(GSubprocessLauncher) launcher = g_subprocess_launcher_new(G_SUBPROCESS_FLAGS_NONE);
    g_autoptr(GError) cause = NULL;

    g_subprocess_launcher_take_stdin_fd(launcher, input);
    g_subprocess_launcher_take_stdout_fd(launcher, output);
    g_subprocess_launcher_take_stderr_fd(launcher, complaints);
    /* Without this, DuckDB might write its errors as JSON. */
    g_subprocess_launcher_setenv(launcher, "DUCKDB_AGENT_MODE", "0", true);

    GSubprocess *child =
        g_subprocess_launcher_spawn(launcher, &cause, program, "-init", "/dev/null", "-batch", "-c", query, NULL);

    if (!child)
        fail(error, SPIN_ERROR_SYSTEM, "%s", cause->message);
    return child;
}

static bool refuse_file(const char *path, int complaints, GError **error)
{
    char said[2048] = "";
    ssize_t bytes = pread(complaints, said, sizeof said - 1, 0);
    g_autofree char *valid = g_utf8_make_valid(said, MAX(bytes, 0));
    g_auto(GStrv) lines = g_strsplit(valid, "\n", -1);
    g_autoptr(GString) cause = g_string_new(NULL);

    for (char **line = lines; *line && !strstr(cause->str, "Error"); line++)
        if (**line)
            g_string_assign(cause, *line);
    g_string_replace(cause, "/dev/stdin", path, 0);
    return fail(error, SPIN_ERROR_INPUT, "%s cannot be read as Parquet; DuckDB %s%s", path,
                cause->len ? "says: " : "stopped without a word", cause->str);
}

/* Hands the rows of `select` to `reading`. */
static bool run_query(const char *program, const char *select, Reading *reading, GError **error)
{
    g_auto(Fd) complaints = memfd_create(PROGRAM, MFD_CLOEXEC);
    g_auto(Fd) input = data_file_open(reading->path, error);
    int ends[2];

    if (input < 0)
        return false;
    if (complaints < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, "cannot start %s", program);

    g_autoptr(TextReader) reader = text_reader_new(reading->path, ends[0], &chunks_of_lines);
    g_autoptr(GSubprocess) child =
        start(program, select, g_steal_fd(&input), ends[1], fcntl(complaints, F_DUPFD_CLOEXEC, 0), error);

    if (!child)
        return false;

    bool has_read_all = read_lines_of(reader, reading, error);

    if (!has_read_all)
        g_subprocess_force_exit(child);
    g_subprocess_wait(child, NULL, NULL);
    return has_read_all && (g_subprocess_get_successful(child) || refuse_file(reading->path, complaints, error));
}

typedef struct {
    Reading reading;
    json_t *columns; /* {column_name, column_type, renamed} */
} Schema;

static bool take_column(Reading *reading, Text row, int64_t line, GError **error)
{
    json_t *column = json_loadb(row.begin, text_bytes(row), 0, NULL);

    if (json_get_string(column, "column_name"))
        json_array_append(((Schema *)reading)->columns, column);
    json_decref(column);
    return true;
}

static bool holds_any(const json_t *column, const char *const *paths)
{
    for (; *paths; paths++)
        if (column_holds(json_get_string(column, "column_name"), *paths))
            return true;
    return false;
}

static bool has_all(const json_t *columns, const char *const *paths)
{
    for (; *paths; paths++) {
        bool found = false;

        for (size_t i = 0; i < json_array_size(columns); i++)
            found |= holds_any(json_array_get(columns, i), (const char *const[]){*paths, NULL});
        if (!found)
            return false;
    }
    return true;
}

static bool is_on_a_path(const char *name, const char *const *paths)
{
    for (; *paths; paths++)
        for (const char *rest = *paths; rest; rest = strchr(rest, '.') ? strchr(rest, '.') + 1 : NULL)
            if (column_holds(name, rest))
                return true;
    return false;
}

static bool check_no_twins(const json_t *columns, const Reading *reading, GError **error)
{
    json_t *column, *name;
    size_t i, j;

    json_array_foreach (columns, i, column)
        json_array_foreach (json_object_get(column, "renamed"), j, name)
            if (json_is_string(name) && is_on_a_path(json_string_value(name), reading->wanted))
                return fail(error, SPIN_ERROR_INPUT,
                            "%s: two columns are named \"%s\" but for letter case, and DuckDB cannot tell them apart; "
                            "rename one",
                            reading->path, json_string_value(name));
    return true;
}

/* Images or sound beside the text are never read. If a column is missing, all go, for the message to list them. */
static char *select_wanted(const json_t *columns, const char *const *wanted)
{
    bool takes_all = !has_all(columns, wanted), has_bytes = false;
    g_autoptr(GString) numbers = g_string_new(NULL);
    json_t *column;
    size_t index;

    json_array_foreach (columns, index, column) {
        if (!takes_all && !holds_any(column, wanted))
            continue;
        g_string_append_printf(numbers, "%s#%zu", numbers->len ? ", " : "", index + 1);
        /* Old writers did not mark their strings as text. */
        if (!takes_all || json_array_size(columns) == 1)
            has_bytes |= g_strcmp0(json_get_string(column, "column_type"), "BLOB") == 0;
    }
    return g_strdup_printf("SELECT %s FROM read_parquet('/dev/stdin', binary_as_string = %s)", numbers->str,
                           has_bytes ? "true" : "false");
}

bool parquet_read(Reading *reading, GError **error)
{
    g_autofree char *program = find_duckdb(reading->path, error);
    g_autoptr(json_t) columns = json_array();
    Schema schema = {{reading->path, .take_row = take_column}, columns};

    if (!program || !run_query(program, DESCRIBE_COLUMNS, &schema.reading, error) ||
        !check_no_twins(columns, reading, error))
        return false;

    g_autofree char *select = select_wanted(columns, reading->wanted);

    return run_query(program, select, reading, error);
}
