#include "tests/unit/trainer/support/trial.h"
#include "trainer/loop/batcher.h"
#include "trainer/loop/estimate.h"
#include "trainer/model/config.h"
#include "trainer/model/model.h"
#include "trainer/model/pretrained.h"

static const Vocabulary bytes = {257, 256};

/* Both are JSON with single quotes, or NULL. */
static json_t *resolve(const char *stored, const char *overrides, const Vocabulary *vocabulary, GError **error)
{
    g_autofree char *stored_text = g_strdelimit(g_strdup(stored ?: ""), "'", '"');
    g_autofree char *overrides_text = g_strdelimit(g_strdup(overrides ?: ""), "'", '"');
    g_autoptr(json_t) stored_json = json_loads(stored_text, 0, NULL);
    g_autoptr(json_t) overrides_json = json_loads(overrides_text, 0, NULL);

    return model_config_resolve(stored_json, overrides_json, vocabulary, error);
}

static void assert_refused(const GError *error, const char *words)
{
    g_assert_error(error, SPIN_ERROR, SPIN_ERROR_INPUT);
    if (!strstr(error->message, words))
        g_assert_cmpstr(error->message, ==, words);
}

static int64_t model_memory_estimate(const json_t *config, const TrainArgs *args, int64_t longest_row, int world_size)
{
    g_autoptr(Model) model = model_new(config);
    BatchExtent longest = {longest_row, longest_row};

    return estimate_rank_memory(&causal_lm_objective, model, args, (RowRoom){longest, longest},
                                train_global_batch_size(args, world_size), world_size, false)
        .host_bytes;
}

static void test_defaults_are_gpt2_small(void)
{
    g_autoptr(json_t) config = resolve(NULL, NULL, &(Vocabulary){50257, 50256}, NULL);
    TrainArgs args = {.do_train = true, .per_device_train_batch_size = 8};
    int64_t parameters = model_parameters(config), at_128 = model_memory_estimate(config, &args, 128, 1);

    g_assert_cmpint(parameters, ==, 124439808);
    g_assert_cmpint(model_max_length(config), ==, 1024);
    g_assert_cmpint(at_128, >, 16 * parameters);
    g_assert_cmpint(model_memory_estimate(config, &args, 1024, 1), >, at_128);
}

static double bytes_per_parameter(const TrainArgs *args, const TrainArgs *lighter, int world_size)
{
    g_autoptr(json_t) config = resolve(NULL, NULL, &(Vocabulary){50257, 50256}, NULL);
    int64_t more =
        model_memory_estimate(config, args, 128, world_size) - model_memory_estimate(config, lighter, 128, world_size);

    return (double)more / (double)model_parameters(config);
}

static void test_estimate_counts_a_snapshot(void)
{
    const TrainArgs never = {.do_train = true, .per_device_train_batch_size = 1, .max_steps = 500, .save_steps = 500};
    TrainArgs args = never;

    args.save_strategy = EVERY_STEPS;
    g_assert_cmpfloat(bytes_per_parameter(&args, &never, 1), ==, 0);
    args.max_steps++;
    g_assert_cmpfloat(bytes_per_parameter(&args, &never, 1), ==, 12);
    g_assert_cmpfloat(bytes_per_parameter(&args, &never, 4), ==, 3);
}

/* Of four ranks' shares three go. Whole gradients leave room for the tied table, 31% of GPT-2, and two blocks of 6%. */
static void test_estimate_by_stage(void)
{
    TrainArgs stages[4];

    for (int stage = 0; stage < 4; stage++)
        stages[stage] = (TrainArgs){.do_train = true,
                                    .per_device_train_batch_size = 1,
                                    .gradient_accumulation_steps = 2,
                                    .train_batch_size = UNSET,
                                    .zero_stage = stage};
    g_assert_cmpfloat_with_epsilon(bytes_per_parameter(&stages[0], &stages[1], 4), 8 * 0.75, 0.01);
    g_assert_cmpfloat_with_epsilon(bytes_per_parameter(&stages[1], &stages[2], 4), 4 * (0.75 - 0.31 - 2 * 0.057), 0.01);
    g_assert_cmpfloat(bytes_per_parameter(&stages[2], &stages[3], 4), >, 4 * (0.75 - 0.31 - 2 * 0.057));
    g_assert_cmpfloat(bytes_per_parameter(&stages[0], &stages[3], 1), ==, 0);
}

