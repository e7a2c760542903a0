/*
 * A rank that is the user's own program. Some faults show only once `env`, a shell or the `setup` has taken over, so
 * the rank notes in SETUP_FD where it looks for the program, and its supervisor looks there too after such a failure.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/process/program.h"
#include "agent/process/runtimes.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

enum {
    EXIT_SYNTAX_ERROR = 2
};

/*
 * The command's words are arguments, never text of the script. They are put away first, because a script that is
 * sourced without arguments, as conda's `activate` often is, would take them for its own. The setup comes through the
 * environment, since it may hold secrets that a command line would show.
 */
#define SETUP_VARIABLE "SPIN_SETUP"
/* clang-format off */
static const char setup_script[] =
    "spin_command=(\"$@\") spin_setup=$" SETUP_VARIABLE "; unset " SETUP_VARIABLE "; set -e --\n"
    "eval \"$spin_setup\"\n"
    "set +e; { printf '%s\\0' \"${PWD-}\" \"${PATH-}\" >|/proc/$PPID/fd/" G_STRINGIFY(SETUP_FD) "; } 2>/dev/null\n"
    "exec -- \"${spin_command[@]}\"\n";
/* clang-format on */

static int refuse(int code, char *why)
{
    g_autofree char *owned = why;

    supervisor_send(&(SupervisorReport){SUPERVISOR_FAILED, .failed = {owned}});
    return code;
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

static char *why_too_large(char **argv, char **env)
{
    const char *largest = "";
    size_t bytes = 0, largest_word_bytes = 0;

    for (; *env; bytes += strlen(*env++))
        largest = strlen(*env) > strlen(largest) ? *env : largest;
    for (; *argv; bytes += strlen(*argv++))
        largest_word_bytes = MAX(largest_word_bytes, strlen(*argv));

    g_autofree char *name = largest_word_bytes > strlen(largest)            ? g_strdup("a word of the command")
                            : g_str_has_prefix(largest, SETUP_VARIABLE "=") ? g_strdup("`setup`")
                                                                            : g_strndup(largest, strcspn(largest, "="));
    return g_strdup_printf("the environment and command are too large: %zu KiB in all, and %zu KiB in %s; Linux allows "
                           "%ld KiB in all, and %d KiB in one",
                           bytes >> 10, MAX(strlen(largest), largest_word_bytes) >> 10, name,
                           sysconf(_SC_ARG_MAX) >> 10, 32 * getpagesize() >> 10);
}

/* Returns errno. Unlike execvp, it hands a shell only text, which a binary for another system is not. */
static int execute(char *path, char **argv, char **env)
{
    execve(path, argv, env);

    int cause = errno;
    if (cause == ENOEXEC && program_is_text(path)) {
        g_autoptr(GStrvBuilder) words = g_strv_builder_new();

        g_strv_builder_add_many(words, "sh", path, NULL);
        g_strv_builder_addv(words, (const char **)argv + 1);
        execve("/bin/sh", g_strv_builder_end(words), env);
    }
    return cause;
}

int run_command_rank(const CommandSetup *command, GStrv env)
{
    const char *search_path = g_environ_getenv(env, "PATH") ?: DEFAULT_PATH;
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();

    reset_signals();
    if (chdir(command->folder) != 0)
        return refuse(EXIT_NOT_RUNNABLE, g_strdup_printf("cannot enter %s: %s; the folder must be on every node, or "
                                                         "else send files with `files` or `run --file`",
                                                         command->folder, g_strerror(errno)));

    g_autofree char *path = command->script ? program_find("bash", DEFAULT_PATH) ?: program_find("bash", search_path)
                                            : program_find(command->argv[0], search_path);
    if (command->script && !path)
        return refuse(EXIT_NOT_FOUND, g_strdup("`setup` needs bash, which is not in the PATH"));
    if (command->script) {
        env = g_environ_setenv(env, SETUP_VARIABLE, command->script, true);
        g_strv_builder_add_many(words, path, "--norc", "-c", setup_script, "setup", NULL);
    } else {
        dprintf(SETUP_FD, "%s%c%s%c", command->folder, '\0', search_path, '\0');
    }
    g_strv_builder_addv(words, (const char **)command->argv);

    g_auto(GStrv) argv = g_strv_builder_end(words);
    int cause = path ? execute(path, argv, env) : ENOENT, code = cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE;
    setup_file_clear();
    return refuse(code, cause == E2BIG ? why_too_large(argv, env)
                                       : program_fault(argv[0], search_path, code)
                                             ?: g_strdup_printf("cannot run \"%s\": %s", argv[0], g_strerror(cause)));
}

void explain_command_exit(const CommandSetup *command, int wait_status)
{
    int code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;

    if (code != EXIT_SYNTAX_ERROR && code != EXIT_NOT_RUNNABLE && code != EXIT_NOT_FOUND)
        return;

    g_auto(GStrv) place = setup_file_read();
    char *fault =
        g_strv_length(place) == 2 && chdir(place[0]) == 0 ? program_fault(command->argv[0], place[1], code) : NULL;
    if (fault)
        refuse(code, fault);
}
