/* A rank that is the user's own program. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/keeper.h"

enum {
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127,
};

int run_command_rank(const json_t *setup)
{
    const json_t *words = json_object_get(setup, "argv");
    g_autofree const char **argv = g_new0(const char *, json_array_size(words) + 1);
    const char *name;
    json_t *value;
    sigset_t none;

    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));
    json_object_foreach (json_object_get(setup, "env"), name, value)
        setenv(name, json_string_value(value), true);
    /* Whoever started the controller or the login may have ignored some. */
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    g_assert(argv[0]);
    if (chdir(json_get_string(setup, "folder")) == 0)
        execvp(argv[0], (char **)argv);

    bool not_found = errno == ENOENT;
    g_autofree char *error =
        not_found && !strchr(argv[0], '/')
            ? g_strdup_printf("the command \"%s\" is not in the PATH %s", argv[0], getenv("PATH") ?: "")
            : g_strdup_printf("cannot run \"%s\": %s", argv[0], g_strerror(errno));
    keeper_report(json_pack("{s:s, s:o}", "type", "failed", "error", json_text(error)));
    return not_found ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
}
