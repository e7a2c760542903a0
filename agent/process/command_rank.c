/* A rank that is the user's own program. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/process/runtimes.h"

enum {
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127,
};

/*
 * The command's words are arguments, never text of the script. They are put away first, because a script that is
 * sourced without arguments, as conda's `activate` often is, would take them for its own. The setup comes through the
 * environment, since it may hold secrets that a command line would show.
 */
#define SETUP_VARIABLE "SPIN_SETUP"
static const char setup_script[] =
    "spin_command=(\"$@\") spin_setup=$" SETUP_VARIABLE "; unset " SETUP_VARIABLE "; set -e --\n"
    "eval \"$spin_setup\"\n"
    "type -P -- \"${spin_command[0]}\" >/dev/null ||\n"
    "  { echo \"the command \\\"${spin_command[0]}\\\" is not in the PATH $PATH\" >&2; exit 127; }\n"
    "exec -- \"${spin_command[@]}\"\n";

static int refuse(int code, char *why)
{
    g_autofree char *owned = why;

    supervisor_send(&(SupervisorReport){SUPERVISOR_FAILED, .failed = {owned}});
    return code;
}

static void set_environment(GStrv env)
{
    g_auto(GStrv) inherited = g_listenv();

    /* If Spin itself runs under Slurm or torchrun, these would make libraries look for that launcher. */
    for (char **variable = inherited; *variable; variable++)
        if (g_str_has_prefix(*variable, "SLURM_") || g_str_has_prefix(*variable, "TORCHELASTIC_"))
            unsetenv(*variable);
    for (char **variable = env; *variable; variable++)
        putenv(*variable);
}

/* Whoever started the controller or the login may have ignored some. */
static void reset_signals(void)
{
    sigset_t none;

    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

int run_command_rank(const SupervisorSetup *setup)
{
    const char *folder = setup->command->folder, *script = setup->command->script;
    /* It is looked for before the job's own PATH is set. */
    g_autofree char *bash = script ? g_find_program_in_path("bash") : NULL;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

    if (script && !bash)
        return refuse(EXIT_NOT_FOUND, g_strdup("`setup` needs bash, which is not in the PATH"));
    set_environment(setup->env);
    reset_signals();
    if (chdir(folder) != 0)
        return refuse(EXIT_NOT_RUNNABLE, g_strdup_printf("cannot enter %s: %s; the folder must be on every node, or "
                                                         "else send files with `files` or `run --file`",
                                                         folder, g_strerror(errno)));
    setenv("PWD", folder, true);
    if (script) {
        setenv(SETUP_VARIABLE, script, true);
        g_strv_builder_add_many(builder, bash, "--norc", "-c", setup_script, "setup", NULL);
    }
    g_strv_builder_addv(builder, (const char **)setup->command->argv);

    g_auto(GStrv) argv = g_strv_builder_end(builder);
    execvp(argv[0], argv);
    if (errno == ENOENT && !strchr(argv[0], '/'))
        return refuse(EXIT_NOT_FOUND,
                      g_strdup_printf("the command \"%s\" is not in the PATH %s", argv[0], getenv("PATH") ?: ""));
    int cause = errno;
    return refuse(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE,
                  g_strdup_printf("cannot run \"%s\": %s", argv[0], g_strerror(cause)));
}