/* Nearly all of the gradients but the tied table's, 69% of GPT-2, lend their place to activations. */
static void test_estimate_without_accumulation(void)
{
    TrainArgs at_once = {.do_train = true, .per_device_train_batch_size = 8, .train_batch_size = 16};
    TrainArgs accumulated = at_once;

    accumulated.train_batch_size++;
    g_assert_cmpfloat_with_epsilon(bytes_per_parameter(&accumulated, &at_once, 2), 4 * 0.68, 0.05);
}

static void test_layers_of_settings(void)
{
    g_autoptr(json_t) fresh = resolve(NULL, "{'n_positions': 1e2, 'hidden_size': 24}", &bytes, NULL);
    g_autoptr(json_t) stored = resolve("{'model_type': 'gpt2', 'n_layer': 3, 'n_head': 4, 'vocab_size': 200,"
                                       " 'eos_token_id': 7, 'torch_dtype': 'float16', 'n_special': 0}",
                                       "{'n_head': 6}", &bytes, NULL);

    g_assert_cmpint(model_max_length(fresh), ==, 100);
    g_assert_cmpint(json_get_int(fresh, "n_embd"), ==, 24);
    g_assert_cmpint(json_get_int(fresh, "vocab_size"), ==, 257);
    g_assert_cmpint(json_get_int(fresh, "eos_token_id"), ==, 256);

    g_assert_cmpint(json_get_int(stored, "n_layer"), ==, 3);
    g_assert_cmpint(json_get_int(stored, "n_head"), ==, 6);
    g_assert_cmpint(json_get_int(stored, "vocab_size"), ==, 257);
    g_assert_cmpint(json_get_int(stored, "eos_token_id"), ==, 7);
    g_assert_null(json_object_get(stored, "torch_dtype"));
}

/* A job that was applied before stays unchanged only if this does. */
static void test_gpt2_resolves_as_it_did(void)
{
    g_autoptr(json_t) config = resolve("{'model_type': 'gpt2', 'n_layer': 2, 'pad_token_id': -5, 'id2label': 7}",
                                       "{'resid_pdrop': 0}", &bytes, NULL);
    g_autofree char *text = json_dumps(config, JSON_SORT_KEYS | JSON_AS_TYPED);

    g_assert_cmpstr(g_strdelimit(text, "\"", '\''), ==,
                    "{'activation_function': 'gelu_new', 'add_cross_attention': false, 'architectures': "
                    "['GPT2LMHeadModel'], 'attn_pdrop': 0.1, 'dtype': 'float32', 'embd_pdrop': 0.1, 'id2label': 7, "
                    "'initializer_range': 0.02, 'layer_norm_epsilon': 1e-5, 'model_type': 'gpt2', 'n_embd': 768, "
                    "'n_head': 12, 'n_inner': null, 'n_layer': 2, 'n_positions': 1024, 'pad_token_id': -5, "
                    "'reorder_and_upcast_attn': false, 'resid_pdrop': 0.0, 'scale_attn_by_inverse_layer_idx': false, "
                    "'scale_attn_weights': true, 'tie_word_embeddings': true, 'vocab_size': 50257}");
}

/* The counts of Llama-2-7B, Llama-3.2-1B, Mistral-7B, Qwen2-0.5B, T5-small, Flan-T5-small and BERT-base. */
static void test_sizes_of_published_models(void)
{
    static const struct {
        const char *stored;
        int64_t parameters, max_length;
    } cases[] = {
        {"{'model_type': 'llama'}", 6738415616, 2048},
        {"{'model_type': 'llama', 'vocab_size': 128256, 'hidden_size': 2048, 'intermediate_size': 8192,"
         " 'num_hidden_layers': 16, 'num_key_value_heads': 8, 'tie_word_embeddings': true}",
         1235814400, 2048},
        {"{'model_type': 'mistral'}", 7241732096, 131072},
        {"{'model_type': 'qwen2', 'hidden_size': 896, 'intermediate_size': 4864, 'num_hidden_layers': 24,"
         " 'num_attention_heads': 14, 'num_key_value_heads': 2, 'tie_word_embeddings': true}",
         494032768, 32768},
        {"{'model_type': 't5'}", 60506624, MOST_POSITIONS},
        {"{'model_type': 't5', 'd_ff': 1024, 'num_layers': 8, 'num_heads': 6, 'feed_forward_proj': 'gated-gelu',"
         " 'tie_word_embeddings': false}",
         76961152, MOST_POSITIONS},
        {"{'model_type': 'bert'}", 109483778, 512},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) config = resolve(cases[i].stored, NULL, &bytes, NULL);

        g_assert_cmpint(model_parameters(config), ==, cases[i].parameters);
        g_assert_cmpint(model_max_length(config), ==, cases[i].max_length);
    }
}

