/* `spinctl backup` and `spinctl restore`, whose work spind does. */
#include <sys/wait.h>

#include "cmd/spinctl/rpc/ask.h"
#include "cmd/spinctl/verbs.h"
#include "syncset/base/files.h"

enum {
    RESTORE_TRIES = 50,
    RESTORE_PAUSE_US = 20000,
};

typedef struct {
    int exit_code;
    char *output, *complaint;
} Outcome;

static void outcome_clear(Outcome *outcome)
{
    g_clear_pointer(&outcome->output, g_free);
    g_clear_pointer(&outcome->complaint, g_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Outcome, outcome_clear)

static Outcome run_spind(const char *option, const char *file)
{
    g_autofree char *program = sibling_program("spind"), *path = g_canonicalize_filename(file, NULL);
    g_autoptr(GError) error = NULL;
    Outcome outcome = {0};
    int status;

    if (!g_utf8_validate(path, -1, NULL))
        die(EXIT_BAD_INPUT, "the path %s is not UTF-8", path);
    if (!g_spawn_sync(NULL, (char *[]){program, (char *)option, path, NULL}, NULL, G_SPAWN_DEFAULT, NULL, NULL,
                      &outcome.output, &outcome.complaint, &status, &error))
        die_of(error);
    outcome.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_JOB_FAILED;
    return outcome;
}

static void die_if_failed(const Outcome *outcome)
{
    const char *cause = strchr(outcome->complaint, ' ');

    if (outcome->exit_code != EXIT_DONE)
        die(outcome->exit_code, "%s", cause ? g_strstrip((char *)cause) : "spind was killed");
}

static int backup(const Verb *verb, char **argv)
{
    g_auto(GStrv) files = parse_arguments(verb, argv, &(Syntax){NULL, 1, 1}, NULL);
    g_auto(Outcome) outcome = run_spind("--backup", files[0]);

    die_if_failed(&outcome);

    g_autofree char *size = g_format_size_full(file_size(files[0]), G_FORMAT_SIZE_IEC_UNITS);
    print_sentence(stdout, "%s (%s) has the jobs, nodes, snapshots and logs; it has no output_dir and no secret",
                   files[0], size);
    return EXIT_DONE;
}

static int restore(const Verb *verb, char **argv)
{
    g_auto(GStrv) files = parse_arguments(verb, argv, &(Syntax){NULL, 1, 1}, NULL);
    g_auto(Outcome) outcome = {EXIT_NO_ANSWER};
    bool was_running = false;

    /* Another spinctl may start the controller again at any moment. */
    for (int tries = 0; outcome.exit_code == EXIT_NO_ANSWER && tries < RESTORE_TRIES; tries++) {
        g_usleep(tries ? RESTORE_PAUSE_US : 0);
        if (client_connect(spin_client())) {
            shutdown_result_free(ASK(shutdown));
            client_await_close(spin_client());
            was_running = true;
        }
        outcome_clear(&outcome);
        outcome = run_spind("--restore", files[0]);
    }
    if (was_running || outcome.exit_code == EXIT_DONE)
        node_list_free(ask_for_nodes(0));
    die_if_failed(&outcome);
    print_sentence(stdout, "restored %s; ranks that it does not know go on, and `spinctl node list` shows them",
                   files[0]);
    if (*outcome.output)
        print_sentence(stdout, "the state that it replaced is in %s", outcome.output);
    return EXIT_DONE;
}

const Verb verb_backup = {"backup", "FILE", "Save the controller's state to a file, while it runs", backup,
                          "spinctl backup ~/spin.backup"};
const Verb verb_restore = {"restore", "FILE", "Put the controller back to the state in a backup; ranks go on", restore,
                           "spinctl restore ~/spin.backup"};
