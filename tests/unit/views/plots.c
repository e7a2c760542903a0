#include <math.h>

#include "tests/unit/views/support/pages.h"

static void add(Losses *losses, const char *set, int64_t step, double loss)
{
    MetricRecord record = {step, set};

    metric_record_set(&record, set ? METRIC_EVAL_LOSS : METRIC_LOSS, loss);
    losses_add(losses, &record);
}

static void assert_plot_is(const Losses *losses, Charset charset, const char *expected)
{
    g_auto(Page) page = page_new((Screen){40, UNLIMITED, charset});

    draw_losses(losses, 8, &page);
    g_assert_cmpstr(page.text->str, ==, expected);
}

static void test_points_are_where_the_axes_say(void)
{
    g_autoptr(Losses) losses = losses_new("job");

    add(losses, NULL, 0, 4);
    add(losses, NULL, 20, 0);
    add(losses, NULL, 40, 0);
    add(losses, "valid", 20, 2);
    add(losses, "valid", 40, 4);
    assert_plot_is(losses, CHARSET_UTF8,
                   "⠒⠒ training 0.0000   ● valid 4.0000\n"
                   "4 ┤⠤⣀                                  ●\n"
                   "  │  ⠉⠒⠢⢄⡀\n"
                   "2 ┤      ⠈⠉⠒⠤⣀       ●\n"
                   "  │           ⠉⠑⠢⢄⣀\n"
                   "0 ┤                ⠉⠒⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤⠤\n"
                   "  └┬────────┬────────┬────────┬────────┬\n"
                   "   0       10       20       30       40\n");
    assert_plot_is(losses, CHARSET_UNKNOWN,
                   ".. training 0.0000   o valid 4.0000\n"
                   "4 +..                                  o\n"
                   "  |  '':..\n"
                   "2 +      '''..       o\n"
                   "  |           '':..\n"
                   "0 +                ''...................\n"
                   "  ++--------+--------+--------+--------+\n"
                   "   0       10       20       30       40\n");
}

static void test_nan_leaves_a_gap_and_a_mark(void)
{
    g_autoptr(Losses) losses = losses_new("job");

    for (int step = 0; step <= 50; step += 10)
        add(losses, NULL, step, step == 20 || step == 50 ? NAN : pow(10, step / 10.0));
    assert_plot_is(losses, CHARSET_UNKNOWN,
                   ".. training NaN at step 50   log scale\n"
                   "10000 +             !          ...     !\n"
                   "      |                   .:'''\n"
                   "  100 +\n"
                   "      |    ...\n"
                   "    1 +.''''\n"
                   "      ++-----+------+-----+------+-----+\n"
                   "       0    10     20    30     40    50\n");
}

static void test_replayed_steps_replace_the_old(void)
{
    g_autoptr(Losses) losses = losses_new("job");
    MetricRecord of_an_epoch = {5, .has[METRIC_TRAIN_LOSS] = true, .values[METRIC_TRAIN_LOSS] = 1};

    for (int step = 1; step <= 9; step++)
        add(losses, NULL, step, 5);
    add(losses, NULL, 4, 3);
    losses_add(losses, &of_an_epoch);
    add(losses, NULL, G_MAXINT64 / 4, 1);
    g_assert_cmpint(losses->training->len, ==, 4);
    g_assert_cmpfloat(last_point(losses->training)->value, ==, 3);
}

static void test_a_long_noisy_run_is_drawn_as_its_mean(void)
{
    g_autoptr(Losses) losses = losses_new("job");

    for (int step = 1; step <= 100000; step++)
        g_array_append_val(losses->training, ((Point){step, step % 2 ? 1 : 3}));
    assert_plot_is(losses, CHARSET_UNKNOWN,
                   ".. training 3.0000\n"
                   "3 +\n"
                   "  |\n"
                   "2 +.......:......:.......:......:......:\n"
                   "  |\n"
                   "1 +\n"
                   "  ++-----------------+-----------------+\n"
                   "   0               50000          100000\n");
}

static GPtrArray *jobs_new(int count)
{
    GPtrArray *jobs = g_ptr_array_new_with_free_func((GDestroyNotify)losses_free);

    for (int i = 0; i < count; i++) {
        g_autofree char *name = g_strdup_printf("job-%d", i);

        g_ptr_array_add(jobs, losses_new(name));
    }
    return jobs;
}

static void test_jobs_are_ranked_by_validation(void)
{
    static const double training[] = {NAN, 1, 2}, validation[] = {NAN, 4, 3};
    g_autoptr(GPtrArray) jobs = jobs_new(4);
    g_auto(Page) page = page_new(TERMINAL(60));

    for (int i = 0; i < 3; i++) {
        add(jobs->pdata[i], NULL, 20, training[i]);
        add(jobs->pdata[i], "valid", 10, 3.5);
        add(jobs->pdata[i], "valid", 20, validation[i]);
    }
    draw_comparison(jobs, 24, &page);
    g_assert_true(g_str_has_prefix(page.text->str, "Training loss\n"));
    g_assert_nonnull(strstr(page.text->str, "\nValidation loss\n"));
    g_assert_cmpstr(strstr(page.text->str, "   NAME"), ==,
                    "   NAME   STEP  LOSS    VALIDATION  LOWEST  AT STEP\n"
                    "1  job-2  20    2.0000  3.0000      3.0000  20\n"
                    "2  job-1  20    1.0000  4.0000      3.5000  10\n"
                    "3  job-0  20    NaN     NaN         3.5000  10\n"
                    "   job-3  -     -       -           -       -\n");
}

static void draw_each_and_all(Page *page, void *data)
{
    GPtrArray *jobs = data;

    FOR_EACH (Losses, job, jobs) {
        g_auto(Page) own = page_new(page->screen);

        draw_losses(job, MIN(page->screen.rows, 10), &own);
        assert_is_tidy(&own);
    }
    draw_comparison(jobs, 0, page);
}

static void test_any_losses_are_tidy(void)
{
    static const double ends[][2] = {{0, 0},       {2.5, 2.5},     {NAN, NAN}, {1e-300, 3e38},
                                     {-5, -1e-12}, {1, 1 + 1e-12}, {1e300, 1}, {1e30, 2e30}};
    g_autoptr(GPtrArray) jobs = jobs_new(G_N_ELEMENTS(ends) + 1);

    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        add(jobs->pdata[i], NULL, i % 2 ? 0 : 999999999, ends[i][0]);
        add(jobs->pdata[i], NULL, i % 3 ? 1000000000 : 0, ends[i][1]);
        for (size_t set = 0; set < i; set++)
            add(jobs->pdata[i], &"abcdefgh" UNRULY[set], 1, ends[i][1]);
    }
    assert_is_tidy_everywhere(draw_each_and_all, jobs);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/plots/points-are-where-the-axes-say", test_points_are_where_the_axes_say);
    g_test_add_func("/plots/nan-leaves-a-gap-and-a-mark", test_nan_leaves_a_gap_and_a_mark);
    g_test_add_func("/plots/replayed-steps-replace-the-old", test_replayed_steps_replace_the_old);
    g_test_add_func("/plots/a-long-noisy-run-is-drawn-as-its-mean", test_a_long_noisy_run_is_drawn_as_its_mean);
    g_test_add_func("/plots/jobs-are-ranked-by-validation", test_jobs_are_ranked_by_validation);
    g_test_add_func("/plots/any-losses-are-tidy", test_any_losses_are_tidy);
    return g_test_run();
}
