/* `spinctl run` makes a job of its options, and follows its output to the end. */
#include <glib-unix.h>
#include <glib/gstdio.h>

#include "cmd/spinctl/follow/follow.h"
#include "cmd/spinctl/follow/log_printer.h"
#include "cmd/spinctl/submit/snapshot.h"
#include "cmd/spinctl/submit/spec_input.h"

enum {
    /* A job is Pending for a moment whenever the controller has just started. */
    QUIET_US = 500000
};

static volatile sig_atomic_t interruption;

static void on_signal(int number)
{
    interruption = number;
}

/* Without SA_RESTART, so that a write to a stalled reader gives way. A second interrupt ends spinctl alone. */
static void catch_signals(void)
{
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGPIPE, 0}; *number; number++) {
        struct sigaction inherited, ours = {.sa_handler = on_signal, .sa_flags = *number == SIGPIPE ? 0 : SA_RESETHAND};

        /* One that nohup has set to be ignored stays so. */
        if (sigaction(*number, NULL, &inherited) == 0 && (inherited.sa_handler != SIG_IGN || *number == SIGPIPE))
            sigaction(*number, &ours, NULL);
    }
}

/* In the caller's folder, the command should be the one that the caller's shell would find. */
static json_t *environment(char *const *given, bool in_this_folder)
{
    static const char *const passed_on[] = {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"};
    json_t *env = json_object();

    for (size_t i = 0; in_this_folder && i < G_N_ELEMENTS(passed_on); i++)
        if (g_getenv(passed_on[i]))
            json_object_set_new(env, passed_on[i], json_text(g_getenv(passed_on[i])));
    json_object_update_new(env, parse_pairs("--env", given));
    return env;
}

static json_t *to_array(char *const *words)
{
    json_t *array = words ? json_array() : NULL;

    for (; words && *words; words++)
        json_array_append_new(array, json_string(*words));
    return array;
}

static JobStatus *follow(const char *name)
{
    size_t lines = 0;
    g_autoptr(LogPrinter) printer = log_printer_new((LogOptions){FORMAT_TEXT, UNSET, NULL, &lines, &interruption});
    g_autoptr(JobStatus) status = watch_job(name);
    g_autofree char *said = NULL;
    int64_t quiet_until_us = g_get_monotonic_time() + QUIET_US;
    bool cancelled = false;

    while (status && !status_has_ended(status)) {
        g_autofree char *sentence = status_sentence(status);
        bool waits = status->phase == PHASE_PENDING || status->phase == PHASE_SUSPENDED;

        log_printer_catch_up(printer, status, false);
        if (waits && g_get_monotonic_time() > quiet_until_us && g_strcmp0(sentence, said) != 0) {
            print_status(stderr, status);
            if (strstr(sentence, " CPU") && strstr(sentence, "could hold"))
                print_note("with --cpus 0.5, two ranks share a core; Ctrl-C gives up");
            replace_text(&said, g_steal_pointer(&sentence));
        }
        if (interruption && !cancelled) {
            TELL(set_goal, name, GOAL_CANCEL);
            fprintf(stderr, "stopping %s; interrupt again not to wait\n", name);
            cancelled = true;
            log_printer_ignore_interruption(printer);
        }
        await_change(name, g_get_monotonic_time() + LOG_POLL_US, &status);
    }
    if (!status)
        die(EXIT_JOB_FAILED, "%s was deleted", name);
    log_printer_ignore_interruption(printer);
    log_printer_catch_up(printer, status, true);
    return g_steal_pointer(&status);
}

static int conclude(const JobStatus *status)
{
    bool has_culprit = status->failed_rank >= 0 && status->failed_rank < status->ranks->len;
    const RankStatus *culprit = has_culprit ? status->ranks->pdata[status->failed_rank] : NULL;
    g_autofree char *sentence = status_sentence(status);
    g_autofree char *runs = g_path_get_dirname(status->output_dir);

    /* Most commands write nothing there, and should leave nothing behind. */
    if (g_rmdir(status->output_dir) == 0)
        g_rmdir(runs);
    else if (errno != ENOENT)
        fprintf(stderr, "its output is in %s\n", status->output_dir);
    if (status->phase == PHASE_SUCCEEDED)
        return EXIT_DONE;

    /* The last lines of output have just been shown. */
    print_sentence(stderr, "%.*s", bytes_before_output(sentence), sentence);
    return interruption                        ? 128 + interruption
           : culprit && culprit->exit_code > 0 ? (int)culprit->exit_code
                                               : EXIT_JOB_FAILED;
}

static int run(const Verb *verb, char **argv)
{
    g_autofree char *ranks = NULL, *per_node = NULL, *cpus = NULL, *gpus = NULL, *setup = NULL;
    g_autofree char *memory = NULL, *priority = NULL;
    g_auto(GStrv) env = NULL, files = NULL;
    GOptionEntry options[] = {
        {"ranks", 'n', 0, G_OPTION_ARG_STRING, &ranks, "Processes in the gang, or `all` for one a GPU [1]", "N"},
        {"ranks-per-node", 0, 0, G_OPTION_ARG_STRING, &per_node, "Ranks on each node [as few nodes as fit]", "N"},
        {"cpus", 0, 0, G_OPTION_ARG_STRING, &cpus, "Cores for each rank [1]", "N"},
        {"gpus", 0, 0, G_OPTION_ARG_STRING, &gpus, "GPUs for each rank [0]", "N"},
        {"memory", 0, 0, G_OPTION_ARG_STRING, &memory, "The most that each rank may use, such as 4Gi [no limit]",
         "SIZE"},
        {"priority", 0, 0, G_OPTION_ARG_STRING, &priority, "Its place in the queue; higher goes first [0]", "N"},
        {"env", 0, 0, G_OPTION_ARG_STRING_ARRAY, &env, "A variable; may be repeated", "K=V"},
        {"file", 0, 0, G_OPTION_ARG_STRING_ARRAY, &files,
         "Run in a copy of these files, not in this folder; may be repeated", "PATH"},
        {"setup", 0, 0, G_OPTION_ARG_STRING, &setup, "Run this first, and the command in its environment", "BASH"},
        {0},
    };
    g_auto(GStrv) words = parse_arguments(verb, argv, &(Syntax){options, 1, G_MAXINT, .ends_in_command = true}, NULL);
    g_autofree char *name = g_strdup_printf("run-%08x", g_random_int());
    g_autoptr(json_t) document = json_pack(
        "{s:s, s:s, s:{s:s}, s:{s:o, s:s*, s:s*, s:s*, s:{s:s*, s:s*, s:s*}, s:o*, s:o*, s:s*, s:s*, s:{s:i}}}",
        "apiVersion", "spin/v1", "kind", "SyncSet", "metadata", "name", name, "spec", "command", to_array(words),
        "ranks", ranks, "ranks_per_node", per_node, "priority", priority, "resources", "cpus", cpus, "memory", memory,
        "gpus", gpus, "env", environment(env, !files), "files", to_array(files), "workdir", files ? NULL : ".", "setup",
        setup, "restart", "max_restarts", 0);
    g_autoptr(Specs) specs = specs_from_options(document);
    g_autoptr(Snapshots) snapshots = snapshots_new(specs);

    warm_up_controller();

    g_autoptr(Plan) plan = snapshots_take(snapshots, 0, APPLY_PLAIN);
    catch_signals();
    job_applied_free(ASK(apply_job, specs->syncsets->pdata[0], plan));

    g_autoptr(JobStatus) status = follow(name);
    return conclude(status);
}

const Verb verb_run = {"run",
                       "-- COMMAND...",
                       "Run a gang in the foreground, without a spec",
                       run,
                       "spinctl run -n 2 -- hostname\n"
                       "spinctl run -n all --gpus 1 --file train.py -- python train.py",
                       .acts_on_jobs = true};
