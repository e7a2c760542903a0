/* What `apply` makes of LoRA's settings and of adapters' folders, as people and PEFT write them. */
#include "syncset/checkpoint/safetensors.h"
#include "tests/unit/trainer/data_scratch.h"
#include "tests/unit/trainer/support/fake_hub.h"
#include "trainer/export/loaded_model.h"
#include "trainer/model/adapted_tables.h"
#include "trainer/model/adapter.h"
#include "trainer/model/config.h"
#include "trainer/prepare/memory_estimate.h"

#define GPT2 "model: {config: {n_layer: 2, n_embd: 4, n_head: 1, n_positions: 16}}"
#define FINAL_NORM "base_model.model.transformer.ln_f."
#define KEY "base_model.model.transformer.h.0.attn.c_attn."

static SyncSet *read_spec(const char *train, GError **error)
{
    g_autofree char *yaml = g_strdup_printf(
        "{apiVersion: spin/v1, kind: SyncSet, metadata: {name: a}, spec: {train: {data: {train: a.txt}, %s}}}", train);

    put_file("a.txt", "some words\n");
    return syncset_from_yaml(yaml, test_folder(), error);
}

static Prepared *prepare(const char *train, GError **error)
{
    g_autoptr(SyncSet) set = read_spec(train, error);

    return set ? train_prepare(set->train, in_scratch("blobs"), error) : NULL;
}

static void assert_refused(const char *train, const char *words)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(prepare(train, &error));
    assert_refusal(&error, SPIN_ERROR_INPUT, words);
}

static json_t *prepared_asset(const char *train, const char *name)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Prepared) prepared = prepare(train, &error);

    g_assert_no_error(error);

    g_autofree char *input = g_build_filename(INPUT_ASSETS, name, NULL);
    g_autofree char *blob =
        g_build_filename("blobs", json_get_string(json_object_get(prepared->inputs, input), "checksum"), NULL);
    return json_read_file(in_scratch(blob), NULL);
}

static void assert_config(const char *train, const char *expected)
{
    g_autoptr(json_t) config = prepared_asset(train, ADAPTER_CONFIG), wanted = json_loads(quoted(expected), 0, NULL);
    const char *key;
    json_t *value;

    g_assert_nonnull(wanted);
    json_object_foreach (wanted, key, value)
        if (!json_equal(value, json_object_get(config, key)))
            g_error("%s is not as in %s: %s", key, expected, json_to_line(config));
}

static void test_config_for_peft(void)
{
    assert_config(GPT2 ", lora: {}",
                  "{'peft_type': 'LORA', 'task_type': 'CAUSAL_LM', 'r': 8, 'lora_alpha': 8, 'lora_dropout': 0.0,"
                  " 'target_modules': ['c_attn'], 'fan_in_fan_out': true, 'bias': 'none', 'init_lora_weights': true,"
                  " 'modules_to_save': null, 'base_model_name_or_path': null}");
    assert_config(GPT2 ", lora: {target_modules: all-linear, lora_alpha: 0.5, init_lora_weights: gaussian,"
                       " use_dora: false, inference_mode: false, peft_type: LORA, rank_pattern: {}}",
                  "{'target_modules': ['c_attn', 'c_proj', 'c_fc'], 'lora_alpha': 0.5,"
                  " 'init_lora_weights': 'gaussian'}");
    assert_config(GPT2 ", lora: {target_modules: .*1.mlp.*}",
                  "{'target_modules': ['transformer.h.1.mlp.c_fc', 'transformer.h.1.mlp.c_proj']}");
}

static void test_settings_have_one_spelling(void)
{
    assert_config(GPT2 ", lora: {trainable_token_indices: {wte: [8, 7], lm_head: [8, 7]}, layers_to_transform: [1],"
                       " layers_pattern: [layers, h], rank_pattern: {c_attn: 2, 'attn.c_.*': 3}}",
                  "{'trainable_token_indices': [8, 7], 'rank_pattern': {'transformer.h.1.attn.c_attn': 2}}");
}