#define LLAMA "{'model_type': 'llama', "
#define T5 "{'model_type': 't5', "
#define BERT "{'model_type': 'bert', "
#define SENTIMENT BERT "'id2label': {'0': 'sad', '1': 'glad'}, 'label2id': {'LABEL_0': 0, 'LABEL_1': 1}"

/* `expected` has some of the resolved keys, with "gone" for one that is left out. */
static void test_spellings(void)
{
    static const struct {
        const char *stored, *overrides, *expected;
    } cases[] = {
        {LLAMA "'rope_parameters': {'rope_type': 'default', 'rope_theta': 5e5}}", NULL,
         "{'rope_theta': 5e5, 'rope_scaling': null, 'rope_parameters': 'gone'}"},
        {LLAMA "'rope_parameters': {'rope_type': 'linear', 'factor': 8, 'rope_theta': 5e5}}",
         "{'rope_scaling': {'type': 'linear', 'factor': 2}}",
         "{'rope_theta': 5e5, 'rope_scaling': {'rope_type': 'linear', 'factor': 2.0}}"},
        {LLAMA "'rope_parameters': {'rope_theta': 5e5}}", "{'rope_theta': 100}", "{'rope_theta': 100.0}"},
        {LLAMA "'rope_theta': 7, 'rope_scaling': {'type': 'dynamic', 'factor': 2}}", "{'rope_parameters': null}",
         "{'rope_theta': 7.0, 'rope_scaling': null}"},
        {"{'model_type': 'qwen2', 'num_hidden_layers': 1, 'layer_types': ['full_attention']}",
         "{'num_hidden_layers': 2}", "{'layer_types': null}"},
        {T5 "'tie_word_embeddings': false, 'feed_forward_proj': 'gated-gelu', 'pad_token_id': 3}", NULL,
         "{'scale_decoder_outputs': false, 'dense_act_fn': 'gelu_new', 'is_gated_act': true,"
         " 'decoder_start_token_id': 3}"},
        {"{'model_type': 'qwen2'}", NULL, "{'layer_types': null}"},
        {T5 "'tie_word_embeddings': true, 'scale_decoder_outputs': false}", NULL, "{'scale_decoder_outputs': false}"},
        {T5 "'feed_forward_proj': 'gated-gelu', 'dense_act_fn': 'gelu'}", NULL, "{'dense_act_fn': 'gelu'}"},
        {T5 "'dense_act_fn': 'relu', 'is_gated_act': false}", "{'feed_forward_proj': 'gated-silu'}",
         "{'dense_act_fn': 'silu', 'is_gated_act': true}"},
        {SENTIMENT "}", NULL, "{'num_labels': 2, 'label2id': {'sad': 0, 'glad': 1}}"},
        {SENTIMENT "}", "{'label2id': {'c': 2, 'a': 0, 'b': 1}}",
         "{'num_labels': 3, 'id2label': {'0': 'a', '1': 'b', '2': 'c'}}"},
        {SENTIMENT "}", "{'num_labels': 5}", "{'num_labels': 5, 'id2label': 'gone', 'label2id': 'gone'}"},
        {SENTIMENT "}", "{'label2id': null}", "{'num_labels': 'gone', 'id2label': 'gone'}"},
        {SENTIMENT ", 'architectures': ['BertForTokenClassification']}", NULL, "{'id2label': 'gone'}"},
        {BERT "'id2label': {'0': 'LABEL_0', '1': 'LABEL_1'}, 'label2id': {'no': 0, 'yes': 1}}", NULL,
         "{'id2label': {'0': 'no', '1': 'yes'}}"},
        {BERT "'id2label': {'0': 1, '1': 5}, 'label2id': {'1': 0, '5': 1}}", NULL,
         "{'id2label': {'0': '1', '1': '5'}}"},
        {NULL, BERT "'id2label': {'0': false, '1': true}}", "{'label2id': {'false': 0, 'true': 1}}"},
        {NULL, BERT "'label2id': {'a': '1', 'b': '0'}, 'architectures': ['BertModel']}",
         "{'label2id': {'a': 1, 'b': 0}}"},
        {BERT "'architectures': ['BertForSequenceClassification'], 'transformers_version': '5.0'}", NULL,
         "{'num_labels': 2}"},
        {BERT "'position_embedding_type': null, 'auto_map': {'a': 'b'}}", "{'auto_map': null}",
         "{'position_embedding_type': 'gone', 'auto_map': 'gone'}"},
        {T5 "'decoder_start_token_id': null, 'num_decoder_layers': null}", NULL,
         "{'decoder_start_token_id': 0, 'num_decoder_layers': 6}"},
    };
    g_autoptr(json_t) gone = json_string("gone");

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(json_t) config = resolve(cases[i].stored, cases[i].overrides, &bytes, &error);
        g_autofree char *text = g_strdelimit(g_strdup(cases[i].expected), "'", '"');
        g_autoptr(json_t) expected = json_loads(text, 0, NULL);
        const char *key;
        json_t *value;

        g_assert_no_error(error);
        g_assert_nonnull(expected);
        json_object_foreach (expected, key, value)
            if (!json_equal(json_object_get(config, key) ?: gone, value))
                g_error("case %zu: %s is not %s in %s", i, key, json_to_line(value), json_to_line(config));

        g_autoptr(json_t) again = model_config_resolve(config, NULL, &bytes, NULL);
        g_assert_true(json_equal(again, config));
    }
}

