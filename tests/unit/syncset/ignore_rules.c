/* Random .gitignore files in random trees must ignore what `git check-ignore` says that they do. */
#include "syncset/base/ignore_rules.h"

#include <gio/gio.h>

#include "syncset/base/files.h"
#include "tests/unit/test_folder.h"

enum {
    TREES = 300
};

#define PICK(random, choices) ((choices)[g_rand_int_range(random, 0, G_N_ELEMENTS(choices))])

typedef struct {
    GRand *random;
    IgnoreRules *rules;
    GString *paths; /* Each ends in a NUL, as git reads and writes them. */
    GHashTable *ignored;
} Trial;

static void add_pattern(GRand *random, GString *text)
{
    static const char *const starts[] = {"", "", "", "", "!", "!", "/", "!/", "#", "\\#", "\\!", " "};
    static const char *const parts[] = {
        "a",         "b",      "ab",      "*",     "*",     "**",       "**",          "***",
        "a*",        "*b",     "*.c",     "?",     "??",    "a?c",      "*a*b",        "[ab]",
        "[!a]",      "[^b]*",  "[a-c].c", "[c-a]", "[]a]*", "[a-]*",    "[[:digit:]]", "[[:alpha:][:space:]]*",
        "[[:bad:]]", "[[:a]*", "[a",      "\\[a",  "\\*",   "a\\ ",     "a b",         "é",
        "[é]?",      "[a\\]]", "a[/]b",   "**b",   "a\\",   "[\\a-\\b]"};
    static const char *const ends[] = {"\n", "\n", "\n", "/\n", "\r\n", "  \n", "/ \n", "\n\n"};

    g_string_append(text, PICK(random, starts));
    for (int left = g_rand_boolean(random) ? 1 : g_rand_int_range(random, 1, 5); left-- > 0;)
        g_string_append_printf(text, "%s%s", PICK(random, parts), left ? "/" : "");
    g_string_append(text, PICK(random, ends));
}

static void grow(Trial *trial, const char *folder, int depth, bool is_ignored)
{
    static const char *const names[] = {"a",  "a",  "b",   "b", "ab", "a.c", "c", "1", "#a",
                                        "!a", "a ", "a b", "é", "*",  "[a",  "]", "-"};
    g_autoptr(GString) text = g_string_new(g_rand_int_range(trial->random, 0, 10) ? "" : "\xef\xbb\xbf");
    g_autofree char *file = g_build_filename(folder, ".gitignore", NULL);
    guint count = ignore_rules_count(trial->rules);

    for (int left = g_rand_int_range(trial->random, 0, 4); left > 0; left--)
        add_pattern(trial->random, text);
    g_assert_true(make_folder(folder, NULL));
    g_assert_true(g_file_set_contents_full(file, text->str, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    ignore_rules_add(trial->rules, folder, text->str, text->len);
    for (int i = 0; i < 4; i++) {
        g_autofree char *path = g_build_filename(folder, PICK(trial->random, names), NULL);
        bool is_folder = depth < 3 && g_rand_boolean(trial->random);
        bool ignores = is_ignored || ignore_rules_match(trial->rules, path, is_folder);

        if (g_hash_table_contains(trial->ignored, path))
            continue;
        g_hash_table_insert(trial->ignored, g_strdup(path), GINT_TO_POINTER(ignores));
        g_string_append_len(trial->paths, path, (gssize)strlen(path) + 1);
        if (is_folder)
            grow(trial, path, depth + 1, ignores);
    }
    ignore_rules_truncate(trial->rules, count);
}

static GBytes *ask_git(const char *folder, const GString *paths)
{
    g_autoptr(GSubprocess) git = g_subprocess_new(
        G_SUBPROCESS_FLAGS_STDIN_PIPE | G_SUBPROCESS_FLAGS_STDOUT_PIPE, NULL, "sh", "-c",
        "cd \"$0\" && git init -q && git -c core.excludesFile=/dev/null check-ignore --no-index --stdin -z", folder,
        NULL);
    g_autoptr(GBytes) input = g_bytes_new(paths->str, paths->len);
    GBytes *output;

    g_assert_true(g_subprocess_communicate(git, input, NULL, &output, NULL, NULL));
    g_assert_true(g_subprocess_get_successful(git));
    return output;
}

static void test_agrees_with_git(void)
{
    g_autofree char *git = g_find_program_in_path("git");
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(IgnoreRules) rules = ignore_rules_new();
    g_autoptr(GString) paths = g_string_new(NULL);
    g_autoptr(GHashTable) ours = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) theirs = g_hash_table_new(g_str_hash, g_str_equal);

    if (!git) {
        g_test_skip("git is not installed");
        return;
    }
    for (int i = 0; i < TREES; i++) {
        g_autofree char *top = g_strdup_printf("%s/%d", test_folder(), i);

        grow(&(Trial){random, rules, paths, ours}, top, 0, false);
    }

    g_autoptr(GBytes) output = ask_git(test_folder(), paths);
    gsize bytes;
    const char *answer = g_bytes_get_data(output, &bytes);

    for (const char *path = answer; path < answer + bytes; path += strlen(path) + 1)
        g_hash_table_add(theirs, (char *)path);
    g_assert_cmpuint(g_hash_table_size(theirs), >, g_hash_table_size(ours) / 10);
    for (const char *path = paths->str; path < paths->str + paths->len; path += strlen(path) + 1)
        if ((g_hash_table_lookup(ours, path) != NULL) != g_hash_table_contains(theirs, path))
            g_error("git %s %s", g_hash_table_contains(theirs, path) ? "ignores" : "keeps", path);
}

static void test_no_pattern_takes_long(void)
{
    g_autoptr(IgnoreRules) rules = ignore_rules_new();
    g_autoptr(GString) pattern = g_string_new(NULL), path = g_string_new(NULL);

    for (int i = 0; i < 40; i++) {
        g_string_append(pattern, "**/*a*a*a/");
        g_string_append(path, "/aaaaaaaaaaaaaaaa/aaaaaaaaaaaaaaaa");
    }
    g_string_append(pattern, "b");
    ignore_rules_add(rules, "/", pattern->str, pattern->len);
    g_assert_false(ignore_rules_match(rules, path->str, false));
    g_assert_true(ignore_rules_match(rules, g_string_append(path, "/b")->str, false));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ignore_rules/agrees_with_git", test_agrees_with_git);
    g_test_add_func("/ignore_rules/no_pattern_takes_long", test_no_pattern_takes_long);
    return g_test_run();
}
