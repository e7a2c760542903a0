/* `spinctl shutdown` stops the controller, whatever its release. */
#include "cmd/spinctl/rpc/ask.h"

static int run(const Verb *verb, char **argv)
{
    g_strfreev(parse_arguments(verb, argv, &(Syntax){0}, NULL));
    if (!client_connect(spin_client())) {
        puts("no controller is running");
        return EXIT_DONE;
    }

    g_autoptr(ShutdownResult) result = ASK(shutdown);
    client_await_close(spin_client());
    puts(result->running ? "the controller has stopped; ranks go on, and the next spinctl takes them up"
                         : "the controller has stopped");
    return EXIT_DONE;
}

const Verb verb_shutdown = {"shutdown", "", "Stop the controller; idle agents go too, and ranks go on", run};
