/* Gangs that outlive their attempts, and gangs that the controller has no record of. */
#include "tests/unit/scheduler/support/drive.h"

#define ONE_CPU "resources: {cpus: 1}, "
#define TIMEOUT_MS 30000

static void come_back(const char *node, const char *token, const char *state)
{
    g_autofree char *gangs = g_strdup_printf("[{'job': 1, 'attempt': 1, 'token': '%s', 'state': '%s', 'name': 'job', "
                                             "'output_dir': '/nowhere/runs/job', 'millicpus': 1000}]",
                                             token, state);

    reconnect(node, gangs);
}

static void close_attempt(Job *job)
{
    core_attempt_closed(cluster, job, NULL);
    queue_settle(cluster);
}

/* Starts a job on a, or on a and b, and then loses the network. */
static Job *lose_network(const char *spec)
{
    add_node("a", 1, 8, 0);
    add_node("b", 1, 8, 0);

    Job *job = apply("job", spec);
    start(job);
    disconnect("a");
    disconnect("b");
    pass_ms(TIMEOUT_MS);
    close_attempt(job);
    assert_phase(job, "Pending");
    take_commands();
    return job;
}

static void test_nodes_return_one_by_one(void)
{
    Job *job = lose_network("ranks: {min: 1, max: 2}, " ONE_CPU ENGINE);

    come_back("a", job->token, "running");
    pass_ms(TIMEOUT_MS - 1000);
    g_assert_cmpstr(take_commands(), ==, "");
    come_back("b", job->token, "running");
    assert_phase(job, "Running");
    g_assert_cmpstr(take_commands(), ==, "tell a, tell b");
    g_assert_cmpint(job->attempt, ==, 1);
    g_assert_cmpuint(cluster->leftovers->len, ==, 0);
}

static void test_a_node_is_awaited_for_one_timeout(void)
{
    Job *job = lose_network("ranks: {min: 1, max: 2}, " ONE_CPU ENGINE);

    come_back("a", job->token, "running");
    pass_ms(TIMEOUT_MS);
    g_assert_cmpstr(take_commands(), ==, "kill a");
    report(job, "a", GANG_ENDED, "");
    g_assert_cmpstr(nodes_of(job), ==, "a");
    g_assert_cmpint(job->attempt, ==, 2);
    /* Its parts are of no use without b's, and b's none without them. */
    g_assert_cmpstr(take_commands(), ==, "open");
}

static void test_another_node_does_not_win_the_race(void)
{
    Job *job = lose_network(ONE_CPU COMMAND);

    reconnect("b", "[]");
    g_assert_cmpstr(why_waiting(job), ==, "a node has come back, so it waits for the nodes of its last attempt");
    come_back("a", job->token, "ended");
    report_rank(job, 0, "'exit_code': 0");
    wind_up(job);
    assert_phase(job, "Succeeded");
    g_assert_cmpint(job->attempt, ==, 1);
}

static void test_a_gang_that_was_cut_apart_spends_no_restart(void)
{
    Job *job = lose_network("ranks: 2, restart: {max_restarts: 0}, " ONE_CPU COMMAND);

    come_back("a", job->token, "running");
    come_back("b", job->token, "running");
    report_rank(job, 0, "'exit_code': 1");
    wind_up(job);
    g_assert_cmpint(job->attempt, ==, 2);
}

static void test_a_suspended_job_is_adopted_and_stopped(void)
{
    Job *job = lose_network(ONE_CPU ENGINE);

    set_goal(job, GOAL_SUSPEND);
    come_back("a", job->token, "running");
    assert_want(job, "stop");
    report(job, "a", GANG_RUNNING, "");
    wind_up(job);
    assert_phase(job, "Suspended");
}

static void test_a_node_forgets_only_what_is_collected(void)
{
    Job *job = lose_network("env: {TOKEN: private}, " ONE_CPU COMMAND), *leftover = cluster->leftovers->pdata[0];

    set_goal(job, GOAL_DELETE);
    g_assert_cmpuint(json_object_size(leftover->now.spec->env), ==, 0);
    come_back("a", leftover->token, "running");
    core_remove_node(cluster, cluster_node(cluster, "a"));
    g_assert_false(core_node_is_vacated(cluster, cluster_node(cluster, "a")));
    g_assert_cmpstr(take_commands(), ==, "close, kill a");

    core_keep_member(leftover, 0);
    close_attempt(leftover);
    g_assert_cmpstr(take_commands(), ==, "");
    pass_ms(5000);
    g_assert_cmpstr(take_commands(), ==, "close, kill a");
    close_attempt(leftover);
    g_assert_cmpstr(take_commands(), ==, "forget a");
}

