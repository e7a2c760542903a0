/* With no controller, a gang is judged as the controller judges one. */
#include "cmd/spin-train/monitor.h"

/* A tick takes a second. */
static const SyncSet spec = {.restart = {.hang_timeout_ms = 20000, .grace_period_ms = 10000}};

enum {
    RANKS = 3
};

static void progress(Monitor *monitor, int rank, int64_t collectives)
{
    monitor_hear(monitor, rank, &(ToLeader){TO_LEADER_PROGRESS, .progress.collectives = collectives});
}

static void halt(Monitor *monitor, int rank, int64_t step)
{
    monitor_hear(monitor, rank, &(ToLeader){TO_LEADER_HALTED, .halted = {step}});
}

static void end(Monitor *monitor, int rank, EndedReport ended)
{
    monitor_hear(monitor, rank, &(ToLeader){TO_LEADER_ENDED, .ended = ended});
}

/* Every follower but the `silent` one sends its beats. */
static void pass_seconds(Monitor *monitor, int seconds, int silent)
{
    for (int i = 0; i < seconds; i++) {
        for (int rank = 1; rank < RANKS; rank++)
            if (rank != silent)
                monitor_hear(monitor, rank, &(ToLeader){TO_LEADER_BEAT});
        monitor_tick(monitor);
    }
}

/* `orders` has a letter for each rank: Train, Halt, Rescue or Leave. The latest checkpoint is of step 4. */
static GangOutcome advance_to(Monitor *monitor, const char *orders)
{
    GangOutcome outcome = monitor_advance(monitor, 4);
    char given[RANKS + 1] = "";

    for (int rank = 0; rank < RANKS; rank++)
        given[rank] = "TSHRL"[monitor_order(monitor, rank)];
    g_assert_cmpstr(given, ==, orders);
    return outcome;
}

static void test_the_furthest_survivor_saves(void)
{
    g_autoptr(Monitor) monitor = monitor_new(&spec, RANKS);

    halt(monitor, 0, 5);
    monitor_lose_rank(monitor, 1, "is gone");
    advance_to(monitor, "HHH");
    halt(monitor, 2, 6);
    advance_to(monitor, "LLR");
    end(monitor, 0, (EndedReport){RANK_HALTED});
    g_assert_false(advance_to(monitor, "LLR").is_over);
    end(monitor, 2, (EndedReport){RANK_HALTED});

    GangOutcome outcome = advance_to(monitor, "LLR");
    g_assert_true(outcome.is_over && !outcome.is_finished);
    g_assert_cmpstr(outcome.cause, ==, "rank 1 is gone");
}

static void test_another_saves_when_rank_0_hangs(void)
{
    g_autoptr(Monitor) monitor = monitor_new(&spec, RANKS);

    progress(monitor, 1, 8);
    progress(monitor, 2, 8);
    pass_seconds(monitor, 19, UNSET);
    advance_to(monitor, "TTT");
    pass_seconds(monitor, 1, UNSET);
    g_assert_cmpstr(advance_to(monitor, "HHH").cause, ==, "rank 0 made no progress for 20s");
    halt(monitor, 1, 5);
    halt(monitor, 2, 5);
    advance_to(monitor, "LRL");
    end(monitor, 1, (EndedReport){RANK_HALTED});
    end(monitor, 2, (EndedReport){RANK_HALTED});
    g_assert_true(advance_to(monitor, "LRL").is_over);
}

static void test_a_frozen_rank_is_blamed_although_it_is_ahead(void)
{
    g_autoptr(Monitor) monitor = monitor_new(&spec, RANKS);

    progress(monitor, 2, 8);
    pass_seconds(monitor, 20, 2);
    g_assert_cmpstr(advance_to(monitor, "HHH").cause, ==, "rank 2 made no progress for 20s; it does not answer");
}

static void test_a_rank_that_has_ended_is_not_blamed(void)
{
    g_autoptr(Monitor) monitor = monitor_new(&spec, RANKS);

    progress(monitor, 1, 8);
    end(monitor, 0, (EndedReport){RANK_FINISHED});
    end(monitor, 2, (EndedReport){RANK_FINISHED});
    pass_seconds(monitor, 20, UNSET);
    g_assert_cmpstr(advance_to(monitor, "LLL").cause, ==, "rank 1 made no progress for 20s");
}

static void test_halting_and_saving_each_have_the_grace_period(void)
{
    g_autoptr(Monitor) monitor = monitor_new(&spec, RANKS);

    halt(monitor, 0, 5);
    pass_seconds(monitor, 10, UNSET);
    advance_to(monitor, "HHH");
    pass_seconds(monitor, 1, UNSET);
    advance_to(monitor, "RLL");
    pass_seconds(monitor, 10, UNSET);
    g_assert_false(advance_to(monitor, "RLL").is_over);
    pass_seconds(monitor, 1, UNSET);
    g_assert_true(advance_to(monitor, "RLL").is_over);
}

static void test_bad_input_is_the_cause_and_is_not_rescued(void)
{
    g_autoptr(Monitor) monitor = monitor_new(&spec, RANKS);

    halt(monitor, 0, 5);
    end(monitor, 1, (EndedReport){RANK_FAILED, "no memory"});
    end(monitor, 2, (EndedReport){RANK_FAILED, "training diverged", true});

    GangOutcome outcome = advance_to(monitor, "LLL");
    g_assert_cmpint(outcome.fault, ==, FAULT_BAD_INPUT);
    g_assert_cmpstr(outcome.cause, ==, "rank 2 failed: training diverged");
}

static void test_a_gang_that_finishes_late_has_finished(void)
{
    g_autoptr(Monitor) monitor = monitor_new(&spec, RANKS);

    pass_seconds(monitor, 20, UNSET);
    for (int rank = 0; rank < RANKS; rank++)
        end(monitor, rank, (EndedReport){RANK_FINISHED});

    GangOutcome outcome = advance_to(monitor, "LLL");
    g_assert_true(outcome.is_over && outcome.is_finished);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/monitor/the_furthest_survivor_saves", test_the_furthest_survivor_saves);
    g_test_add_func("/monitor/another_saves_when_rank_0_hangs", test_another_saves_when_rank_0_hangs);
    g_test_add_func("/monitor/a_frozen_rank_is_blamed", test_a_frozen_rank_is_blamed_although_it_is_ahead);
    g_test_add_func("/monitor/a_rank_that_has_ended_is_not_blamed", test_a_rank_that_has_ended_is_not_blamed);
    g_test_add_func("/monitor/grace_period", test_halting_and_saving_each_have_the_grace_period);
    g_test_add_func("/monitor/bad_input", test_bad_input_is_the_cause_and_is_not_rescued);
    g_test_add_func("/monitor/late_finish", test_a_gang_that_finishes_late_has_finished);
    return g_test_run();
}
