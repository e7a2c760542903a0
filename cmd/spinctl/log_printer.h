/* Prints a job's logs from $SPIN_HOME as they grow, labelled by rank. */
#pragma once

#include <signal.h>

#include "cmd/cli/cli.h"

#define LOG_POLL_US 50000

typedef struct {
    Format format;       /* JSON gives an array's items, without its brackets */
    int rank;            /* the only one, or UNSET */
    GHashTable *printed; /* bytes of each log, by path */
    int64_t attempt;     /* the first that may still grow */
    int64_t shown_attempt;
    size_t lines; /* printed so far */
    bool labelled;
    Screen screen;                             /* a pipe gets the very bytes */
    const char *member;                        /* the job's name, if it is one of a sweep's */
    const volatile sig_atomic_t *interruption; /* printing pauses while it is set; may be NULL */
} LogPrinter;

LogPrinter log_printer_new(Format format, int rank);
void log_printer_clear(LogPrinter *printer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LogPrinter, log_printer_clear)

void log_printer_catch_up(LogPrinter *printer, const json_t *status, bool is_last_look);
