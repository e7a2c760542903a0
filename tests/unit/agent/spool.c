#include "agent/gang/gang.h"
#include "tests/unit/test_folder.h"

static void save(Gang *gang, int step, bool is_best)
{
    g_autoptr(json_t) saved = json_pack("{s:o, s:b, s:{s:{s:I}}}", "folder", json_sprintf("step-%d", step), "best",
                                        is_best, "files", "part", "bytes", (json_int_t)1 << 40);

    spool_add(gang, saved);
}

static bool holds(Gang *gang, const char *folder)
{
    guint before = gang->spool->len;

    spool_release(gang, folder);
    return gang->spool->len < before;
}

static void test_the_best_and_the_newest_stay(void)
{
    g_autoptr(GPtrArray) spool = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *folder = g_strdup(test_folder());
    Gang gang = {.folder = folder, .spool = spool};

    for (int step = 1; step <= 9; step++)
        save(&gang, step, step <= 3 || step == 9);
    g_assert_cmpuint(spool->len, ==, 4);
    g_assert_true(holds(&gang, "step-3") && holds(&gang, "step-7") && holds(&gang, "step-9"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/spool/best-and-newest", test_the_best_and_the_newest_stay);
    return g_test_run();
}