static void test_parts_wait_for_a_node_that_was_removed(void)
{
    Job *job = lose_network("ranks: 2, " ONE_CPU ENGINE), *leftover = cluster->leftovers->pdata[0];

    core_remove_node(cluster, cluster_node(cluster, "b"));
    core_forget_node(cluster, cluster_node(cluster, "b"));
    come_back("a", job->token, "ended");
    g_assert_cmpstr(take_commands(), ==, "close, kill a");
    close_attempt(leftover);
    g_assert_cmpstr(take_commands(), ==, "");

    g_autofree char *notes = core_node_notes(cluster, cluster_node(cluster, "a"));
    g_assert_nonnull(strstr(notes, "until node b is added again"));
    set_goal(job, GOAL_DELETE);
    g_assert_cmpstr(take_commands(), ==, "close, kill a");
    close_attempt(leftover);
    g_assert_cmpstr(take_commands(), ==, "forget a");
}

static void test_an_unknown_gang_is_killed_on_all_its_nodes(void)
{
    add_node("a", 1, 8, 0);
    add_node("b", 1, 8, 0);
    come_back("a", "newer", "running");
    come_back("b", "newer", "running");

    Job *job = apply("job", ONE_CPU COMMAND);
    come_back("a", "newer", "running");
    g_assert_nonnull(strstr(job->warning, "`spinctl node kill-unknown a`"));
    g_assert_true(core_kill_unknown_gangs(cluster, cluster_node(cluster, "a"), NULL));
    g_assert_cmpstr(take_commands(), ==, "kill b, kill a");
    come_back("a", "newer", "ended");
    come_back("b", "newer", "ended");
    g_assert_null(job->warning);
    g_assert_false(core_kill_unknown_gangs(cluster, cluster_node(cluster, "a"), NULL));
}

static void test_no_gang_is_started_on_top_of_an_unknown_one(void)
{
    add_node("a", 1, 8, 0);

    Job *job = apply("job", ONE_CPU COMMAND);
    core_attempt_opened(cluster, job, &(Opening){NULL, UNSET, UNSET});
    take_commands();
    reconnect("a", "[{'job': 1, 'attempt': 2, 'token': 'newer', 'state': 'running', 'millicpus': 1000}]");
    g_assert_cmpstr(take_commands(), ==, "close");
}

static void test_an_attempt_that_was_opening_yields_to_an_unknown_gang(void)
{
    add_node("a", 1, 8, 0);

    Job *job = apply("job", ONE_CPU COMMAND);
    reconnect("a", "[{'job': 9, 'attempt': 1, 'token': 'newer', 'state': 'running', 'millicpus': 1000}]");
    assert_phase(job, "Stopping");
    close_attempt(job);
    assert_phase(job, "Pending");
}

static void test_half_a_gang_does_not_start(void)
{
    add_node("a", 1, 8, 0);
    add_node("b", 1, 8, 0);

    Job *job = apply("job", "ranks: 2, " ONE_CPU COMMAND);
    open_folder(job);
    report(job, "a", GANG_ENDED, "");
    report(job, "b", GANG_READY, "");
    assert_want(job, "kill");
}

static void test_a_number_that_a_node_still_has_is_skipped(void)
{
    add_node("a", 1, 8, 0);
    come_back("a", "newer", "ready");
    g_assert_cmpstr(take_commands(), ==, "forget a");

    Job *job = apply("job", ONE_CPU COMMAND);
    come_back("a", "newer", "ended");
    g_assert_cmpint(job->attempt, ==, 2);
}

static void test_an_edit_prevents_adoption(void)
{
    Job *job = lose_network(ONE_CPU COMMAND);

    try_apply("job", "resources: {cpus: 2}, " COMMAND, NO_FILES, APPLY_PLAIN);
    come_back("a", job->token, "ended");
    assert_phase(job, "Pending");
    g_assert_cmpstr(take_commands(), ==, "close, kill a");
}

static void test_a_finished_job_waits_for_older_saves(void)
{
    add_node("a", 1, 8, 0);

    Job *job = apply("job", ONE_CPU ENGINE);
    start(job);
    core_checkpoint_committed(cluster, job, 50);
    core_keep_member(job, 0);
    core_note_behind(job, (Backlog){.saves = 4, .bytes = 400});
    report_rank(job, 0, "'exit_code': 1");
    wind_up(job);
    start(job);
    g_assert_cmpint(core_behind(cluster, job).bytes, ==, 400);
    report_rank(job, 0, "'exit_code': 0");
    take_commands();
    report(job, "a", GANG_ENDED, "");
    g_assert_cmpstr(take_commands(), ==, "tell a");
    close_attempt(cluster->leftovers->pdata[0]);
    g_assert_cmpstr(take_commands(), ==, "forget a, close");
}