/* Otherwise adding the key to a job that has begun would not count as changing its model. */
static void test_keys_that_change_the_model_are_never_left_out(void)
{
    static const char *const types[] = {"gpt2", "llama", "mistral", "qwen2", "t5", "bert"};
    static const char *const spared[] = {
        "rope_parameters",
        "partial_rotary_factor", /* moved, or allowed only one value */
        "layer_types",           /* Even as null, it would make Transformers load a Mistral as another class. */
        "position_embedding_type",
        "is_decoder",
        "add_cross_attention",
        "problem_type",
        "num_labels",
        "id2label",
        "label2id", /* set once the data is read */
        NULL,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        g_autoptr(json_t) overrides = json_pack("{ss}", "model_type", types[i]);
        g_autoptr(json_t) config = model_config_resolve(NULL, overrides, &bytes, NULL);

        for (const ConfigKey *key = family_find(types[i])->keys; key->name; key++)
            if (key->kind != KEY_INERT && !json_object_get(config, key->name) && !g_strv_contains(spared, key->name))
                g_error("%s has no %s", types[i], key->name);
    }
}

static void test_refusals(void)
{
    static const struct {
        const char *stored, *overrides, *words;
    } cases[] = {
        {NULL, "{'n_layers': 2}", "did you mean \"n_layer\"?"},
        {NULL, "{'n_layer': 0}", "n_layer must be a whole number"},
        {NULL, "{'n_embd': 2.5}", "n_embd must be a whole number"},
        {NULL, "{'n_head': 5}", "n_embd (768) must be a multiple of n_head (5)"},
        {NULL, "{'attn_pdrop': 1}", "attn_pdrop must be at least 0 and below 1"},
        {NULL, "{'tie_word_embeddings': 'no'}", "tie_word_embeddings must be true or false"},
        {NULL, "{'vocab_size': 100}", "the tokenizer has 257"},
        {NULL, "{'activation_function': 'mish'}", "activation_function \"mish\" is not supported"},
        {NULL, "{'add_cross_attention': true}", "add_cross_attention is not supported"},
        {NULL, "{'n_embd': 12000000, 'n_layer': 1000000}", "too large"},
        {NULL, "{'n_embd': 12000000, 'n_layer': 256}", "more than a trillion parameters"},
        {"{'model_type': 'mamba'}", NULL, "model_type \"mamba\" is not supported"},
        {"{'n_layer': 2}", NULL, "no model_type"},
        {"{'model_type': 'gpt2', 'pruned_heads': {'0': [1]}}", NULL, "pruned_heads is not supported"},
        {LLAMA "'rope_scaling': {'rope_type': 'dynamic', 'factor': 4}}", NULL,
         "rope_type \"dynamic\" is not supported"},
        {NULL, LLAMA "'rope_parameters': {'rope_type': 'llama3', 'factor': 8}}", "low_freq_factor is missing"},
        {NULL, LLAMA "'rope_scaling': {'factor': 2}}", "rope_type \"default\" has no key \"factor\""},
        {NULL, LLAMA "'rope_scaling': {'type': 'linear', 'factor': 0}}", "factor must be a number above 0"},
        {NULL, LLAMA "'rope_scaling': 2}", "must be null or a mapping"},
        {NULL, LLAMA "'rope_parameters': {'partial_rotary_factor': 0.5}}", "partial_rotary_factor is not supported"},
        {NULL, LLAMA "'num_key_value_heads': 5}", "must be a multiple of num_key_value_heads (5)"},
        {NULL, LLAMA "'head_dim': 7}", "must be even and at most 256, not 7"},
        {NULL, LLAMA "'pad_token_id': 257}", "pad_token_id must be null or an id below vocab_size"},
        {NULL, LLAMA "'sliding_window': 9}", "unknown key \"sliding_window\" for a llama model"},
        {NULL, T5 "'feed_forward_proj': 'gated-mish'}", "feed_forward_proj: dense_act_fn \"mish\" is not supported"},
        {NULL, T5 "'relative_attention_max_distance': 16}", "more than half of it"},
        {NULL, T5 "'relative_attention_num_buckets': 512}", "relative_attention_num_buckets is too large"},
        {NULL, T5 "'decoder_start_token_id': -1}", "decoder_start_token_id must be an id below vocab_size"},
        {NULL, BERT "'position_embedding_type': 'relative_key'}", "\"relative_key\" is not supported"},
        {NULL, BERT "'is_decoder': true}", "is_decoder and add_cross_attention are not supported"},
        {NULL, BERT "'problem_type': 'ranking'}", "problem_type \"ranking\" is not one of"},
        {NULL, BERT "'num_labels': 1, 'problem_type': 'single_label_classification'}", "two labels or more"},
        {NULL, BERT "'label2id': {'a': 1, 'b': 2}}", "label2id must give each name one of the ids"},
        {NULL, BERT "'id2label': {'0': 'a', '1': 'a'}}", "id2label must map each"},
        {NULL, BERT "'num_labels': 3, 'label2id': {'a': 0, 'b': 1}}", "num_labels is 3, but label2id has 2"},
        {NULL, BERT "'id2label': {'0': 'a', '1': 'b'}, 'label2id': {'A': 1, 'B': 0}}", "give \"a\" different ids"},
        {LLAMA "'auto_map': {'a': 'b'}}", NULL, "set it to null in model.config"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(resolve(cases[i].stored, cases[i].overrides, &bytes, &error));
        assert_refused(error, cases[i].words);
    }
}

static void test_mismatched_weights(void)
{
    static const struct {
        const char *overrides, *words;
    } cases[] = {
        {"{'n_layer': 3}", "no tensor \"transformer.h.2.ln_1.weight\""},
        {"{'n_positions': 65}", "is [64, 32], but the configuration needs [65, 32]"},
        {"{'n_inner': 64}", "mlp.c_fc.weight\" is [32, 128]"},
        {"{'tie_word_embeddings': false}", "no tensor \"lm_head.weight\""},
    };
    g_autofree char *weights = fixture_path("gpt2/model/model.safetensors");

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(json_t) config = resolve("{'model_type': 'gpt2', 'n_embd': 32, 'n_layer': 2, 'n_head': 4,"
                                           " 'n_positions': 64, 'vocab_size': 257}",
                                           cases[i].overrides, &bytes, NULL);

        g_assert_false(model_fit_weights(config, NULL, (const char *[]){weights, NULL}, NULL, NULL, &error));
        assert_refused(error, cases[i].words);
    }
}

