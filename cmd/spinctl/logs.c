#include "cmd/spinctl/log_printer.h"
#include "cmd/spinctl/progress.h"

static int run(const Verb *verb, char **argv)
{
    gboolean follow = false;
    int rank = UNSET;
    GOptionEntry options[] = {
        {"follow", 'f', 0, G_OPTION_ARG_NONE, &follow, "Go on printing until the job ends or is suspended"},
        {"rank", 'r', 0, G_OPTION_ARG_INT, &rank, "Only this rank, without labels", "N"},
        {0}};
    Format format;
    g_auto(GStrv) names = parse_arguments(verb, argv, &(Syntax){options, 1, 1, FORMAT_JSON}, &format);
    g_auto(LogPrinter) printer = log_printer_new(format, rank);
    g_autoptr(json_t) status = ask_about("job", names[0]);

    if (rank < UNSET || (rank >= json_get_int(status, "world_size") && json_get_int(status, "attempt") == 1))
        die(EXIT_BAD_INPUT, "%s has no rank %d", names[0], rank);
    fputs(format == FORMAT_JSON ? "[\n" : "", stdout);
    while (follow && phase_is_active(status_phase(status))) {
        log_printer_catch_up(&printer, status, false);
        g_usleep(LOG_POLL_US);
        json_decref(status);
        status = ask_about("job", names[0]);
    }
    log_printer_catch_up(&printer, status, true);
    fputs(format == FORMAT_JSON ? "\n]\n" : "", stdout);
    return EXIT_DONE;
}

const Verb verb_logs = {"logs", "NAME", "What a job's ranks have printed, attempt by attempt", run};