static void test_tokenizer_names_its_class(void)
{
    g_autoptr(json_t) tokenizer = json_read_file(tiny_tokenizer_path(), NULL);

    put_file("model/config.json", quoted("{'model_type': 'gpt2', 'n_layer': 1}"));
    put_file("model/" TOKENIZER_CONFIG_FILE, "{}");
    g_assert_true(json_write_file(in_scratch("model/" TOKENIZER_FILE), tokenizer, NULL));

    g_autoptr(json_t) config = prepared_asset("model: {from: model, init: random}, lora: {}", TOKENIZER_CONFIG_FILE);
    g_assert_cmpstr(json_get_string(config, "tokenizer_class"), ==, "PreTrainedTokenizerFast");
}

static void test_refused_settings(void)
{
    static const char *const cases[][2] = {
        {"use_dora: true", "'use_dora' is not supported"},
        {"rank: 4", "unknown key 'rank'"},
        {"r: 0", "0 is not between 1 and"},
        {"init_lora_weights: pissa", "'pissa' is not supported"},
        {"task_type: SEQ_CLS", "lora.task_type is not the task of a gpt2 model"},
        {"target_modules: [c_attn, c_prj]", "no 'c_prj'; it has c_attn, c_proj, c_fc; did you mean 'c_proj'?"},
        {"target_modules: [attn]", "has no 'attn'"},
        {"target_modules: []", "leaves no layer to adapt"},
        {"target_modules: c_attn", "must match a layer"},
        {"target_modules: '*.c_attn'", "is text, and so a regular expression"},
        {"target_modules: [c_attn, wte]", "takes in transformer.wte"},
        {"target_modules: [c_attn, lm_head]", "takes in lm_head"},
        {"exclude_modules: [c_attn]", "leaves no layer to adapt"},
        {"modules_to_save: [wte, lm_head], ensure_weight_tying: true", "ensure_weight_tying: true is not supported"},
        {"modules_to_save: [mlp, c_fc]", "takes in transformer.h.0.mlp.c_fc twice"},
        {"trainable_token_indices: 7", "expected a list of token ids"},
        {"trainable_token_indices: [7, 257]", "257 is not a token"},
        {"trainable_token_indices: [<end>]", "expected a list of token ids"},
        {"trainable_token_indices: [7, 8, 7]", "7 is given twice"},
        {"trainable_token_indices: {wpe: [7]}",
         "'wpe' is no table of tokens; the model has transformer.wte and lm_head"},
        {"trainable_token_indices: [7], modules_to_save: [wte]",
         "rows of transformer.wte, which modules_to_save trains"},
        {"trainable_token_indices: [7], modules_to_save: [lm_head]", "rows of lm_head, which modules_to_save trains"},
        {"trainable_token_indices: {wte: [7], lm_head: [8]}, ensure_weight_tying: true", "need the same ids"},
        {"layers_to_transform: [first]", "counted from 0"},
        {"layers_to_transform: 2", "leaves no layer to adapt"},
        {"layers_to_transform: 0, layers_pattern: layers", "leaves no layer to adapt"},
        {"layers_to_transform: 0, target_modules: all-linear", "needs target_modules as a list"},
        {"layers_to_transform: [1, 2]", "no block 2 has a layer to adapt"},
        {"rank_pattern: {c_attn: 2, c_fc: 2}", "rank_pattern: 'c_fc' matches no layer that is adapted"},
        {"alpha_pattern: {attn: 2}", "alpha_pattern: 'attn' matches no layer"},
        {"layers_pattern: h", "needs layers_to_transform"},
        {"rank_pattern: {c_attn: 1.5}", "'c_attn' needs a whole number"},
        {"alpha_pattern: {'*': 1}", "a key is a regular expression"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *train = g_strdup_printf(GPT2 ", lora: {%s}", cases[i][0]);

        assert_refused(train, cases[i][1]);
    }
    assert_refused("model: {config: {n_layer: 1}, load_in_8bit: true}", "add train.lora");
}

static bool can_save_module(const char *model_type, bool is_tied, const char *module)
{
    g_autoptr(json_t) given =
        json_pack("{ss sb si}", "model_type", model_type, "tie_word_embeddings", is_tied, "pad_token_id", 0);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) config = model_config_resolve(given, NULL, &(Vocabulary){40, 1}, &error);
    g_autoptr(json_t) lora = json_pack("{s[s]}", "modules_to_save", module);

    g_assert_no_error(error);

    g_autoptr(Model) model = adapted_model_new(config, lora, QUANTIZATION_NONE, NULL);
    return model != NULL;
}