static void test_random_start(void)
{
    g_autoptr(json_t) config = resolve(NULL, "{'n_layer': 8, 'initializer_range': 0.5}", &bytes, NULL);
    g_autoptr(Model) model = model_new(config);

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *w = model_weight(model, i);
        bool is_weight = g_pattern_match_simple("*.ln_?.weight", w->name), is_bias = g_str_has_suffix(w->name, ".bias");

        g_assert_cmpint(w->is_vector, ==, is_weight || is_bias);
        g_assert_cmpfloat(w->mean, ==, is_weight);
        g_assert_cmpfloat(w->deviation, ==, w->is_vector ? 0 : strstr(w->name, "c_proj") ? 0.125 : 0.5);
    }
}

/* As each family's _init_weights() has it. The first pattern that matches counts. */
static void test_random_starts_of_other_families(void)
{
    static const struct {
        const char *overrides;
        struct {
            const char *pattern;
            float mean, deviation;
        } rules[9];
    } cases[] = {
        {"{'model_type': 'qwen2', 'initializer_range': 0.5}", {{"*norm.weight", 1}, {"*.bias"}, {"*", 0, 0.5}}},
        {BERT "'initializer_range': 0.5}", {{"*Norm.weight", 1}, {"*.bias"}, {"*", 0, 0.5}}},
        {T5 "'initializer_factor': 2, 'd_model': 64, 'd_kv': 4, 'num_heads': 4, 'd_ff': 1024, 'tie_word_embeddings': "
            "false}",
         {{"*norm.weight", 2},
          {"shared.*", 0, 2},
          {"lm_head.*", 0, 2},
          {"*.q.*", 0, 2.0 / 16},
          {"*.o.*", 0, 2.0 / 4},
          {"*.wo.*", 0, 2.0 / 32},
          {"*", 0, 2.0 / 8}}},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) config = resolve(NULL, cases[i].overrides, &bytes, NULL);
        g_autoptr(Model) model = model_new(config);

        for (size_t k = 0; k < model->weights->len; k++) {
            const Weight *w = model_weight(model, k);
            size_t rule = 0;

            while (!g_pattern_match_simple(cases[i].rules[rule].pattern, w->name))
                rule++;
            g_assert_cmpfloat(w->mean, ==, cases[i].rules[rule].mean);
            g_assert_cmpfloat(w->deviation, ==, cases[i].rules[rule].deviation);
        }
    }
}

