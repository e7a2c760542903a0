#include "tests/unit/scheduler/support/drive.h"

/* One rank on each of a1, a2 and a3. */
static Job *place_three(const char *spec)
{
    g_autofree char *whole = g_strconcat("ranks: 3, ", spec, NULL);

    add_node("a1", 1, 8, 0);
    add_node("a2", 1, 8, 0);
    add_node("a3", 1, 8, 0);
    return apply("job", whole);
}

static Job *run_three(const char *spec)
{
    Job *job = place_three(spec);

    start(job);
    take_commands();
    return job;
}

static void test_start_barrier(void)
{
    Job *job = place_three(COMMAND);

    g_assert_cmpstr(take_commands(), ==, "open");
    open_folder(job);
    g_assert_cmpstr(take_commands(), ==, "tell a1, tell a2, tell a3");
    report(job, "a1", GANG_READY, "'port': 1234");
    report(job, "a3", GANG_READY, "");
    report(job, "a3", GANG_READY, "");
    pass_ms(60000);
    assert_want(job, "prepare");
    g_assert_cmpstr(take_commands(), ==, "");
    report(job, "a2", GANG_READY, "");
    assert_want(job, "run");
    g_assert_cmpint(job->master_port, ==, 1234);
    g_assert_cmpstr(take_commands(), ==, "tell a1, tell a2, tell a3");
}

static void test_node_fails_to_prepare(void)
{
    Job *job = place_three(COMMAND);

    open_folder(job);
    report(job, "a1", GANG_READY, "");
    report(job, "a3", GANG_READY, "");
    report(job, "a2", GANG_ENDED, "'error': 'the disk is full'");
    assert_want(job, "kill");
    g_assert_cmpstr(job->cause, ==, "node a2: the disk is full");
}

static void test_success(void)
{
    Job *job = run_three(COMMAND);

    for (int rank = 0; rank < 3; rank++)
        report_rank(job, rank, "'exit_code': 0");
    wind_up(job);
    assert_phase(job, "Succeeded");
    g_assert_cmpstr(take_commands(), ==, "tell a1, tell a2, tell a3, close, forget a1, forget a2, forget a3");
}

static void test_exit_on_order_is_no_success(void)
{
    Job *job = run_three(COMMAND);

    set_goal(job, GOAL_SUSPEND);
    for (int rank = 0; rank < 3; rank++)
        report_rank(job, rank, "'exit_code': 0, 'ordered': true");
    wind_up(job);
    assert_phase(job, "Suspended");
}

static void test_last_wish_is_the_reason(void)
{
    Job *job = run_three(COMMAND);

    core_drain_node(cluster, cluster_node(cluster, "a1"), true);
    set_goal(job, GOAL_SUSPEND);
    g_assert_cmpstr(job->cause, ==, "asked to suspend");
    set_goal(job, GOAL_CANCEL);
    wind_up(job);
    assert_phase(job, "Cancelled");
    g_assert_cmpstr(job->cause, ==, "asked to cancel");
}

static void test_failure_outlasts_a_wish(void)
{
    Job *job = run_three(COMMAND);

    report_rank(job, 1, "'exit_code': 1");
    set_goal(job, GOAL_SUSPEND);
    wind_up(job);
    assert_phase(job, "Suspended");
    g_assert_cmpstr(job->cause, ==, "rank 1 on a2 exited with code 1");
}

static void test_backoff_and_limit(void)
{
    static const int64_t waits_ms[] = {1000, 2000, 4000, 8000, 16000, 32000, 60000, 60000};
    Job *job = place_three("restart: {max_restarts: 9}, " COMMAND);

    fail_once(job, 0);
    assert_phase(job, "Starting");
    for (size_t i = 0; i < G_N_ELEMENTS(waits_ms); i++) {
        fail_once(job, 0);
        pass_ms(waits_ms[i] - 1);
        assert_phase(job, "Pending");
        pass_ms(1);
        assert_phase(job, "Starting");
    }
    fail_once(job, 0);
    assert_phase(job, "Failed");
    g_assert_cmpint(job->attempt, ==, 10);
    set_goal(job, GOAL_RUN);
    assert_phase(job, "Starting");
    g_assert_cmpint(job->restarts, ==, 0);
}