static void test_only_embeddings_with_one_use_can_train(void)
{
    g_assert_true(can_save_module("bert", true, "word_embeddings"));
    g_assert_true(can_save_module("t5", false, "lm_head"));
    g_assert_false(can_save_module("t5", false, "shared"));
}

/* Of Llama-7B, on four ranks. */
static Plan *plan_7b(const char *model, const char *more)
{
    g_autofree char *train = g_strdup_printf(
        "model: {config: {model_type: llama, vocab_size: 32000, hidden_size: 4096, intermediate_size: 11008,"
        " num_hidden_layers: 32, num_attention_heads: 32}, %s}, lora: {r: 16}, args: {bf16: true}, %s",
        model, more);
    g_autoptr(SyncSet) set = read_spec(train, NULL);
    g_autoptr(Prepared) prepared = train_prepare(set->train, in_scratch("blobs"), NULL);

    set->ranks = (RankRange){4, 4};
    return plan_training(set, prepared, in_scratch("blobs"), (Placement){0}, NULL);
}

static double bytes_a_parameter(const Plan *plan)
{
    return (double)plan->memory.host_bytes / (double)plan->parameters;
}

static void test_frozen_weights_cost_only_their_values(void)
{
    g_autoptr(Plan) halves = plan_7b("", ""), bytes = plan_7b("load_in_8bit: true", "");
    g_autoptr(Plan) nibbles = plan_7b("load_in_4bit: true", "");
    g_autoptr(Plan) sharded = plan_7b("load_in_8bit: true", "deepspeed: {zero_optimization: {stage: 3}}");

    g_assert_cmpint(halves->trainable_parameters, ==, 8388608);
    g_assert_cmpint(halves->parameters, ==, 6746804224);
    g_assert_cmpfloat_with_epsilon(bytes_a_parameter(halves), 2.1, 0.1);
    g_assert_cmpfloat_with_epsilon(bytes_a_parameter(bytes), 1.15, 0.1);
    g_assert_cmpfloat_with_epsilon(bytes_a_parameter(nibbles), 0.65, 0.05);
    g_assert_cmpfloat_with_epsilon(bytes_a_parameter(sharded), 0.4, 0.1);
}

/* Of rank 2, for the first block of the fixture's GPT-2; `extra` may be NULL, or have a `twin`. */
static void put_adapter_weights(const StoredTensor *extra, const char *twin)
{
    static const float zeros[257 * 32];
    StoredTensor tensors[] = {
        {KEY "lora_A.weight", NULL, 2, {2, 32}}, {KEY "lora_B.weight", NULL, 2, {96, 2}}, {0}, {0}};
    size_t count = twin ? 4 : extra ? 3 : 2;
    Blob blob;

    if (extra)
        tensors[2] = tensors[3] = *extra;
    tensors[3].name = twin;

    g_autoptr(SafetensorsWriter) writer =
        safetensors_writer_new(in_scratch("adapter/" ADAPTER_WEIGHTS), tensors, count, NULL);
    for (size_t i = 0; i < count; i++)
        g_assert_true(safetensors_writer_add(writer, zeros, tensors[i].shape[0] * MAX(tensors[i].shape[1], 1), NULL));
    g_assert_true(safetensors_writer_finish(writer, &blob, NULL));
}

