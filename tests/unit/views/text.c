#include "cmd/cli/view/table.h"
#include "tests/unit/views/support/pages.h"

static void assert_escapes(const char *text, Charset charset, const char *expected)
{
    g_autoptr(GString) once = g_string_new(NULL), twice = g_string_new(NULL);

    text_escape(once, text, strlen(text), charset);
    text_escape(twice, once->str, once->len, charset);
    g_assert_cmpstr(once->str, ==, expected);
    g_assert_cmpstr(twice->str, ==, expected);
}

static void test_escapes(void)
{
    assert_escapes("naïve 東京🙂\t\n", CHARSET_UTF8, "naïve 東京🙂\t\n");
    assert_escapes("\033]0;title\a\r\x7f\xc2\x9b", CHARSET_UTF8, "\\u001b]0;title\\u0007\\u000d\\u007f\\u009b");
    assert_escapes("a\xe2\x80\xa8", CHARSET_UNKNOWN, "a\\u2028");
    assert_escapes("caf\xe9 \x9b \xe6\x9d", CHARSET_UTF8, "caf\\xe9 \\x9b \\xe6\\x9d");
    assert_escapes("é🙂", CHARSET_ASCII, "\\u00e9\\ud83d\\ude42");
}

static void test_escaped_json_means_the_same(void)
{
    g_autoptr(json_t) value = json_string(UNRULY "🙂\x7f");
    g_autofree char *json = json_dumps(value, JSON_ENCODE_ANY);

    for (Charset charset = CHARSET_UTF8; charset <= CHARSET_ASCII; charset++) {
        g_autofree char *escaped = text_escape_line(json, charset);
        g_autoptr(json_t) again = json_loads(escaped, JSON_DECODE_ANY, NULL);

        g_assert_true(json_equal(value, again));
    }
}

static void test_a_split_character_waits(void)
{
    for (size_t bytes = 1; bytes <= 5; bytes++)
        g_assert_cmpint(text_whole_bytes("a🙂", bytes), ==, bytes == 5 ? 5 : 1);
    g_assert_cmpint(text_whole_bytes("a\xff", 2), ==, 2);
}

static void test_output_keeps_its_colours_alone(void)
{
    static const char output[] = "\033[31mred\b\r\033[K\033[Abar\033[2J\0\033[";
    g_autoptr(GString) coloured = g_string_new(NULL), plain = g_string_new(NULL);

    text_escape_output(coloured, output, sizeof output - 1, &(Screen){80, .has_colour = true});
    text_escape_output(plain, output, sizeof output - 1, &(Screen){80});
    g_assert_cmpstr(coloured->str, ==, "\033[31mred\b\r\033[Kbar\\u001b[2J\\u0000\\u001b[\033[0m");
    g_assert_cmpstr(plain->str, ==, "red\b\rbar\\u001b[2J\\u0000\\u001b[");
}

static void test_cuts(void)
{
    g_autofree char *end = text_cut_end("東京都庁", 6, &TERMINAL(80));
    g_autofree char *middle = text_cut_middle("wikitext-sweep-1e-4", 11, &PIPE_SCREEN);

    g_assert_cmpint(text_cells("東e\u0301"), ==, 3);
    g_assert_cmpstr(end, ==, "東京…");
    g_assert_cmpstr(middle, ==, "wikit~-1e-4");
    g_assert_cmpstr(path_on_screen("/a/b/runs", &(Screen){.folder = "/a/b"}), ==, "runs");
    g_assert_cmpstr(path_on_screen("/a/bc/runs", &(Screen){.folder = "/a/b"}), ==, "/a/bc/runs");
}

static void test_flows(void)
{
    g_auto(Page) page = page_new(TERMINAL(12));

    page_flow(&page, INK_RED, 2, "one two three four\n five 東京都庁東京都庁");
    page_end_line(&page);
    page_flow(&page, INK_PLAIN, 0, "see /a/path/to/be/copied\n");
    g_assert_cmpstr(page.text->str, ==,
                    "one two\n  three four\n   five 東京\n  都庁東京都\n  庁\nsee /a/path/to/be/copied\n");
}

static void assert_table_is(Screen screen, const char *expected)
{
    g_autoptr(Table) table = table_new("NAME", "AGE", "GPUS", "BAR", "REASON", NULL);
    g_auto(Page) page = page_new(screen);
    static const char *const cells[] = {"東京", "5s", "-", "##", "it waits for\na node", "b\033", "10m", "-", "#", ""};

    table_may_drop(table, "AGE");
    table_keep_from_pipes(table, "BAR");
    table_ends_in_prose(table);
    for (size_t i = 0; i < G_N_ELEMENTS(cells); i++)
        table_add(table, "%s", cells[i]);
    table_draw(table, &page);
    g_assert_cmpstr(page.text->str, ==, expected);
}

static void test_tables(void)
{
    assert_table_is(PIPE_SCREEN, "NAME     AGE  GPUS  REASON\n"
                                 "東京     5s   -     it waits for\n"
                                 "                    a node\n"
                                 "b\\u001b  10m  -\n");
    assert_table_is(TERMINAL(80), "NAME     AGE  BAR  REASON\n"
                                  "東京     5s   ##   it waits for\n"
                                  "                   a node\n"
                                  "b\\u001b  10m  #\n");
    assert_table_is(TERMINAL(14), "NAME     BAR\n"
                                  "東京     ##\n"
                                  "  it waits for\n"
                                  "  a node\n"
                                  "b\\u001b  #\n");
    assert_table_is((Screen){80, 3}, "NAME     AGE  BAR  REASON\n"
                                     "東京     5s   ##   it waits for\n"
                                     "b\\u001b  10m  #\n");
    assert_table_is((Screen){80, 2}, "NAME     AGE  BAR  REASON\n"
                                     "and 2 more\n");
}

static void draw_noise(Page *page, void *random)
{
    static const char *const pieces[] = {" ",  "   ", "word",     "東",   "e\u0301",
                                         "\n", "\t",  "\033[31m", "\xff", "\xe6\x9d"};

    for (int round = 0; round < 30; round++) {
        g_autoptr(GString) text = g_string_new(NULL);
        int indent = g_rand_int_range(random, 0, 40);

        for (int n = g_rand_int_range(random, 0, 30); n > 0; n--)
            g_string_append(text, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        if (round % 3 == 0)
            page_add(page, INK_RED, "%s", text->str);
        else if (round % 3 == 1)
            page_add_whole(page, INK_PLAIN, indent, 2, "%s", text->str);
        else
            page_flow(page, INK_BOLD, indent + 1, "%s", text->str);
    }
    page_end_line(page);
}

static void test_any_text_is_tidy(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    assert_is_tidy_everywhere(draw_noise, random);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/text/escapes", test_escapes);
    g_test_add_func("/text/escaped-json-means-the-same", test_escaped_json_means_the_same);
    g_test_add_func("/text/a-split-character-waits", test_a_split_character_waits);
    g_test_add_func("/text/output-keeps-its-colours-alone", test_output_keeps_its_colours_alone);
    g_test_add_func("/text/cuts", test_cuts);
    g_test_add_func("/text/flows", test_flows);
    g_test_add_func("/text/tables", test_tables);
    g_test_add_func("/text/any-text-is-tidy", test_any_text_is_tidy);
    return g_test_run();
}