/* A summary is far shorter than its article, and the decoder has more tensors than the encoder. */
static void test_estimate_of_short_targets(void)
{
    g_autoptr(json_t) config = resolve(NULL, "{'model_type': 't5'}", &bytes, NULL);
    g_autoptr(Model) model = model_new(config);
    TrainArgs args = {.do_train = true, .per_device_train_batch_size = 8};
    TrainSpec spec = {.task = TASK_SEQ2SEQ, .data = {.max_length = 1024, .max_target_length = UNSET}};
    g_autoptr(Tape) even =
        model_measure(model, head_loss, &args, batch_capacity(&args, batch_row_room(&spec, NULL, 1024)), false);

    spec.data.max_target_length = 128;

    g_autoptr(Tape) uneven =
        model_measure(model, head_loss, &args, batch_capacity(&args, batch_row_room(&spec, NULL, 1024)), false);

    g_assert_cmpuint(uneven->arena_bytes, <, even->arena_bytes / 5 * 3);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/model-config/defaults-are-gpt2-small", test_defaults_are_gpt2_small);
    g_test_add_func("/model-config/layers-of-settings", test_layers_of_settings);
    g_test_add_func("/model-config/gpt2-resolves-as-it-did", test_gpt2_resolves_as_it_did);
    g_test_add_func("/model-config/sizes-of-published-models", test_sizes_of_published_models);
    g_test_add_func("/model-config/spellings", test_spellings);
    g_test_add_func("/model-config/random-starts-of-other-families", test_random_starts_of_other_families);
    g_test_add_func("/model-config/keys-are-never-left-out", test_keys_that_change_the_model_are_never_left_out);
    g_test_add_func("/model-config/refusals", test_refusals);
    g_test_add_func("/model-config/mismatched-weights", test_mismatched_weights);
    g_test_add_func("/model-config/random-start", test_random_start);
    g_test_add_func("/model-config/estimate/counts-a-snapshot", test_estimate_counts_a_snapshot);
    g_test_add_func("/model-config/estimate/by-stage", test_estimate_by_stage);
    g_test_add_func("/model-config/estimate/without-accumulation", test_estimate_without_accumulation);
    g_test_add_func("/model-config/estimate/of-short-targets", test_estimate_of_short_targets);
    return g_test_run();
}