static const char *base_folder(void)
{
    char *path = g_canonicalize_filename(g_test_get_filename(G_TEST_DIST, "fixtures", "gpt2", "model", NULL), NULL);

    g_test_queue_free(path);
    return path;
}

static const char *put_adapter_config(const char *base, const char *more)
{
    g_autofree char *text = g_strdup_printf(
        "{\r\n\t'peft_type': 'LORA', 'r': 2, 'lora_alpha': 4, 'target_modules': ['h.0.attn.c_attn', 'q_proj'],\r\n"
        "\t'base_model_name_or_path': '%s', 'loftq_config': {}, 'of_a_later_release': null, 'use_later': false%s\r\n}",
        base, more);

    return put_file("adapter/" ADAPTER_CONFIG, quoted(text));
}

#define FROM_ADAPTER "model: {adapter: adapter}, tokenizer: {from: bytes}"

static void test_adapter_of_peft(void)
{
    put_adapter_weights(NULL, NULL);
    put_adapter_config(base_folder(), "");
    assert_config(FROM_ADAPTER ", lora: {lora_dropout: 0.5}", "{'r': 2, 'lora_alpha': 4, 'lora_dropout': 0.5}");
    assert_refused(FROM_ADAPTER ", lora: {r: 3}", "is not 3 × 32: it is of another model, or has another r");
    assert_refused(FROM_ADAPTER ", lora: {target_modules: [c_attn]}",
                   "has no tensor 'base_model.model.transformer.h.1");
    assert_refused("model: {from: adapter}", "holds an adapter; name it in model.adapter");

    put_adapter_weights(&(StoredTensor){"base_model.model.lm_head.lora_A.weight", NULL, 2, {2, 32}}, NULL);
    assert_refused(FROM_ADAPTER, "holds 'base_model.model.lm_head.lora_A.weight', which has no place");
    put_adapter_weights(&(StoredTensor){"base_model.model.transformer.wte.weight", NULL, 2, {257, 32}}, NULL);
    assert_refused(FROM_ADAPTER, "replaces 'transformer.wte.weight', which would be frozen");

    put_adapter_config(base_folder(), ", 'bias': 'all'");
    put_adapter_weights(&(StoredTensor){FINAL_NORM "modules_to_save.bias", NULL, 1, {32}}, FINAL_NORM "bias");
    assert_config(FROM_ADAPTER, "{'bias': 'all'}");
    put_adapter_weights(&(StoredTensor){FINAL_NORM "modules_to_save.bias", NULL, 1, {32}}, NULL);
    assert_refused(FROM_ADAPTER, "which has no place");

    put_adapter_weights(&(StoredTensor){"base_model.model.transformer.wte." TRAINED_ROWS_NAME, NULL, 2, {1, 32}}, NULL);
    put_adapter_config(base_folder(), ", 'trainable_token_indices': [7, 8]");
    assert_refused(FROM_ADAPTER, "with a row for each of the trainable_token_indices");
    put_adapter_config(base_folder(),
                       ", 'trainable_token_indices': [7], 'init_lora_weights': 'eva', 'eva_config': {'rho': 2}");
    assert_config(FROM_ADAPTER, "{'trainable_token_indices': [7]}");

    put_adapter_config(base_folder(), ", 'init_lora_weights': 'pissa'");
    assert_refused(FROM_ADAPTER, "'pissa' is not supported");
    put_adapter_config(base_folder(), ", 'use_dora': true");
    assert_refused(FROM_ADAPTER, "'use_dora' is not supported");
    put_adapter_config(base_folder(), ", 'use_even_later': true");
    assert_refused(FROM_ADAPTER, "unknown key 'use_even_later'");
    put_adapter_config("./moved/\\ud83e\\udd17", "");
    assert_refused(FROM_ADAPTER,
                   "./moved/\U0001F917, from a folder that it does not name; model.from says where it is");
    put_file("adapter/" ADAPTER_CONFIG, quoted("{'peft_type': 'IA3'}"));
    assert_refused(FROM_ADAPTER, "peft_type must be 'LORA'");
    put_file("adapter/" ADAPTER_CONFIG, "");
    assert_refused(FROM_ADAPTER, ADAPTER_CONFIG);

    put_adapter_config(base_folder(), "");
    put_file("adapter/" ADAPTER_BASE, quoted("{'format': 1, 'config': {}, 'seed': '42'}"));
    assert_refused(FROM_ADAPTER, ADAPTER_BASE " is damaged: seed is not an integer");
    put_file("adapter/" ADAPTER_BASE, quoted("{'format': 1, 'config': {}}"));
    assert_refused(FROM_ADAPTER, "has neither 'weights' nor a 'seed'");
    put_file("adapter/" ADAPTER_BASE, quoted("{'format': 3}"));
    assert_refused(FROM_ADAPTER, "is of a newer format");
    g_assert_true(remove_tree(in_scratch("adapter/" ADAPTER_BASE), NULL));
    put_file("adapter/" ADAPTER_WEIGHTS, "cut");
    assert_refused(FROM_ADAPTER, ADAPTER_WEIGHTS);
    g_assert_true(remove_tree(in_scratch("adapter/" ADAPTER_WEIGHTS), NULL));
    put_file("adapter/adapter_model.bin", "");
    assert_refused(FROM_ADAPTER, "adapter_model.bin is not supported");
}

