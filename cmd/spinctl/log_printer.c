#include "cmd/spinctl/log_printer.h"

#include <unistd.h>

#include "cmd/spinctl/client.h"
#include "syncset/protocol/home.h"
#include "syncset/spec/train_spec.h"

static void print_line(LogPrinter *printer, int64_t attempt, int rank, char *line, size_t bytes)
{
    bool ended = line[bytes - 1] == '\n';

    if (printer->format == FORMAT_JSON) {
        line[bytes - ended] = '\0';

        g_autoptr(json_t) record = json_pack("{s:s*, s:I, s:i, s:o}", "job", printer->member, "attempt",
                                             (json_int_t)attempt, "rank", rank, "text", json_text(line));
        fputs(printer->lines++ ? ",\n" : "", data_stdout());
        json_dumpf(record, data_stdout(), 0);
        return;
    }

    FILE *output = unguarded_stdout();
    g_autoptr(GString) escaped = screen_is_terminal(&printer->screen) ? g_string_new(NULL) : NULL;

    if (attempt != printer->shown_attempt && attempt > 1) {
        fflush(output);
        fprintf(stderr, "--- %s%sattempt %" G_GINT64_FORMAT " ---\n", printer->member ?: "",
                printer->member ? ", " : "", attempt);
    }
    printer->shown_attempt = attempt;
    printer->lines++;
    if (printer->member)
        fprintf(output, "%s: ", printer->member);
    if (printer->labelled)
        fprintf(output, "[%d] ", rank);
    if (escaped)
        text_escape_output(escaped, line, bytes - ended, &printer->screen);
    fwrite(escaped ? escaped->str : line, 1, escaped ? escaped->len : bytes - ended, output);
    fputc('\n', output);
}

static bool is_interrupted(const LogPrinter *printer)
{
    return printer->interruption && *printer->interruption;
}

/* A line without its end waits, unless no more is coming; but a progress bar's carriage return is an end too. */
static size_t ready_bytes(const char *line, ssize_t bytes, bool is_last_look)
{
    if (bytes <= 0 || is_last_look || line[bytes - 1] == '\n')
        return MAX(bytes, 0);

    const char *last_return = memrchr(line, '\r', bytes - 1);
    return last_return ? last_return + 1 - line : 0;
}

static void print_new_lines(LogPrinter *printer, const char *folder, int64_t attempt, int rank, bool is_last_look)
{
    char *path = g_strdup_printf("%s/rank-%d.log", folder, rank);
    size_t printed = GPOINTER_TO_SIZE(g_hash_table_lookup(printer->printed, path)), room = 0;
    FILE *log = fopen(path, "re");
    g_autofree char *line = NULL;

    for (bool more = log && fseeko(log, (off_t)printed, SEEK_SET) == 0; more && !is_interrupted(printer);) {
        ssize_t got = getline(&line, &room, log);
        size_t bytes = ready_bytes(line, got, is_last_look);

        more = bytes > 0 && line[bytes - 1] == '\n';
        if (bytes > 0)
            print_line(printer, attempt, rank, line, bytes);
        printed += bytes;
    }
    if (log)
        fclose(log);
    g_hash_table_insert(printer->printed, path, GSIZE_TO_POINTER(printed));
}

void log_printer_catch_up(LogPrinter *printer, const json_t *status, bool is_last_look)
{
    int64_t last = json_get_int(status, "attempt");

    for (int64_t attempt = printer->attempt; attempt <= last; attempt++) {
        g_autofree char *folder = home_attempt(client_home(), json_get_int(status, "id"), attempt);
        int ranks = home_count_logs(folder);

        printer->labelled = printer->rank == UNSET && MAX(ranks, json_get_int(status, "world_size")) > 1;
        for (int rank = 0; rank < ranks; rank++)
            if (printer->rank == UNSET || printer->rank == rank)
                print_new_lines(printer, folder, attempt, rank, is_last_look || attempt < last);
    }
    if (is_interrupted(printer))
        return;
    printer->attempt = last;
    fflush(unguarded_stdout());
}

LogPrinter log_printer_new(Format format, int rank)
{
    return (LogPrinter){format, rank, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), .attempt = 1,
                        .screen = screen_of(STDOUT_FILENO)};
}

void log_printer_clear(LogPrinter *printer)
{
    g_hash_table_unref(printer->printed);
}
