/* Reads the input as a .gitignore whose first line is also a path. A later "*" or "!*" must decide for every path. */
#include "syncset/base/ignore_rules.h"
#include "tests/fuzz/support/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(IgnoreRules) rules = ignore_rules_new();
    g_autofree char *line = g_strndup((const char *)data, MIN(bytes, 256));
    g_autofree char *path = g_strconcat("/project/", g_strdelimit(line, "\n", '\0'), "x", NULL);

    ignore_rules_add(rules, "/project", (const char *)data, bytes);

    guint count = ignore_rules_count(rules);
    bool is_ignored = ignore_rules_match(rules, path, true);

    ignore_rules_add(rules, "/project", is_ignored ? "!*" : "**", 2);
    g_assert_true(ignore_rules_match(rules, path, true) != is_ignored);
    ignore_rules_truncate(rules, count);
    g_assert_true(ignore_rules_match(rules, path, true) == is_ignored);
    return 0;
}
