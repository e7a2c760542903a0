/* The limits of `Split`. Its matches are checked against the tokenizers library's in tokenizer_cases.c. */
#include "trainer/tokenizer/split_pattern.h"

#define O200K_LIKE                                                    \
    "[^\\r\\n\\p{L}\\p{N}]?\\p{Lu}*\\p{Ll}+(?i:'s|'t)?|\\p{N}{1,3}| " \
    "?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static SplitPattern *pattern_of(const char *regex, const char *behavior, GError **error)
{
    g_autoptr(json_t) written = json_pack("{s:{s:s}, s:s}", "pattern", "Regex", regex, "behavior", behavior);

    return split_pattern_new(written, error);
}

static char *repeated(const char *piece, int count, const char *end)
{
    GString *text = g_string_new(NULL);

    while (count-- > 0)
        g_string_append(text, piece);
    return g_string_free(g_string_append(text, end), false);
}

static int count_words(const char *regex, const char *text, GError **error)
{
    g_autoptr(SplitPattern) pattern = pattern_of(regex, "Isolated", NULL);
    SplitScanner *scanner = split_scanner_new(pattern);
    Text rest = text_of_string(text);
    int words = 0;

    split_scanner_renew(scanner);
    for (split_scanner_begin(scanner, rest); rest.begin < rest.end;)
        words += text_bytes(split_scanner_take(scanner, &rest, error)) > 0;
    split_scanner_free(scanner);
    return words;
}

static void assert_says(const GError *error, const char *text)
{
    g_assert_nonnull(error);
    if (!strstr(error->message, text))
        g_error("\"%s\" lacks \"%s\"", error->message, text);
}

static void test_refusals(void)
{
    g_autofree char *too_long = repeated("a", 4097, ""), *too_deep = repeated("(", 40, "");
    g_autofree char *too_complex = repeated("\\w?", 1300, "");
    const char *const cases[][2] = {
        {"(a)\\1", "\\1 is not supported"},
        {"\\Ga", "\\G is not supported"},
        {"(?x) a", "\"(?x\" is not supported"},
        {"(*LIMIT_MATCH=1)", "nothing to repeat"},
        {"(?i:ss)", "also matches a ligature"},
        {"(?i:é)", "U+00E9 is not supported under (?i)"},
        {"(?i)[\\p{Lu}]", "not supported under (?i)"},
        {"(a*)*", "may be empty"},
        {"a{1001}", "at most 1000"},
        {"\\p{Emoji}", "the property \"Emoji\""},
        {"\\xe9", "not followed by the code"},
        {"[b-a]", "a range is empty"},
        {"[a", "\"]\" is missing"},
        {"a)", "closes nothing"},
        {"a\\", "ends too early"},
        {too_long, "longer than 4096 bytes"},
        {too_deep, "nested more than 32"},
        {too_complex, "too complex"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(pattern_of(cases[i][0], "Isolated", &error));
        assert_says(error, cases[i][1]);
    }

    g_autoptr(GError) error = NULL;
    g_assert_null(pattern_of("a", "isolated", &error));
    assert_says(error, "the behavior \"isolated\"");
}

static void test_long_runs(void)
{
    g_autofree char *spaces = repeated(" ", 1 << 20, "a"), *letters = repeated("a", 1 << 20, "");
    g_autoptr(GError) error = NULL;

    g_assert_cmpint(count_words(O200K_LIKE, spaces, &error), ==, 2);
    g_assert_cmpint(count_words(O200K_LIKE, letters, &error), ==, 1);
    g_assert_cmpint(count_words("(?:a|b)+", letters, &error), ==, 1);
    g_assert_no_error(error);
}

static void test_bounded_work(void)
{
    g_autofree char *spaces = repeated(" ", 30000, "ab"), *letters = repeated("a", 60, "cb");
    g_autofree char *choices = repeated("(?:a|.)", 50, "b");
    const char *const cases[][2] = {
        {"\\s++b", spaces}, {"(?:(?= *+a) )*+b", spaces}, {"(a+)+b", letters}, {choices, letters}};

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_cmpint(count_words(cases[i][0], cases[i][1], &error), ==, 0);
        assert_says(error, "takes too much time");
    }
}

static void test_cuts(void)
{
    const struct {
        const char *regex, *behavior;
        Seam seam;
        Cut cut;
    } cases[] = {
        {O200K_LIKE, "Isolated", {0x44f, ' '}, CUT_BETWEEN_WORDS},
        {O200K_LIKE, "Isolated", {'.', '\n'}, CUT_UNSAFE},
        {O200K_LIKE, "Isolated", {'a', '\''}, CUT_UNSAFE},
        {O200K_LIKE, "Contiguous", {'a', ' '}, CUT_UNSAFE},
        {"\\p{N}{1,3}", "Isolated", {'a', ' '}, CUT_INSIDE_WORD},
        {"a(?! )", "Isolated", {'a', ' '}, CUT_UNSAFE},
        {"^ |a", "Isolated", {'a', ' '}, CUT_UNSAFE},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(SplitPattern) pattern = pattern_of(cases[i].regex, cases[i].behavior, NULL);

        g_assert_cmpint(split_pattern_cut(pattern, cases[i].seam), ==, cases[i].cut);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/split/refusals", test_refusals);
    g_test_add_func("/split/long-runs", test_long_runs);
    g_test_add_func("/split/bounded-work", test_bounded_work);
    g_test_add_func("/split/cuts", test_cuts);
    return g_test_run();
}