static void test_clock_set_back(void)
{
    Job *job = place_three(COMMAND);

    fail_once(job, 0);
    fail_once(job, 0);
    assert_phase(job, "Pending");
    core_set_time(cluster, cluster->now_ms - 3600 * 1000);
    core_wake(cluster);
    pass_ms(60000);
    assert_phase(job, "Starting");
}

static void test_checkpoint_refills(void)
{
    Job *job = place_three("restart: {max_restarts: 1}, " ENGINE);

    for (int step = 10; step <= 30; step += 10) {
        core_checkpoint_committed(cluster, job, step);
        fail_once(job, 0);
        assert_phase(job, "Starting");
    }
    core_checkpoint_committed(cluster, job, 30);
    fail_once(job, 0);
    assert_phase(job, "Failed");
}

static void test_not_retryable(void)
{
    Job *job = run_three(ENGINE);

    report_rank(job, 1, "'exit_code': 2, 'error': 'the loss is NaN'");
    wind_up(job);
    assert_phase(job, "Failed");
    g_assert_cmpstr(job->cause, ==, "rank 1 on a2 failed: the loss is NaN");
}

static void assert_restarts_for_free(Job *job, const char *cause)
{
    wind_up(job);
    g_assert_cmpstr(job->cause, ==, cause);
    g_assert_true(phase_is_active(job->phase));
    g_assert_cmpint(job->restarts, ==, 0);
}

static void test_what_spends_no_restart(void)
{
    Job *job = run_three("restart: {max_restarts: 0}, " ENGINE);

    report_rank(job, 0, "'exit_code': 75");
    assert_restarts_for_free(job, "a rank got a signal from outside Spin");
    start(job);
    report(job, "a2", GANG_ENDED, "'interrupted': true");
    assert_restarts_for_free(job, "node a2 was rebooted, or its agent killed");
    start(job);
    reconnect("a3", "[]");
    assert_restarts_for_free(job, "node a3 came back without the gang");
    start(job);
    disconnect("a1");
    pass_ms(29999);
    assert_phase(job, "Running");
    pass_ms(1);
    assert_restarts_for_free(job, "node a1 was silent for 30s");
}

static void test_node_lost_after_the_grace_period(void)
{
    Job *job = run_three("restart: {max_restarts: 0, grace_period: 1s}, " ENGINE);

    disconnect("a1");
    report_rank(job, 1, "'halted': 0");
    pass_ms(5000);
    assert_want(job, "kill");
    pass_ms(25000);
    assert_restarts_for_free(job, "node a1 was silent for 30s");
}

static void test_echo_of_a_kill(void)
{
    Job *job = run_three("restart: {max_restarts: 0, grace_period: 1s}, " ENGINE);

    core_drain_node(cluster, cluster_node(cluster, "a1"), true);
    pass_ms(1000);
    report_rank(job, 1, "'halted': 3");
    assert_restarts_for_free(job, "node a1 is draining");
}

static void test_first_cause(void)
{
    Job *job = run_three(ENGINE);

    report_rank(job, 0, "'halted': 4");
    g_assert_cmpstr(job->cause, ==, "rank 0 on a1 lost the connection to its peers");
    report_rank(job, 2, "'exit_code': 139, 'signal': 11, 'tail': 'last words'");
    report_rank(job, 1, "'exit_code': 1, 'error': 'connection reset'");
    wind_up(job);
    g_assert_cmpstr(job->cause, ==, "rank 2 on a3 was killed by SIGSEGV; its last output:\nlast words");
}

static void test_hang_blames_the_last(void)
{
    Job *job = run_three("restart: {hang_timeout: 5s}, " ENGINE);

    pass_ms(4000);
    report_rank(job, 0, "'beats': 1, 'collectives': 8");
    report_rank(job, 1, "'beats': 1, 'collectives': 7");
    report_rank(job, 2, "'beats': 1, 'collectives': 8");
    pass_ms(4999);
    report_rank(job, 2, "'beats': 1, 'collectives': 8");
    assert_phase(job, "Running");
    pass_ms(1);
    g_assert_cmpstr(job->cause, ==, "rank 1 on a2 made no progress for 5s");
    g_assert_cmpint(job->hung, ==, 1);
}

static void test_hang_blames_the_frozen(void)
{
    Job *job = run_three("restart: {hang_timeout: 5s}, " ENGINE);

    report_rank(job, 2, "'beats': 1, 'collectives': 8, 'frozen': true");
    pass_ms(5000);
    g_assert_cmpstr(job->cause, ==, "rank 2 on a3 made no progress for 5s; it is stopped by a signal");
}

