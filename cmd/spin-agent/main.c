#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/entry.h"
#include "cmd/cli/exit_codes.h"
#include "syncset/base/files.h"

/* Our command line without our own arguments. On a node it starts with the loader that we brought, which argv hides. */
static GStrv own_invocation(int argc)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *line = NULL;
    size_t bytes = 0;

    g_file_get_contents("/proc/self/cmdline", &line, &bytes, NULL);
    for (size_t at = 0; at < bytes; at += strlen(line + at) + 1)
        g_ptr_array_add(words, g_strdup(line + at));
    g_ptr_array_set_size(words, MAX((int)words->len - (argc - 1), 0));
    g_ptr_array_add(words, NULL);
    return (GStrv)g_ptr_array_steal(words, NULL);
}

static void become_trainer(char **arguments, GError **error)
{
    g_autofree char *trainer = sibling_program("spin-train");

    arguments[0] = trainer;
    execv(trainer, arguments);
    fail_errno(error, "cannot run %s", trainer);
}

int main(int argc, char **argv)
{
    g_auto(GStrv) self = own_invocation(argc);
    g_autoptr(GError) error = NULL;
    const char *verb = argc > 1 ? argv[1] : "";

    if (argc == 3 && g_str_equal(verb, "attach")) {
        agent_attach(argv[2], self, &error);
    } else if (argc == 3 && g_str_equal(verb, "rank")) {
        agent_supervise_rank(argv[2], &error);
    } else if (argc == 3 && g_str_equal(verb, "probe")) {
        agent_probe_gpu(argv[2]);
    } else if (g_str_equal(verb, "train")) {
        become_trainer(argv + 1, &error);
    } else if (g_str_equal(verb, "--version")) {
        puts("spin-agent " SPIN_VERSION);
    } else {
        puts("Usage: spin-agent train FILE [NAME]\n       spin-agent --version\n\n"
             "Spin's agent. The controller copies it to each node and runs it there.\n"
             "`train` runs one rank of the engine with no controller: under srun, under torchrun, or alone.");
        return g_str_equal(verb, "--help") || g_str_equal(verb, "-h") ? EXIT_DONE : EXIT_BAD_INPUT;
    }
    if (error)
        fprintf(stderr, "spin-agent: %s\n", error->message);
    return error ? exit_code_for(error) : EXIT_DONE;
}