static void test_an_unknown_gang_is_left_alone(void)
{
    add_node("a", 2, 8, 0);
    come_back("a", "of another history", "running");

    Job *job = apply("job", ONE_CPU COMMAND), *large = apply("large", "resources: {cpus: 2}, " COMMAND);
    g_assert_true(g_str_has_prefix(why_waiting(job), "its output_dir is in use: attempt 1 of \"job\""));
    g_assert_true(g_str_has_suffix(why_waiting(large), "a runs a job that this controller has no record of"));
    g_assert_cmpstr(take_commands(), ==, "");

    core_gang_report(cluster, cluster_node(cluster, "a"), &(GangReport){1, 1, GANG_ENDED});
    queue_settle(cluster);
    g_assert_cmpint(job->attempt, ==, 2);
    g_assert_cmpstr(take_commands(), ==, "open");
}

static void test_the_same_numbers_with_another_token_are_another_gang(void)
{
    add_node("a", 1, 8, 0);

    Job *job = apply("job", ONE_CPU COMMAND);
    start(job);
    take_commands();
    come_back("a", "of another history", "running");
    close_attempt(job);
    assert_phase(job, "Pending");
    g_assert_null(strstr(take_commands(), " a"));
}

static void test_a_refused_claim_spends_no_restart(void)
{
    Node *node = add_node("a", 1, 8, 1);
    Job *job = apply("job", "restart: {max_restarts: 0}, resources: {gpus: 1}, " COMMAND);

    open_folder(job);
    core_node_beat(cluster, node, &(Beat){&(GpuUseReport){.claimed = 1, .holders = (char *[]){"ada", NULL}}});
    report(job, "a", GANG_ENDED, "'refused': true, 'error': 'ada holds GPU 0'");
    close_attempt(job);
    pass_ms(60000);
    g_assert_true(g_str_has_suffix(why_waiting(job), "; ada holds GPU 0 of a"));
    core_node_beat(cluster, node, &(Beat){&(GpuUseReport){0}});
    queue_settle(cluster);
    g_assert_cmpint(job->attempt, ==, 2);
}

static void test_waiting_for_disk_space_is_no_hang(void)
{
    add_node("a", 1, 8, 0);

    Job *job = apply("job", "restart: {hang_timeout: 5s}, " ONE_CPU ENGINE);
    start(job);
    report_rank(job, 0, "'pid': 7, 'waits_for_disk': true");
    pass_ms(60000);
    assert_phase(job, "Running");

    g_autofree char *why = core_explain_attempt(cluster, job);
    g_assert_cmpstr(why, ==, "it is waiting for disk space on a");
    report_rank(job, 0, "'pid': 7");
    pass_ms(6000);
    assert_phase(job, "Stopping");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/leftovers/nodes-return-one-by-one", test_nodes_return_one_by_one);
    add_test("/leftovers/a-node-is-awaited-for-one-timeout", test_a_node_is_awaited_for_one_timeout);
    add_test("/leftovers/another-node-does-not-win-the-race", test_another_node_does_not_win_the_race);
    add_test("/leftovers/a-gang-that-was-cut-apart-spends-no-restart",
             test_a_gang_that_was_cut_apart_spends_no_restart);
    add_test("/leftovers/a-suspended-job-is-adopted-and-stopped", test_a_suspended_job_is_adopted_and_stopped);
    add_test("/leftovers/parts-wait-for-a-removed-node", test_parts_wait_for_a_node_that_was_removed);
    add_test("/leftovers/an-unknown-gang-is-killed", test_an_unknown_gang_is_killed_on_all_its_nodes);
    add_test("/leftovers/no-gang-on-top-of-an-unknown-one", test_no_gang_is_started_on_top_of_an_unknown_one);
    add_test("/leftovers/an-opening-attempt-yields", test_an_attempt_that_was_opening_yields_to_an_unknown_gang);
    add_test("/leftovers/half-a-gang-does-not-start", test_half_a_gang_does_not_start);
    add_test("/leftovers/a-taken-number-is-skipped", test_a_number_that_a_node_still_has_is_skipped);
    add_test("/leftovers/a-node-forgets-only-what-is-collected", test_a_node_forgets_only_what_is_collected);
    add_test("/leftovers/an-edit-prevents-adoption", test_an_edit_prevents_adoption);
    add_test("/leftovers/a-finished-job-waits-for-older-saves", test_a_finished_job_waits_for_older_saves);
    add_test("/leftovers/an-unknown-gang-is-left-alone", test_an_unknown_gang_is_left_alone);
    add_test("/leftovers/the-same-numbers-with-another-token-are-another-gang",
             test_the_same_numbers_with_another_token_are_another_gang);
    add_test("/leftovers/a-refused-claim-spends-no-restart", test_a_refused_claim_spends_no_restart);
    add_test("/leftovers/waiting-for-disk-space-is-no-hang", test_waiting_for_disk_space_is_no_hang);
    return g_test_run();
}
