/* What `get` prints must read as the same spec. */
#include "syncset/spec/spec_yaml.h"

#include <glob.h>

static Specs *read_specs(const char *text, const char *folder)
{
    Specs *specs = specs_new();
    g_autoptr(GError) error = NULL;

    if (!specs_add_yaml(specs, "s.yaml", folder, text, strlen(text), &error))
        g_error("%s in\n%s", error->message, text);
    return specs;
}

static void assert_same_json(const json_t *actual, const json_t *expected)
{
    g_autofree char *first = json_dumps(actual, JSON_SORT_KEYS), *second = json_dumps(expected, JSON_SORT_KEYS);

    g_assert_cmpstr(first, ==, second);
}

static void assert_round_trip(const char *text, const char *folder)
{
    g_autoptr(Specs) specs = read_specs(text, folder);

    FOR_EACH (SyncSet, set, specs->syncsets) {
        g_autoptr(json_t) typed = spec_as_typed(syncset_fields, set->json);
        g_autofree char *yaml = json_to_yaml(typed);
        g_autoptr(Specs) again = read_specs(yaml, "/elsewhere");

        g_assert_cmpuint(again->syncsets->len, ==, 1);
        assert_same_json(((SyncSet *)again->syncsets->pdata[0])->json, set->json);
    }
    FOR_EACH (NodeSpec, node, specs->nodes) {
        g_autoptr(json_t) typed = spec_as_typed(node_fields, node->json);
        g_autofree char *yaml = json_to_yaml(typed);
        g_autoptr(Specs) again = read_specs(yaml, "/elsewhere");

        assert_same_json(((NodeSpec *)again->nodes->pdata[0])->json, node->json);
    }
}

static void test_examples(void)
{
    g_autofree char *top = g_canonicalize_filename(g_test_get_filename(G_TEST_DIST, "../examples", NULL), NULL);
    g_autofree char *pattern = g_strconcat(top, "/{*,*/*}.yaml", NULL);
    glob_t found;

    g_assert_cmpint(glob(pattern, GLOB_BRACE, NULL, &found), ==, 0);
    for (char **path = found.gl_pathv; *path; path++) {
        g_autofree char *text = NULL, *folder = g_path_get_dirname(*path);

        g_assert_true(g_file_get_contents(*path, &text, NULL, NULL));
        assert_round_trip(text, folder);
    }
    globfree(&found);
}

static void test_awkward_values(void)
{
    static const char *const cases[] = {
        "command: [sh, -c, \"a\\n  b: c \\n\\n\", '', ' x', '#', '\\u2028', \"\\x01\\u0085\\r\", 'é: [', '- a']",
        "command: [a]\n  env: {A: 'null', B: '~', C: 007, '<<': 'true', 'no': 1e-4}",
        "command: [a]\n  ranks: {min: 2, max: 3}\n  resources: {cpus: 0.007, memory: 1234567}\n  time_limit: 1001ms",
        "command: [a]\n  resources: {cpus: all, gpus: 1, gpu_memory: 4G}\n  restart: {grace_period: 0}",
        "command: [a]\n  files: [., 'c/*.y']\n  sweep: {env.LR: [1e-4, x], command: [[b, 'c, d']], setup: [a/b]}",
        ("train:\n    model: {config: {a: 1.0, b: '1', c: null, d: [1e-5, 1.0e+20, 0.30000000000000004, 'true']}}\n"
         "    data: {train: t, validation: {dataset: a/b}}\n"
         "    args: {eval_epochs: 2, save_epochs: 2, load_best_model_at_end: true, report_to: none}\n"
         "    lora: {r: 2, init_lora_weights: true}"),
        ("train:\n    model: {from: gpt2}\n    data: {train: t}\n    deepspeed: {train_batch_size: 16, fp16: {enabled: "
         "true, hysteresis: 3}, zero_optimization: {stage: 2}, scheduler: {type: WarmupLR, params: {}}}"),
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text =
            g_strconcat("apiVersion: spin/v1\nkind: SyncSet\nmetadata: {name: '1'}\nspec:\n  ", cases[i], NULL);

        assert_round_trip(text, "/lab");
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/spec_yaml/examples", test_examples);
    g_test_add_func("/spec_yaml/awkward_values", test_awkward_values);
    return g_test_run();
}
