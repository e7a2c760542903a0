#include "syncset/run/hang_policy.h"

#define GANG(...) (RankHealth[]){__VA_ARGS__}, (int)(sizeof((RankHealth[]){__VA_ARGS__}) / sizeof(RankHealth))
#define BEGUN(count, ...) ((RankHealth){.is_alive = true, .collectives = (count), __VA_ARGS__})
#define HALTED(step, ...) ((RankHealth){.is_alive = true, .has_halted = true, .halted_step = (step), __VA_ARGS__})
#define ENDED ((RankHealth){.has_halted = true, .halted_step = 99})

static void test_timeout(void)
{
    g_assert_false(hang_is_overdue(999, 1000));
    g_assert_true(hang_is_overdue(1000, 1000));
    g_assert_false(hang_is_overdue(INT64_MAX, UNSET));
}

static void test_culprit(void)
{
    g_assert_cmpint(hang_find_culprit(GANG(BEGUN(8), BEGUN(7), BEGUN(7))), ==, 1);
    g_assert_cmpint(hang_find_culprit(GANG(BEGUN(7), BEGUN(8, .is_frozen = true), BEGUN(6))), ==, 1);
    g_assert_cmpint(hang_find_culprit(GANG(BEGUN(8, .is_frozen = true), BEGUN(7, .is_frozen = true))), ==, 1);
    g_assert_cmpint(hang_find_culprit(GANG(ENDED, BEGUN(8))), ==, 1);
    g_assert_cmpint(hang_find_culprit(GANG(ENDED, ENDED)), ==, UNSET);
    g_assert_cmpint(hang_find_culprit(GANG(BEGUN(7), BEGUN(8, .is_out_of_touch = true))), ==, UNSET);
}

static void test_rescue_waits_for_survivors_alone(void)
{
    g_assert_false(rescue_can_begin(GANG(HALTED(5), BEGUN(1)), UNSET));
    g_assert_true(rescue_can_begin(GANG(HALTED(5), BEGUN(1)), 1));
    g_assert_true(rescue_can_begin(GANG(HALTED(5), BEGUN(1, .is_frozen = true), (RankHealth){0}), UNSET));
}

static void test_the_furthest_survivor_rescues(void)
{
    g_assert_cmpint(rescue_choose_rank(GANG(HALTED(5), HALTED(6), HALTED(6), ENDED), UNSET, 4), ==, 1);
    g_assert_cmpint(rescue_choose_rank(GANG(HALTED(6), HALTED(5), HALTED(6, .is_frozen = true)), 0, 4), ==, 1);
    g_assert_cmpint(rescue_choose_rank(GANG(HALTED(5), HALTED(UNSET)), UNSET, 5), ==, UNSET);
    g_assert_cmpint(rescue_choose_rank(GANG(HALTED(0)), UNSET, UNSET), ==, UNSET);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/hang_policy/timeout", test_timeout);
    g_test_add_func("/hang_policy/culprit", test_culprit);
    g_test_add_func("/hang_policy/rescue_waits_for_survivors_alone", test_rescue_waits_for_survivors_alone);
    g_test_add_func("/hang_policy/the_furthest_survivor_rescues", test_the_furthest_survivor_rescues);
    return g_test_run();
}
