/* `spin-agent train`. It is a program of its own, so that what preparing data needs is not copied to every node. */
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cmd/cli/exit_codes.h"
#include "cmd/spin-train/follower.h"
#include "cmd/spin-train/leader.h"
#include "syncset/base/units.h"
#include "syncset/protocol/gpu_names.h"

/* Returns the program, the file, and perhaps a name. */
static GStrv read_arguments(Run *run, char **argv, GError **error)
{
    gboolean go_on = false, fresh = false;
    g_autofree char *timeout = NULL;
    const GOptionEntry options[] = {
        {"continue", 0, 0, G_OPTION_ARG_NONE, &go_on, "Change the experiment, keeping the weights, optimizer and step"},
        {"fresh", 0, 0, G_OPTION_ARG_NONE, &fresh, "Move the old output_dir aside, once for each srun or torchrun"},
        {"timeout", 0, 0, G_OPTION_ARG_STRING, &timeout, "How long to wait for all ranks to come [5m]", "TIME"},
        {0},
    };
    g_autoptr(GOptionContext) context = g_option_context_new("FILE [NAME]");
    g_auto(GStrv) words = g_strdupv(argv);

    g_set_prgname("spin-agent train");
    g_option_context_set_summary(context,
                                 "Runs one rank of the engine with no controller: under srun, under torchrun, "
                                 "or alone.\nIt saves on SIGTERM or SIGUSR1, and goes on when it is run again.");
    g_option_context_add_main_entries(context, options, NULL);
    if (!g_option_context_parse_strv(context, &words, error))
        return NULL;
    run->mode = fresh ? APPLY_FRESH : go_on ? APPLY_CONTINUE : APPLY_PLAIN;
    if (g_strv_length(words) < 2 || g_strv_length(words) > 3)
        fail(error, SPIN_ERROR_INPUT, "usage: spin-agent train [--continue | --fresh] [--timeout TIME] FILE [NAME]");
    else if (go_on && fresh)
        fail(error, SPIN_ERROR_INPUT, "--continue and --fresh exclude each other");
    else if (!parse_duration(timeout ?: "5m", &run->rendezvous_timeout_ms))
        fail(error, SPIN_ERROR_INPUT, "--timeout: \"%s\" is not a time such as 90s or 10m", timeout);
    else
        return g_steal_pointer(&words);
    return NULL;
}

/* Libraries such as OpenMP have read their variables already, so the program starts again if any is new. */
static bool adopt_environment(const SyncSet *spec, char **argv, GError **error)
{
    bool changed = false;
    const char *name;
    json_t *value;

    json_object_foreach (spec->env, name, value)
        if (g_strcmp0(g_getenv(name), json_string_value(value)) != 0)
            changed |= g_setenv(name, json_string_value(value), true);
    if (changed) {
        g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);

        execv(self ?: argv[0], argv);
        return fail_errno(error, "cannot start again with spec.env");
    }
    return true;
}

/* Rank 0 has three connections to each other rank. */
static void allow_many_files(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static bool set_up(Run *run, char **argv, GError **error)
{
    g_auto(GStrv) words = read_arguments(run, argv, error);

    if (!words || !launcher_read(&run->launcher, error) || !spec_file_read(&run->file, words[1], words[2], error))
        return false;
    if (g_file_test(run->file.spec->output_dir, G_FILE_TEST_IS_REGULAR))
        return fail(error, SPIN_ERROR_INPUT, "its output_dir, %s, is a file", run->file.spec->output_dir);

    g_autofree char *gpu = g_strdup_printf("%d", run->launcher.local_rank);
    g_setenv(GPU_VARIABLE, gpu, false);
    return adopt_environment(run->file.spec, argv, error);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    Run run = {0};

    setlocale(LC_CTYPE, "C.UTF-8");
    if (argc == 2 && g_str_equal(argv[1], "--version"))
        return puts("spin-train " SPIN_VERSION) < 0;
    signal(SIGPIPE, SIG_IGN);
    allow_many_files();
    if (!set_up(&run, argv, &error))
        run_exit(&run, exit_code_for(error), error->message);
    (run.launcher.rank == 0 ? lead : follow)(&run);
}
