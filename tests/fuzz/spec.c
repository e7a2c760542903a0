/* YAML to canonical JSON to structs. The canonical form must survive the database and the wire. */
#include "syncset/spec/spec.h"
#include "tests/fuzz/support/input.h"

static json_t *through_text(const json_t *json)
{
    g_autofree char *line = json_to_line(json);

    return json_loads(line, 0, NULL);
}

static void check_syncset(const SyncSet *set)
{
    g_autoptr(json_t) json = through_text(set->json);
    g_autoptr(SyncSet) again = syncset_from_json(json);

    g_assert_true(json_equal(again->json, set->json));
    g_assert_true(name_is_valid(again->name) && g_path_is_absolute(again->output_dir));
    g_assert_true(again->ranks.min >= 1 && again->ranks.min <= again->ranks.max && again->ranks.max <= MAX_RANKS);
    g_assert_true(!again->train != !again->command);
    if (again->train)
        g_assert_cmpint(train_max_steps(&again->train->args, 1000000, 8), >=, 0);
}

static void check_node(const NodeSpec *node)
{
    g_autoptr(json_t) json = through_text(node->json);
    g_autoptr(NodeSpec) again = node_spec_from_json(json);

    g_assert_true(json_equal(again->json, node->json));
    g_assert_true(name_is_valid(again->name) && again->timeout_ms >= 1000);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(Specs) specs = specs_new();
    g_autoptr(GError) error = NULL;
    bool parsed = specs_add_yaml(specs, "job.yaml", "/nowhere", (const char *)data, bytes, &error);

    if (!accepted(parsed, error)) {
        g_assert_true(g_str_has_prefix(error->message, "job.yaml:"));
        return 0;
    }
    for (guint i = 0; i < specs->syncsets->len; i++)
        check_syncset(specs->syncsets->pdata[i]);
    for (guint i = 0; i < specs->nodes->len; i++)
        check_node(specs->nodes->pdata[i]);
    return 0;
}
