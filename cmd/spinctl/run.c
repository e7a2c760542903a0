/*
 * `spinctl run` makes a job of its options, and follows its output to the end. Without --file the job runs in place,
 * and only a node that does not see this folder needs a snapshot of it.
 */
#include <glib-unix.h>
#include <glib/gstdio.h>

#include "cmd/spinctl/follow/follow.h"
#include "cmd/spinctl/follow/log_printer.h"
#include "cmd/spinctl/submit/snapshot.h"
#include "cmd/spinctl/submit/spec_input.h"
#include "syncset/base/files.h"
#include "syncset/protocol/home.h"

enum {
    /* A job is Pending for a moment whenever the controller has just started. */
    QUIET_US = 500000,
    /* A folder this small, on a local disk, is taken at once, which spares a second placement. */
    SMALL_FILES = 1000,
    SMALL_BYTES = 16 << 20,
    MAX_IMPLIED_BYTES = 1000000000,
};

static volatile sig_atomic_t interruption, got_usr1, got_usr2;

static void on_user_signal(int number)
{
    *(number == SIGUSR1 ? &got_usr1 : &got_usr2) = true;
}

static void forward_signal(const char *name, volatile sig_atomic_t *got, int number)
{
    if (!*got)
        return;
    *got = false;
    nothing_free(CALL(spin_client(), signal_job, NULL, name, number));
}

static void on_signal(int number)
{
    interruption = number;
}

/* Without SA_RESTART, so that a write to a stalled reader gives way. A second interrupt ends spinctl alone. */
static void catch_signals(void (*handler)(int))
{
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGPIPE, 0}; *number; number++) {
        struct sigaction inherited, ours = {.sa_handler = handler, .sa_flags = *number == SIGPIPE ? 0 : SA_RESETHAND};

        /* One that nohup has set to be ignored stays so. */
        if (sigaction(*number, NULL, &inherited) == 0 && (inherited.sa_handler != SIG_IGN || *number == SIGPIPE))
            sigaction(*number, &ours, NULL);
    }
}

/* Returns the words of --env that have a value, or those that have none. */
static GStrv pick_variables(char *const *words, bool with_value)
{
    g_autoptr(GStrvBuilder) picked = g_strv_builder_new();

    for (; words && *words; words++)
        if ((strchr(*words, '=') != NULL) == with_value)
            g_strv_builder_add(picked, *words);
    return g_strv_builder_end(picked);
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
        forward_signal(name, &got_usr1, SIGUSR1);
        forward_signal(name, &got_usr2, SIGUSR2);
        await_change(name, g_get_monotonic_time() + LOG_POLL_US, &status);
    }
    if (!status)
        die(EXIT_JOB_FAILED, "%s was deleted", name);
    log_printer_ignore_interruption(printer);
    log_printer_catch_up(printer, status, true);
    return g_steal_pointer(&status);
}

static const RankStatus *find_culprit(const JobStatus *status)
{
    bool has_culprit = status->failed_rank >= 0 && status->failed_rank < status->ranks->len;

    return has_culprit ? status->ranks->pdata[status->failed_rank] : NULL;
}

/* Most commands write nothing there, and should leave nothing behind. */
static void tidy_output_dir(const JobStatus *status)
{
    g_autofree char *runs = g_path_get_dirname(status->output_dir);

    if (g_rmdir(status->output_dir) == 0)
        g_rmdir(runs);
    else if (errno != ENOENT)
        fprintf(stderr, "its output is in %s\n", status->output_dir);
}

static int conclude(const JobStatus *status)
{
    const RankStatus *culprit = find_culprit(status);
    g_autofree char *sentence = status_sentence(status);

    tidy_output_dir(status);
    if (status->phase == PHASE_SUCCEEDED)
        return EXIT_DONE;

    /* The last lines of output have just been shown. */
    print_sentence(stderr, "%.*s", bytes_before_output(sentence), sentence);
    return interruption                        ? 128 + interruption
           : culprit && culprit->exit_code > 0 ? (int)culprit->exit_code
                                               : EXIT_JOB_FAILED;
}

/* Without a name, any node will do. */
static bool has_ssh_node(const char *name)
{
    g_autoptr(NodeList) list = ask_for_nodes(0);

    FOR_EACH (NodeStatus, node, list->nodes)
        if (node->host && (!name || g_str_equal(node->name, name)))
            return true;
    return false;
}

static bool is_a_home_folder(const char *folder)
{
    g_autofree char *home = real_path(g_get_home_dir()), *real = real_path(folder);

    return path_is_within(home, real);
}

static Plan *take_files(Snapshots *snapshots, const SyncSet *spec, bool is_needed)
{
    if (!spec->in_place)
        return snapshots_take(snapshots, 0, APPLY_PLAIN);

    bool is_home = is_a_home_folder(spec->project);
    Selection selection = {.max_files = is_needed ? 0 : SMALL_FILES, is_needed ? MAX_IMPLIED_BYTES : SMALL_BYTES};
    g_autoptr(GError) error = NULL;
    bool is_wanted = is_needed || (folder_is_on_local_disk(spec->project) && has_ssh_node(NULL));
    Plan *plan = is_wanted && !is_home ? snapshots_try(snapshots, 0, &selection, &error) : NULL;

    if (plan || !is_needed)
        return plan ?: plan_new(json_object());
    die(EXIT_BAD_INPUT, "a node does not see %s, and %s; name what the command needs with --file", spec->project,
        is_home                  ? "a home folder is not sent unasked"
        : selection.is_too_large ? "it holds over 1 GB"
                                 : error->message);
}

