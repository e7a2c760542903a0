/* Reads the input as a spec in YAML and as canonical JSON. Whatever is accepted must survive the database and the wire.
 */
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
    g_autoptr(GError) error = NULL;
    g_autoptr(SyncSet) again = codec_decode(&syncset_codec, json, &error);

    g_assert_no_error(error);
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
    g_autoptr(GError) error = NULL;
    g_autoptr(NodeSpec) again = codec_decode(&node_spec_codec, json, &error);

    g_assert_no_error(error);
    g_assert_true(json_equal(again->json, node->json));
    g_assert_true(name_is_valid(again->name) && again->timeout_ms >= 1000);
}

static void check_as_canonical(const char *text, size_t bytes)
{
    g_autoptr(json_t) json = json_loadb(text, bytes, 0, NULL);
    g_autoptr(SyncSet) set = codec_decode(&syncset_codec, json, NULL);
    g_autoptr(NodeSpec) node = codec_decode(&node_spec_codec, json, NULL);

    if (set)
        check_syncset(set);
    if (node)
        check_node(node);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(Specs) specs = specs_new();
    g_autoptr(GError) error = NULL;
    bool parsed = specs_add_yaml(specs, "job.yaml", "/nowhere", (const char *)data, bytes, &error);

    check_as_canonical((const char *)data, bytes);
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
