#include "syncset/spec/spec.h"

static Specs *expand(const char *name, const char *sweep, GError **error)
{
    g_autofree char *text = g_strdup_printf(
        "apiVersion: spin/v1\nkind: SyncSet\nmetadata: {name: %s}\nspec:\n  command: [a]\n  sweep: %s\n", name, sweep);
    g_autoptr(Specs) specs = specs_new();

    return specs_add_yaml(specs, "s.yaml", "/lab", text, strlen(text), error) ? g_steal_pointer(&specs) : NULL;
}

static void test_names(void)
{
    static const char *const cases[][2] = {
        {"{}", "s"},
        {"{env.LR: [1e-4, 3e-4]}", "s-1e-4 s-3e-4"},
        {"{ranks: [1, 2], env.A.B: [x, y]}", "s-1-x s-1-y s-2-x s-2-y"},
        {"{workdir: [/a/same]}", "s-same.6f112e83"},
        {"{workdir: [/b/same, /a/same]}", "s-same.64a5f273 s-same.6f112e83"},
        {"{command: [[a, b], [a]]}", "s-5af6c271 s-32332ffe"},
        {"{env.A: [x], env.B: [0123456789012345678901234567890123456789012345678901234567890]}", "s-b7428a6b"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Specs) specs = expand("s", cases[i][0], &error);
        g_autoptr(GString) names = g_string_new(NULL);

        g_assert_no_error(error);
        for (guint k = 0; k < specs->syncsets->len; k++)
            g_string_append_printf(names, "%s%s", k ? " " : "", ((SyncSet *)specs->syncsets->pdata[k])->name);
        g_assert_cmpstr(names->str, ==, cases[i][1]);
    }
}

static void test_members(void)
{
    g_autoptr(Specs) specs = expand("s", "{restart.grace_period: [1s, 2s], env.A.B: ['007']}", NULL);
    const SyncSet *second = specs->syncsets->pdata[1];

    g_assert_cmpint(second->restart.grace_period_ms, ==, 2000);
    g_assert_cmpstr(json_get_string(second->env, "A.B"), ==, "007");
    g_assert_cmpstr(second->output_dir, ==, "/lab/runs/s/s-2s-007");
    g_assert_cmpstr(syncset_sweep_name(second), ==, "s");
}

static void test_refusals(void)
{
    static const char *const cases[][2] = {
        {"{rnks: [1]}", "s.yaml:6:11: spec: unknown key \"rnks\"; did you mean \"ranks\"?"},
        {"{ranks: [1, x]}", "s.yaml:6:22: spec.ranks: expected a whole number*"},
        {"{ranks: 2}", "*\"ranks\" needs a list of values*"},
        {"{ranks: []}", "*\"ranks\" needs a list of values*"},
        {"[ranks]", "*spec.sweep: expected a map*"},
        {"{ranks: [1, 1]}", "*has the value 1 twice"},
        {"{env.A: [a-b, a], env.B: [c, b-c]}", "*\"s-a-b-c\" is defined twice"},
        {"{spec.ranks: [1]}", "*without \"spec.\""},
        {"{sweep: [1]}", "*cannot vary itself"},
        {"{command.first: [1]}", "*not a map"},
        {"{env: {A: [1]}}", "*as in train.args.seed*"},
        {"{env.A: &ten [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], env.B: *ten, env.C: *ten, env.D: *ten}", "*more than 1000*"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(expand("s", cases[i][0], &error));
        if (!g_pattern_match_simple(cases[i][1], error->message))
            g_assert_cmpstr(error->message, ==, cases[i][1]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/sweep/names", test_names);
    g_test_add_func("/sweep/members", test_members);
    g_test_add_func("/sweep/refusals", test_refusals);
    return g_test_run();
}