static const char *publish(const char *id, const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL), *content = NULL;
    size_t bytes;

    g_assert_true(g_file_get_contents(path, &content, &bytes, NULL));
    return fake_hub_put_bytes(id, name, content, bytes);
}

/* The base's main moves on, and the adapter still finds the commit that it was trained on. */
static void test_base_on_the_hub_is_pinned(void)
{
    fake_hub_start();
    put_adapter_weights(NULL, NULL);
    put_adapter_config("org/base", "");
    publish("org/tuned", in_scratch("adapter"), ADAPTER_CONFIG);
    publish("org/tuned", in_scratch("adapter"), ADAPTER_WEIGHTS);
    publish("org/base", base_folder(), "config.json");

    const char *commit = publish("org/base", base_folder(), "model.safetensors");
    const char *train = "model: {adapter: org/tuned}, tokenizer: {from: bytes}";
    g_autoptr(json_t) config = prepared_asset(train, ADAPTER_CONFIG), base = prepared_asset(train, ADAPTER_BASE);

    g_assert_cmpstr(json_get_string(config, "base_model_name_or_path"), ==, "org/base");
    g_assert_cmpstr(json_get_string(config, "revision"), ==, commit);
    g_assert_true(json_write_file(in_scratch("adapter/" ADAPTER_CONFIG), config, NULL));
    g_assert_true(json_write_file(in_scratch("adapter/" ADAPTER_BASE), base, NULL));
    fake_hub_put("org/base", "model.safetensors", "of another day");
    g_assert_true(remove_tree(in_scratch("hf"), NULL));

    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(Hub) hub = hub_new(NULL, notes);
    g_autoptr(LoadedModel) loaded = loaded_model_open(hub, in_scratch("adapter"), NULL, WEIGHTS_AS_TRAINED, &error);

    g_assert_no_error(error);
    g_assert_true(g_str_has_suffix(loaded->base.path, commit));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/adapter/config-for-peft", test_config_for_peft);
    g_test_add_func("/adapter/tokenizer-names-its-class", test_tokenizer_names_its_class);
    g_test_add_func("/adapter/one-spelling", test_settings_have_one_spelling);
    g_test_add_func("/adapter/refused-settings", test_refused_settings);
    g_test_add_func("/adapter/only-embeddings-with-one-use-can-train", test_only_embeddings_with_one_use_can_train);
    g_test_add_func("/adapter/frozen-weights-cost-only-their-values", test_frozen_weights_cost_only_their_values);
    g_test_add_func("/adapter/of-peft", test_adapter_of_peft);
    g_test_add_func("/adapter/base-on-the-hub-is-pinned", test_base_on_the_hub_is_pinned);
    return g_test_run();
}
