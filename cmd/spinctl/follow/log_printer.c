#include "cmd/spinctl/follow/log_printer.h"

#include <unistd.h>

#include "syncset/protocol/wire.h"

enum {
    /* A longer line is printed in parts, so that memory stays bounded. In JSON each part is an item. */
    LONGEST_LINE = 1 << 20
};

struct LogPrinter {
    LogOptions options;
    Screen screen;   /* A pipe gets the very bytes. */
    int64_t attempt; /* The first that may still grow. */
    GArray *printed; /* The bytes that are done with, of each rank's log in that attempt. */
    int64_t shown_attempt;
    bool is_labelled, is_inside_line;
};

LogPrinter *log_printer_new(LogOptions options)
{
    return NEW(LogPrinter, options, screen_of(STDOUT_FILENO), 1, g_array_new(false, true, sizeof(int64_t)));
}

void log_printer_free(LogPrinter *printer)
{
    g_array_unref(printer->printed);
    g_free(printer);
}

void log_printer_ignore_interruption(LogPrinter *printer)
{
    printer->options.interruption = NULL;
}

static bool is_interrupted(const LogPrinter *printer)
{
    return printer->options.interruption && *printer->options.interruption;
}

static void print_item(const LogPrinter *printer, int rank, const char *line, size_t bytes)
{
    g_autofree char *text = g_strndup(line, bytes);
    g_autoptr(json_t) item = json_pack("{s:s*, s:I, s:i, s:o}", "job", printer->options.member, "attempt",
                                       (json_int_t)printer->attempt, "rank", rank, "text", json_text(text));

    fputs(*printer->options.lines ? ",\n" : "", data_stdout());
    json_dumpf(item, data_stdout(), 0);
}

static void print_labels(LogPrinter *printer, int rank, FILE *output)
{
    const char *member = printer->options.member;

    if (printer->attempt != printer->shown_attempt && printer->attempt > 1) {
        fflush(output);
        fprintf(stderr, "--- %s%sattempt %" G_GINT64_FORMAT " ---\n", member ?: "", member ? ", " : "",
                printer->attempt);
    }
    printer->shown_attempt = printer->attempt;
    if (member)
        fprintf(output, "%s: ", member);
    if (printer->is_labelled)
        fprintf(output, "[%d] ", rank);
}

static void print_text(LogPrinter *printer, int rank, const char *line, size_t bytes, bool ends_line)
{
    FILE *output = unguarded_stdout();
    g_autoptr(GString) escaped = screen_is_terminal(&printer->screen) ? g_string_new(NULL) : NULL;

    if (!printer->is_inside_line)
        print_labels(printer, rank, output);
    if (escaped)
        text_escape_output(escaped, line, bytes, &printer->screen);
    fwrite(escaped ? escaped->str : line, 1, escaped ? escaped->len : bytes, output);
    if (ends_line)
        fputc('\n', output);
}

static void print_line(LogPrinter *printer, int rank, const char *line, size_t bytes, bool ends_line)
{
    if (printer->options.format == FORMAT_JSON)
        print_item(printer, rank, line, bytes);
    else
        print_text(printer, rank, line, bytes, ends_line);
    printer->is_inside_line = !ends_line;
    ++*printer->options.lines;
}

/* Returns how many bytes it has printed. */
static size_t print_whole_lines(LogPrinter *printer, int rank, const GString *text)
{
    const char *at = text->str, *end = at + text->len;

    for (const char *line_end; !is_interrupted(printer) && (line_end = memchr(at, '\n', end - at)); at = line_end + 1)
        print_line(printer, rank, at, line_end - at, true);
    if (at > text->str || text->len <= LONGEST_LINE || is_interrupted(printer))
        return at - text->str;

    size_t bytes = text_whole_bytes(at, LONGEST_LINE);
    print_line(printer, rank, at, bytes, false);
    return bytes;
}

/* `text` has no line end, but a progress bar's carriage return is an end too. Returns how many bytes it has printed. */
static size_t print_unfinished_line(LogPrinter *printer, int rank, const GString *text, bool is_last_look)
{
    const char *last_return = text->len ? memrchr(text->str, '\r', text->len - 1) : NULL;
    size_t bytes = is_last_look || printer->is_inside_line ? text->len
                   : last_return                           ? (size_t)(last_return + 1 - text->str)
                                                           : 0;

    if (bytes)
        print_line(printer, rank, text->str, bytes, true);
    return bytes;
}

static void print_log(LogPrinter *printer, OfAttempt attempt, int rank, int64_t size, bool is_last_look)
{
    int64_t *printed = &g_array_index(printer->printed, int64_t, rank);
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GError) error = NULL;

    for (int64_t offset = *printed; offset < size && !is_interrupted(printer); offset += WIRE_MAX_PAYLOAD_BYTES) {
        LogRange range = {attempt, rank, offset, MIN(size - offset, WIRE_MAX_PAYLOAD_BYTES)};

        if (!client_read_log(spin_client(), range, text, &error))
            die_of(error);

        size_t bytes = print_whole_lines(printer, rank, text);
        g_string_erase(text, 0, (gssize)bytes);
        *printed += (int64_t)bytes;
    }
    if (!is_interrupted(printer))
        *printed += (int64_t)print_unfinished_line(printer, rank, text, is_last_look);
}

static void print_attempt(LogPrinter *printer, const JobStatus *job, bool is_last_look)
{
    OfAttempt attempt = {job->id, printer->attempt};
    g_autoptr(LogSizes) sizes = ask(METHOD_list_logs, &attempt);
    int ranks = (int)sizes->bytes->len, only = printer->options.rank;

    g_array_set_size(printer->printed, MAX(printer->printed->len, sizes->bytes->len));
    printer->is_labelled = only == UNSET && MAX(ranks, job->world_size) > 1;
    for (int rank = 0; rank < ranks; rank++)
        if (only == UNSET || only == rank)
            print_log(printer, attempt, rank, g_array_index(sizes->bytes, int64_t, rank), is_last_look);
}

void log_printer_catch_up(LogPrinter *printer, const JobStatus *job, bool is_last_look)
{
    for (;; printer->attempt++) {
        print_attempt(printer, job, is_last_look || printer->attempt < job->attempt);
        if (is_interrupted(printer))
            return;
        if (printer->attempt >= job->attempt)
            break;
        g_array_set_size(printer->printed, 0);
    }
    fflush(unguarded_stdout());
}
