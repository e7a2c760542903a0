#include "cmd/spin-train/run.h"

#include <stdio.h>
#include <unistd.h>

void run_exit(const Run *run, int exit_code, const char *error)
{
    if (error && run->launcher.rank > 0)
        g_printerr("spin-agent: rank %d: %s\n", run->launcher.rank, error);
    else if (error)
        g_printerr("spin-agent: %s\n", error);
    fflush(NULL);
    _exit(exit_code);
}
