#include "syncset/base/units.h"

#include <glib.h>

typedef struct {
    const char *text;
    int64_t value;
} Case;

static void check(bool (*parse)(const char *, int64_t *), const Case *cases, const char *const *refused)
{
    int64_t value;

    for (; cases->text; cases++) {
        g_assert_true(parse(cases->text, &value));
        g_assert_cmpint(value, ==, cases->value);
    }
    for (; *refused; refused++)
        g_assert_cmpstr(parse(*refused, &value) ? *refused : NULL, ==, NULL);
}

static void test_numbers(void)
{
    static const struct {
        const char *text;
        double value;
    } cases[] = {{"2e-5", 2e-5}, {"2.0e-5", 2e-5}, {"0.00002", 2e-5}, {"2E-05", 2e-5}, {"1e2", 100}, {"1_000", 1000},
                 {".5", 0.5},    {"5.", 5},        {"+3", 3},         {"-1", -1},      {"010", 10}};
    static const char *const refused[] = {"",    "_",    "-",   "e5",  "1e",   "1,5",
                                          "1 2", "0x10", "nan", "inf", ".inf", "1e999"};
    double value;

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_true(parse_number(cases[i].text, &value));
        g_assert_cmpfloat(value, ==, cases[i].value);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        g_assert_false(parse_number(refused[i], &value));
}

static void test_durations(void)
{
    static const Case cases[] = {{"90", 90000},
                                 {"0", 0},
                                 {"0.25", 250},
                                 {"500ms", 500},
                                 {"30s", 30000},
                                 {"10m", 600000},
                                 {"10 min", 600000},
                                 {"1.5h", 5400000},
                                 {"1h30m", 5400000},
                                 {"1H 30M", 5400000},
                                 {"2d", 172800000},
                                 {"90m", 5400000},
                                 {"1:30:00", 5400000},
                                 {"01:30:05", 5405000},
                                 {"48:00:00", 172800000},
                                 {"2-0", 172800000},
                                 {"0-01:30", 5400000},
                                 {"1-00:00:01", 86401000},
                                 {"1 hour 30 minutes", 5400000},
                                 {0}};
    static const char *const refused[] = {
        "",       "s",    "-1",      "-1s",   "1h30",       "1w",       "1secondss", "0x1s", "1e300d",
        "1e999s", "1:30", "1:60:00", "1:2:3", "1:00:00:00", "-1:00:00", "1-",        "1,5h", "99999999999999:00:00",
        NULL};

    check(parse_duration, cases, refused);
}

static void test_sizes(void)
{
    static const Case cases[] = {{"1000000", 1000000},
                                 {"512Mi", 512 << 20},
                                 {"4GiB", INT64_C(4) << 30},
                                 {"4G", 4000000000},
                                 {"4 gb", 4000000000},
                                 {"4GB", 4000000000},
                                 {"4Gi", INT64_C(4) << 30},
                                 {"1.5Ki", 1536},
                                 {"2Ti", INT64_C(2) << 40},
                                 {"7B", 7},
                                 {0}};
    static const char *const refused[] = {"", "Gi", "-1Gi", "4Gig", "4i", "4X", "4Gi 1", "0x10", "1e300", NULL};

    check(parse_size, cases, refused);
}

static void test_formatting(void)
{
    static const Case cases[] = {{"0s", 0},          {"1.5s", 1500},      {"45s", 45000},      {"1m 00s", 59600},
                                 {"3m 20s", 200000}, {"2h 05m", 7500000}, {"1d 01h", 90000000}};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = format_duration(cases[i].value);

        g_assert_cmpstr(text, ==, cases[i].text);
    }
}

static void test_counts(void)
{
    int64_t value;

    g_assert_true(parse_count("0", 0, &value) && value == 0);
    g_assert_true(parse_count("9223372036854775807", INT64_MAX, &value) && value == INT64_MAX);
    g_assert_false(parse_count("13", 12, &value));
    for (const char *const *bad = (const char *[]){"", "-1", "+1", " 1", "1 ", "1e2", "9223372036854775808", NULL};
         *bad; bad++)
        g_assert_false(parse_count(*bad, INT64_MAX, &value));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/units/numbers", test_numbers);
    g_test_add_func("/units/durations", test_durations);
    g_test_add_func("/units/sizes", test_sizes);
    g_test_add_func("/units/formatting", test_formatting);
    g_test_add_func("/units/counts", test_counts);
    return g_test_run();
}
