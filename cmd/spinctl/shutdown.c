#include "cmd/spinctl/client.h"

static int run(const Verb *verb, char **argv)
{
    g_strfreev(parse_arguments(verb, argv, &(Syntax){0}, NULL));
    if (!client_connect_if_running()) {
        puts("no controller is running");
        return EXIT_DONE;
    }

    g_autoptr(json_t) reply = ask("shutdown", NULL);
    client_await_close();
    puts(json_get_int(reply, "running") ? "the controller has stopped; ranks go on, and the next spinctl takes them up"
                                        : "the controller has stopped");
    return EXIT_DONE;
}

const Verb verb_shutdown = {"shutdown", "", "Stop the controller; idle agents go too, and ranks go on", run};
