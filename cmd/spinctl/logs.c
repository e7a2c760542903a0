#include <stdlib.h>

#include "cmd/spinctl/progress.h"
#include "scheduler/home.h"

enum {
    POLL_US = 100000
};

typedef struct {
    Format format;
    bool labelled;
    GHashTable *printed; /* bytes of each log, by path */
    int64_t attempt;     /* the first that may still grow */
    int64_t shown_attempt;
    size_t lines;
} Printer;

static void print_line(Printer *printer, int64_t attempt, int rank, char *line, size_t bytes)
{
    bool ended = line[bytes - 1] == '\n';

    if (printer->format == FORMAT_JSON) {
        line[bytes - ended] = '\0';

        g_autoptr(json_t) record =
            json_pack("{s:I, s:i, s:o}", "attempt", (json_int_t)attempt, "rank", rank, "text", json_text(line));
        fputs(printer->lines++ ? ",\n" : "", stdout);
        json_dumpf(record, stdout, 0);
        return;
    }
    if (attempt != printer->shown_attempt && attempt > 1) {
        fflush(stdout);
        fprintf(stderr, "--- attempt %" G_GINT64_FORMAT " ---\n", attempt);
    }
    printer->shown_attempt = attempt;
    if (printer->labelled)
        printf("[%d] ", rank);
    fwrite(line, 1, bytes, stdout);
    fputs(ended ? "" : "\n", stdout);
}

/* A line without its end waits, unless no more is coming. */
static void print_new_lines(Printer *printer, const char *folder, int64_t attempt, int rank, bool is_last_look)
{
    char *path = g_strdup_printf("%s/rank-%d.log", folder, rank);
    size_t printed = GPOINTER_TO_SIZE(g_hash_table_lookup(printer->printed, path)), room = 0;
    FILE *log = fopen(path, "re");
    g_autofree char *line = NULL;

    if (log && fseeko(log, (off_t)printed, SEEK_SET) == 0)
        for (ssize_t bytes; (bytes = getline(&line, &room, log)) > 0 && (is_last_look || line[bytes - 1] == '\n');
             printed += bytes)
            print_line(printer, attempt, rank, line, bytes);
    if (log)
        fclose(log);
    g_hash_table_insert(printer->printed, path, GSIZE_TO_POINTER(printed));
}

/* An earlier attempt may have had more ranks than the last. */
static int count_logs(const char *folder)
{
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    int count = 0;

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        if (g_str_has_prefix(name, "rank-") && g_str_has_suffix(name, ".log"))
            count = MAX(count, (int)strtol(name + strlen("rank-"), NULL, 10) + 1);
    return count;
}

static void print_attempts(Printer *printer, const json_t *status, int only_rank, bool is_last_look)
{
    int64_t last = json_get_int(status, "attempt");

    for (int64_t attempt = printer->attempt; attempt <= last; attempt++) {
        g_autofree char *folder = home_attempt(client_home(), json_get_int(status, "id"), attempt);
        int ranks = count_logs(folder);

        printer->labelled = only_rank == UNSET && MAX(ranks, json_get_int(status, "world_size")) > 1;
        for (int rank = 0; rank < ranks; rank++)
            if (only_rank == UNSET || only_rank == rank)
                print_new_lines(printer, folder, attempt, rank, is_last_look || attempt < last);
    }
    printer->attempt = last;
    fflush(stdout);
}

static int run(const Verb *verb, char **argv)
{
    gboolean follow = false;
    int rank = UNSET;
    GOptionEntry options[] = {
        {"follow", 'f', 0, G_OPTION_ARG_NONE, &follow, "Go on printing until the job ends or is suspended"},
        {"rank", 'r', 0, G_OPTION_ARG_INT, &rank, "Only this rank, without labels", "N"},
        {0}};
    g_autoptr(GHashTable) printed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Printer printer = {.printed = printed, .attempt = 1};
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){options, 1, 1, FORMAT_JSON}, &printer.format);
    g_autoptr(json_t) status = ask_about("job", names[0]);

    if (rank < UNSET || (rank >= json_get_int(status, "world_size") && json_get_int(status, "attempt") == 1))
        die(EXIT_BAD_INPUT, "%s has no rank %d", names[0], rank);
    fputs(printer.format == FORMAT_JSON ? "[\n" : "", stdout);
    while (follow && phase_is_active(status_phase(status))) {
        print_attempts(&printer, status, rank, false);
        g_usleep(POLL_US);
        json_decref(status);
        status = ask_about("job", names[0]);
    }
    print_attempts(&printer, status, rank, true);
    fputs(printer.format == FORMAT_JSON ? "\n]\n" : "", stdout);
    return EXIT_DONE;
}

const Verb verb_logs = {"logs", "NAME", "What a job's ranks have printed, attempt by attempt", run};
