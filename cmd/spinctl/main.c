#include "cmd/cli/cli.h"
#include "cmd/spin-model/verbs.h"

#define HEADING(text) (&(const Verb){.summary = (text)})

int main(int argc, char **argv)
{
    /* clang-format off */
    const Verb *const verbs[] = {
        HEADING("Start a job"), &verb_init, &verb_plan, &verb_apply, &verb_run,
        HEADING("See how it goes"), &verb_status, &verb_wait, &verb_metrics, &verb_logs, &verb_events, &verb_dashboard,
        HEADING("Steer it"), &verb_suspend, &verb_resume, &verb_cancel, &verb_delete,
        HEADING("Use its results"), &verb_checkpoints, &verb_export, &verb_generate,
        HEADING("The cluster"), &verb_node, &verb_shutdown,
        NULL,
    };
    /* clang-format on */

    if (argc == 2 && g_strv_contains((const char *[]){"--version", "version", NULL}, argv[1]))
        return puts("spinctl " SPIN_VERSION) < 0;
    return run_program("Runs training jobs, and any other gang of processes, here and over SSH.", verbs, argv);
}
