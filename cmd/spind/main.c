#include <stdio.h>
#include <unistd.h>

#include "cmd/cli/exit_codes.h"
#include "scheduler/api/read_only.h"
#include "scheduler/controller.h"
#include "syncset/protocol/home.h"

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;

    if (argc == 2 && g_str_equal(argv[1], "--version"))
        return puts("spind " SPIN_VERSION) < 0;

    /* This option is for spinctl, which passes a socket as the standard input. */
    bool is_read_only = argc == 2 && g_str_equal(argv[1], "--read-only");
    if (argc > 1 && !is_read_only) {
        puts("Usage: spind [--version]\n\nRuns Spin's controller for $SPIN_HOME in the foreground. spinctl starts one "
             "when none runs.");
        return g_str_equal(argv[1], "--help") || g_str_equal(argv[1], "-h") ? EXIT_DONE : EXIT_BAD_INPUT;
    }

    g_autofree char *home = home_open(&error);
    if (home && (is_read_only ? api_serve_read_only(home, STDIN_FILENO, &error) : controller_run(home, &error)))
        _exit(EXIT_DONE); /* without waiting for its threads: all that they do is safe to cut short */
    fprintf(stderr, "spind: %s\n", error->message);
    _exit(exit_code_for(error));
}