/* A command that fails in a copy may have missed what was left out of it. */
static void say_what_was_left_out(const JobStatus *status, const Specs *specs)
{
    const RankStatus *culprit = find_culprit(status);

    FOR_EACH (char, note, specs->notes)
        if (culprit && strstr(note, LEFT_OUT_WORDS) && has_ssh_node(culprit->node))
            print_sentence(stderr, "for nodes that do not see this folder, Spin%s", strchr(note, ' '));
}

static JobStatus *apply_and_follow(Specs *specs, PrivateValues *private, bool needs_files)
{
    SyncSet *spec = specs->syncsets->pdata[0];
    Snapshots *snapshots = snapshots_new(specs, false);
    g_autoptr(Plan) plan = take_files(snapshots, spec, needs_files);
    g_autoptr(GPtrArray) jobs = g_ptr_array_new();
    Definition job = {spec, plan};

    plan->has_caller = true;
    g_ptr_array_add(jobs, &job);
    catch_signals(on_signal);
    jobs_applied_free(ASK(apply_jobs, &(JobBatch){jobs}, private));
    snapshots_free(snapshots);

    JobStatus *status = follow(spec->name);
    bool was_sent = spec->in_place && plan->contents;
    if (status->phase == PHASE_FAILED && was_sent)
        say_what_was_left_out(status, specs);
    if (status->phase != PHASE_FAILED || !spec->in_place || was_sent || interruption ||
        !strstr(status->reason, SNAPSHOT_NEEDED))
        return status;
    /* No rank has started. In a second attempt, the command would believe that it was restarted. */
    TELL(set_goal, spec->name, GOAL_DELETE);
    tidy_output_dir(status);
    job_status_free(status);
    /* No job is live while the folder is read, so an interrupt may simply end spinctl. */
    catch_signals(SIG_DFL);
    return apply_and_follow(specs, private, true);
}

static int run(const Verb *verb, char **argv)
{
    g_autofree char *ranks = NULL, *per_node = NULL, *cpus = NULL, *gpus = NULL, *setup = NULL;
    g_autofree char *memory = NULL, *priority = NULL;
    g_auto(GStrv) env = NULL, secrets = NULL, files = NULL;
    GOptionEntry options[] = {
        {"ranks", 'n', 0, G_OPTION_ARG_STRING, &ranks, "Processes in the gang, or `all` for one a GPU [1]", "N"},
        {"ranks-per-node", 0, 0, G_OPTION_ARG_STRING, &per_node, "Ranks on each node [as few nodes as fit]", "N"},
        {"cpus", 0, 0, G_OPTION_ARG_STRING, &cpus, "Cores for each rank [1]", "N"},
        {"gpus", 0, 0, G_OPTION_ARG_STRING, &gpus, "GPUs for each rank [0]", "N"},
        {"memory", 0, 0, G_OPTION_ARG_STRING, &memory, "The most that each rank may use, such as 4Gi [no limit]",
         "SIZE"},
        {"priority", 0, 0, G_OPTION_ARG_STRING, &priority, "Its place in the queue; higher goes first [0]", "N"},
        {"env", 0, 0, G_OPTION_ARG_STRING_ARRAY, &env, "A variable, by default with your value; may be repeated",
         "K[=V]"},
        {"secret", 0, 0, G_OPTION_ARG_STRING_ARRAY, &secrets, "A variable of yours to mask in logs; may be repeated",
         "NAME"},
        {"file", 0, 0, G_OPTION_ARG_STRING_ARRAY, &files,
         "Run in a copy of these files, not in this folder; may be repeated", "PATH"},
        {"setup", 0, 0, G_OPTION_ARG_STRING, &setup, "Run this first, and the command in its environment", "BASH"},
        {0},
    };
    g_auto(GStrv) words = parse_arguments(verb, argv, &(Syntax){options, 1, G_MAXINT, .ends_in_command = true}, NULL);
    g_autofree char *name = g_strdup_printf("run-%08x", g_random_int());
    g_auto(GStrv) pairs = pick_variables(env, true), names = pick_variables(env, false);
    g_autoptr(json_t) document = json_pack(
        "{s:s, s:s, s:{s:s}, s:{s:o, s:s*, s:s*, s:s*, s:{s:s*, s:s*, s:s*}, s:o, s:o*, s:o, s:b, s:s*, s:{s:i}}}",
        "apiVersion", "spin/v1", "kind", "SyncSet", "metadata", "name", name, "spec", "command", to_array(words),
        "ranks", ranks, "ranks_per_node", per_node, "priority", priority, "resources", "cpus", cpus, "memory", memory,
        "gpus", gpus, "env", parse_pairs("--env", pairs), "secrets", to_array(secrets), "files",
        to_array(files ?: (char *[]){".", NULL}), "in_place", !files, "setup", setup, "restart", "max_restarts", 0);
    g_autoptr(Specs) specs = specs_from_options(document);
    g_autoptr(GError) error = NULL;
    g_autoptr(PrivateValues) private = private_values_from_shell(specs->syncsets, true, names, &error);

    if (!private)
        die(EXIT_BAD_INPUT, "%s", error->message);
    signal(SIGUSR1, on_user_signal);
    signal(SIGUSR2, on_user_signal);
    warm_up_controller();

    g_autoptr(JobStatus) status = apply_and_follow(specs, private, false);
    return conclude(status);
}

const Verb verb_run = {"run",
                       "-- COMMAND...",
                       "Run a gang in the foreground, without a spec",
                       run,
                       "spinctl run -n 2 -- hostname\n"
                       "spinctl run -n all --gpus 1 --file train.py -- python train.py",
                       .acts_on_jobs = true};