static void test_dropped_link_is_no_hang(void)
{
    Job *job = run_three("restart: {hang_timeout: 5s}, " ENGINE);

    disconnect("a2");
    pass_ms(20000);
    reconnect("a2", "[{'job': 1, 'attempt': 1}]");
    assert_phase(job, "Running");
    g_assert_cmpstr(take_commands(), ==, "tell a2");
}

static void test_stalled_link_is_no_hang(void)
{
    Job *job = run_three("restart: {hang_timeout: 5s}, " ENGINE);

    core_set_time(cluster, cluster->now_ms + 14000);
    pass_ms(5000);
    assert_phase(job, "Running");
    pass_ms(100);
    g_assert_cmpstr(job->cause, ==, "rank 0 on a1 made no progress for 5s");
}

static void test_rescuer_is_the_furthest(void)
{
    Job *job = run_three(ENGINE);

    report_rank(job, 0, "'exit_code': 137, 'signal': 9");
    report_rank(job, 1, "'halted': 6");
    assert_want(job, "halt");
    report_rank(job, 2, "'halted': 7");
    assert_want(job, "leave");
    g_assert_cmpint(job->rescuer, ==, 2);
}

static void test_no_rescue_of_what_is_saved(void)
{
    Job *job = run_three(ENGINE);

    core_checkpoint_committed(cluster, job, 7);
    report_rank(job, 0, "'exit_code': 1");
    report_rank(job, 1, "'halted': 7");
    pass_ms(60000);
    assert_want(job, "leave");
    g_assert_cmpint(job->rescuer, ==, UNSET);
}

static void test_grace_period(void)
{
    Job *job = run_three("restart: {grace_period: 7s}, " COMMAND);

    set_goal(job, GOAL_DELETE);
    pass_ms(6999);
    assert_want(job, "stop");
    pass_ms(1);
    assert_want(job, "kill");
    g_assert_false(core_set_goal(cluster, job, GOAL_RUN, NULL));
    wind_up(job);
    g_assert_null(cluster_job(cluster, "job"));
}

static void test_sleep_loses_no_node(void)
{
    Job *job = run_three(ENGINE);

    core_set_time(cluster, cluster->now_ms + 8 * 3600 * 1000);
    core_wake(cluster);
    queue_settle(cluster);
    assert_phase(job, "Running");
    FOR_EACH (Node, node, cluster->nodes)
        g_assert_false(node->silent);
    g_assert_cmpstr(take_commands(), ==, "tell a1, tell a2, tell a3");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/attempts/start-barrier", test_start_barrier);
    add_test("/attempts/node-fails-to-prepare", test_node_fails_to_prepare);
    add_test("/attempts/success", test_success);
    add_test("/attempts/exit-on-order-is-no-success", test_exit_on_order_is_no_success);
    add_test("/attempts/last-wish-is-the-reason", test_last_wish_is_the_reason);
    add_test("/attempts/failure-outlasts-a-wish", test_failure_outlasts_a_wish);
    add_test("/attempts/backoff-and-limit", test_backoff_and_limit);
    add_test("/attempts/clock-set-back", test_clock_set_back);
    add_test("/attempts/checkpoint-refills", test_checkpoint_refills);
    add_test("/attempts/not-retryable", test_not_retryable);
    add_test("/attempts/what-spends-no-restart", test_what_spends_no_restart);
    add_test("/attempts/node-lost-after-the-grace-period", test_node_lost_after_the_grace_period);
    add_test("/attempts/echo-of-a-kill", test_echo_of_a_kill);
    add_test("/attempts/first-cause", test_first_cause);
    add_test("/attempts/hang-blames-the-last", test_hang_blames_the_last);
    add_test("/attempts/hang-blames-the-frozen", test_hang_blames_the_frozen);
    add_test("/attempts/dropped-link-is-no-hang", test_dropped_link_is_no_hang);
    add_test("/attempts/stalled-link-is-no-hang", test_stalled_link_is_no_hang);
    add_test("/attempts/rescuer-is-the-furthest", test_rescuer_is_the_furthest);
    add_test("/attempts/no-rescue-of-what-is-saved", test_no_rescue_of_what_is_saved);
    add_test("/attempts/grace-period", test_grace_period);
    add_test("/attempts/sleep-loses-no-node", test_sleep_loses_no_node);
    return g_test_run();
}
