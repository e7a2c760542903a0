/* The configurations of Qwen3, Gemma 3 and Phi, and what each changes in a run that follows_pytorch.c cannot see. */
#include "syncset/checkpoint/safetensors.h"
#include "tests/unit/trainer/support/trial.h"
#include "trainer/model/adapter.h"
#include "trainer/model/config.h"
#include "trainer/model/families/rope.h"
#include "trainer/model/model.h"
#include "trainer/parallel/parameters.h"

static json_t *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_t *value = json_loads(quoted, 0, NULL);

    g_assert_nonnull(value);
    return value;
}

/* Both are JSON with single quotes, or NULL. */
static json_t *resolve(const char *stored, const char *overrides, GError **error)
{
    g_autoptr(json_t) stored_json = stored ? parse(stored) : NULL, overrides_json = overrides ? parse(overrides) : NULL;

    return model_config_resolve(stored_json, overrides_json, &(Vocabulary){257, 256}, error);
}

#define QWEN3 "{'model_type': 'qwen3', 'num_hidden_layers': 2, "
#define GEMMA3 "{'model_type': 'gemma3_text', 'num_hidden_layers': 2, "
#define PHI3 "{'model_type': 'phi3', 'hidden_size': 8, 'num_attention_heads': 2, "
#define FACTORS "'short_factor': [1, 1], 'long_factor': [2, 4]"
#define BOTH_TYPES "'layer_types': ['sliding_attention', 'full_attention']"

/* Qwen3-8B and -0.6B, Gemma-3-1B, Phi-4-mini and Phi-4. */
static void test_sizes_of_published_models(void)
{
    static const struct {
        const char *stored;
        int64_t parameters;
    } cases[] = {
        {"{'model_type': 'qwen3', 'intermediate_size': 12288, 'num_hidden_layers': 36, 'num_key_value_heads': 8}",
         8190735360},
        {"{'model_type': 'qwen3', 'hidden_size': 1024, 'intermediate_size': 3072, 'num_hidden_layers': 28,"
         " 'num_attention_heads': 16, 'num_key_value_heads': 8, 'tie_word_embeddings': true}",
         596049920},
        {"{'model_type': 'gemma3_text', 'vocab_size': 262144, 'hidden_size': 1152, 'intermediate_size': 6912,"
         " 'num_attention_heads': 4, 'num_key_value_heads': 1}",
         999885952},
        {"{'model_type': 'phi3', 'vocab_size': 200064, 'num_attention_heads': 24, 'num_key_value_heads': 8,"
         " 'partial_rotary_factor': 0.75, 'tie_word_embeddings': true}",
         3836021760},
        {"{'model_type': 'phi3', 'vocab_size': 100352, 'hidden_size': 5120, 'intermediate_size': 17920,"
         " 'num_hidden_layers': 40, 'num_attention_heads': 40, 'num_key_value_heads': 10}",
         14659507200},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) config = resolve(cases[i].stored, NULL, NULL);

        g_assert_cmpint(model_parameters(config), ==, cases[i].parameters);
    }
}

/* Each result has the expected keys, and resolves to itself. */
static void test_spellings(void)
{
    static const struct {
        const char *stored, *overrides, *expected;
    } cases[] = {
        {GEMMA3 "'rope_parameters': {'full_attention': {'rope_type': 'linear', 'factor': 8, 'rope_theta': 5},"
                " 'sliding_attention': {'rope_type': 'default', 'rope_theta': 3}}, '_sliding_window_pattern': 4}",
         NULL,
         "{'rope_theta': 5.0, 'rope_local_base_freq': 3.0, 'rope_scaling': {'rope_type': 'linear', 'factor': 8.0},"
         " 'rope_parameters': 'gone', 'sliding_window_pattern': 4}"},
        {GEMMA3 "'attn_logit_softcapping': null, 'final_logit_softcapping': 30}", "{'final_logit_softcapping': null}",
         "{'attn_logit_softcapping': 'gone', 'final_logit_softcapping': 'gone'}"},
        {GEMMA3 BOTH_TYPES "}", "{'sliding_window': 9}", "{" BOTH_TYPES "}"},
        {GEMMA3 BOTH_TYPES "}", "{'num_hidden_layers': 3}", "{'layer_types': null}"},
        {GEMMA3 BOTH_TYPES "}", "{'sliding_window_pattern': 1}", "{'layer_types': null}"},
        {QWEN3 "'layer_types': ['full_attention', 'full_attention']}", "{'use_sliding_window': true}",
         "{'layer_types': null}"},
        {QWEN3 "'max_position_embeddings': 64}", "{'rope_scaling': {'type': 'yarn', 'factor': 4, 'mscale': null}}",
         "{'rope_scaling': {'rope_type': 'yarn', 'factor': 4.0, 'original_max_position_embeddings': 64}}"},
        {PHI3 "'auto_map': {'AutoModelForCausalLM': 'modeling_phi3.Phi3ForCausalLM'},"
              " 'rope_scaling': {'type': 'su', " FACTORS "}}",
         NULL, "{'auto_map': 'gone', 'rope_scaling': {'type': 'longrope', " FACTORS "}}"},
        {PHI3 "'rope_parameters': {'rope_type': 'longrope', 'type': 'longrope', 'partial_rotary_factor': 1,"
              " 'original_max_position_embeddings': 9, " FACTORS "}}",
         NULL, "{'original_max_position_embeddings': 9, 'rope_scaling': {'type': 'longrope', " FACTORS "}}"},
    };
    g_autoptr(json_t) gone = json_string("gone");

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(json_t) config = resolve(cases[i].stored, cases[i].overrides, &error);
        g_autoptr(json_t) expected = parse(cases[i].expected);
        const char *key;
        json_t *value;

        g_assert_no_error(error);
        json_object_foreach (expected, key, value)
            if (!json_equal(json_object_get(config, key) ?: gone, value))
                g_error("case %zu: %s is not %s in %s", i, key, json_to_line(value), json_to_line(config));

        g_autoptr(json_t) again = model_config_resolve(config, NULL, &(Vocabulary){257, 256}, NULL);
        g_assert_true(json_equal(again, config));
    }
}

static void test_refusals(void)
{
    static const char *const cases[][2] = {
        {GEMMA3 "'attn_logit_softcapping': 50}", "attn_logit_softcapping is not supported"},
        {GEMMA3 "'final_logit_softcapping': 30}", "final_logit_softcapping is not supported"},
        {GEMMA3 "'use_bidirectional_attention': true}", "use_bidirectional_attention is not supported"},
        {GEMMA3 "'hidden_activation': 'mish'}", "hidden_activation \"mish\" is not supported"},
        {GEMMA3 "'rope_parameters': {'sliding_attention': {'rope_type': 'linear', 'factor': 2}}}", "only a rope_theta"},
        {GEMMA3 "'rope_parameters': {'rope_theta': 5}}", "only full_attention and sliding_attention"},
        {GEMMA3 "'layer_types': ['full_attention']}", "a type for each of 2 layers"},
        {GEMMA3 "'layer_types': ['full_attention', 'linear_attention']}", "has \"linear_attention\", which is not"},
        {QWEN3 BOTH_TYPES "}", "need use_sliding_window"},
        {QWEN3 "'max_window_layers': -1}", "max_window_layers must be a whole number"},
        {QWEN3 "'rope_scaling': {'rope_type': 'yarn'}}", "factor is missing"},
        {QWEN3 "'rope_scaling': {'rope_type': 'yarn', 'factor': 2, 'attn_factor': 1}}", "no key \"attn_factor\""},
        {QWEN3 "'rope_scaling': {'rope_type': 'longrope'}}", "use one of: default, linear, llama3, yarn"},
        {PHI3 "'rope_scaling': {'rope_type': 'linear', 'factor': 2}}", "use one of: default, longrope"},
        {PHI3 "'partial_rotary_factor': 0.75}", "leave an even number of a head's 4 elements"},
        {PHI3 "'partial_rotary_factor': 1e300}", "must be at most 1"},
        {PHI3 "'partial_rotary_factor': 0.5, 'rope_scaling': {'type': 'longrope', " FACTORS "}}",
         "short_factor must be a list of 1 numbers"},
        {PHI3 "'auto_map': {'AutoModelForCausalLM': 'mine.Model'}}", "auto_map is not supported"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(resolve(cases[i][0], NULL, &error));
        if (!strstr(error->message, cases[i][1]))
            g_assert_cmpstr(error->message, ==, cases[i][1]);
    }
}

/* The fixtures have no such ratio. It is (0.2 ln 8 + 1) / (0.05 ln 8 + 1). */
static void test_yarn_with_two_magnitudes(void)
{
    g_autoptr(json_t) config =
        resolve(QWEN3 "'rope_scaling': {'type': 'yarn', 'factor': 8, 'mscale': 2, 'mscale_all_dim': 0.5}}", NULL, NULL);

    g_assert_cmpfloat_with_epsilon(rope_of_config(config, 128).scale, 1.28254, 1e-5);
}

/* An adapter that was trained with another scale would give other results on its base. */
static void test_longest_row_scales_longrope(void)
{
    const char *scaled = PHI3 "'max_position_embeddings': 131072, 'rope_scaling': {'type': 'longrope', " FACTORS "}}";
    const char *plain = PHI3 "'rope_scaling': null}", *shorter = "{'max_position_embeddings': 8192}";
    g_autoptr(json_t) base = resolve(scaled, NULL, NULL), config = resolve(scaled, shorter, NULL);
    g_autoptr(json_t) plain_base = resolve(plain, NULL, NULL), plain_config = resolve(plain, shorter, NULL);

    g_assert_cmpfloat(rope_of_config(config, 4).scale, !=, rope_of_config(base, 4).scale);
    g_assert_cmpstr(model_config_difference(config, base), ==, "max_position_embeddings");
    g_assert_null(model_config_difference(plain_config, plain_base));
}

static void test_embd_pdrop_of_phi_is_only_stored(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) stored = resolve(PHI3 "'embd_pdrop': 0.1}", NULL, NULL);

    g_assert_nonnull(stored);
    g_assert_null(resolve(NULL, PHI3 "'embd_pdrop': 0.1}", &error));
    g_assert_nonnull(strstr(error->message, "unknown key \"embd_pdrop\""));
}

/* Runs. */

static Trial *new_trial(const char *family)
{
    g_autofree char *folder = fixture_path("families");

    return trial_new(4,
                     "{'model': {'from': '%s/%s/model'}, 'data': {'train': '%s/validation.jsonl', 'text': 'text',"
                     " 'max_length': 30}, 'args': {'max_steps': 4, 'learning_rate': 0.01,"
                     " 'per_device_train_batch_size': 2, 'logging_steps': 1}}",
                     folder, family, folder);
}

static double first_loss(Trial *trial)
{
    trial_edit(trial, "{'args': {'max_steps': 1}}");

    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    return json_get_number(json_array_get(outcome->training, 0), "loss");
}

static void test_dropout_of_phi(void)
{
    g_autoptr(Trial) trial = new_trial("phi3");
    double without = first_loss(trial);

    trial_edit(trial, "{'model': {'config': {'resid_pdrop': 0.5}}}");
    g_assert_cmpfloat(first_loss(trial), !=, without);
}

static void test_layer_types_of_mistral(void)
{
    g_autoptr(Trial) trial = new_trial("mistral-window");
    double sliding = first_loss(trial);

    trial_edit(trial, "{'model': {'config': {'layer_types': ['sliding_attention', 'sliding_attention']}}}");
    g_assert_cmpfloat(first_loss(trial), ==, sliding);
    trial_edit(trial, "{'model': {'config': {" BOTH_TYPES "}}}");

    double mixed = first_loss(trial);

    g_assert_cmpfloat(mixed, !=, sliding);
    trial_edit(trial, "{'model': {'config': {'model_type': 'ministral'}}}");
    g_assert_cmpfloat(first_loss(trial), ==, mixed);
}

/* Copies the small Gemma to `folder`, with 2^17 in each weight of a norm after an MLP. */
static void copy_with_large_norm(const char *folder)
{
    g_autofree char *source = fixture_path("families/gemma3/model");

    for (const char *const *name = (const char *[]){"config.json", "tokenizer.json", "model.safetensors", NULL}; *name;
         name++) {
        g_autofree char *from = g_build_filename(source, *name, NULL), *to = g_build_filename(folder, *name, NULL);
        g_autoptr(Safetensors) file = safetensors_open(from, NULL);
        const StoredTensor *norm =
            file ? safetensors_find(file, "model.layers.0.post_feedforward_layernorm.weight") : NULL;
        g_autofree char *bytes = NULL;
        size_t size;

        g_assert_true(g_file_get_contents(from, &bytes, &size, NULL));
        for (int64_t i = 0; norm && i < norm->elements; i++)
            memcpy(bytes + norm->file_offset + 2 * i, &(uint16_t){0x4800}, 2);
        g_assert_true(g_file_set_contents(to, bytes, (gssize)size, NULL));
    }
}

static void test_large_norms_of_gemma_in_fp16(void)
{
    g_autoptr(Trial) trial = new_trial("gemma3");
    double usual = first_loss(trial);

    copy_with_large_norm(trial->folder);
    trial_edit(trial, "{'model': {'from': '%s'}}", trial->folder);

    double exact = first_loss(trial);

    g_assert_cmpfloat(exact, !=, usual);
    trial_edit(trial, "{'deepspeed': {'fp16': {'enabled': true, 'initial_scale_power': 8}}}");
    g_assert_cmpfloat_with_epsilon(first_loss(trial), exact, 3e-3 * exact);
}

/* The fixtures have the list that Transformers made of max_window_layers or the pattern. Published models have none. */
static void test_layer_types_are_derived(void)
{
    for (const char *const *family = (const char *[]){"qwen3", "gemma3", NULL}; *family; family++) {
        g_autoptr(Trial) trial = new_trial(*family);
        double listed = first_loss(trial);

        trial_edit(trial, "{'model': {'config': {'layer_types': null}}}");
        g_assert_cmpfloat(first_loss(trial), ==, listed);
        trial_edit(trial, "{'model': {'config': {'layer_types': ['full_attention', 'full_attention']}}}");
        g_assert_cmpfloat(first_loss(trial), !=, listed);
    }
}

typedef struct {
    const char *name, *family, *edit;
    int stage;
} ResumeCase;

#define LORA "'lora': {'r': 2, 'lora_dropout': 0.1, 'target_modules': 'all-linear'}"

static const ResumeCase resume_cases[] = {
    {"qwen3/fp32", "qwen3", "{}", 3},
    {"qwen3/lora-bf16", "qwen3", "{" LORA ", 'args': {'bf16': true}}", 3},
    {"gemma3/bf16", "gemma3", "{'args': {'bf16': true}}", 2},
    {"gemma3/lora-in-4-bits", "gemma3", "{" LORA ", 'model': {'load_in_4bit': true}}", 3},
    {"phi3/fp16", "phi3",
     "{'model': {'config': {'resid_pdrop': 0.1}},"
     " 'deepspeed': {'fp16': {'enabled': true, 'initial_scale_power': 8}}}",
     1},
};

/* Without gradient checkpointing the normed heads are computed again on the way back, and with it they are kept. */
static void test_resumes_to_the_same_bytes(const void *data)
{
    const ResumeCase *c = data;
    g_autoptr(Trial) plain = new_trial(c->family), trial = new_trial(c->family);

    trial_edit(plain, "%s", c->edit);
    trial_edit(trial, "%s", c->edit);
    trial_shard(trial, c->stage, false, false);
    outcome_free(trial_run_to(trial, (Attempt){3, .upset = UPSET_STOP, .upset_at = 1}, RANK_STOPPED));
    trial_edit(trial, "{'args': {'gradient_checkpointing': true}}");

    g_autoptr(Outcome) expected = trial_run_to(plain, (Attempt){3}, RANK_FINISHED);
    g_autoptr(Outcome) resumed = trial_run_to(trial, (Attempt){3, .resume = true}, RANK_FINISHED);
    g_autoptr(json_t) expected_parts = trial_parts(plain), parts = trial_parts(trial);

    g_assert_cmpfloat(json_get_number(json_array_get(expected->training, 3), "grad_norm"), >, 0);
    assert_same_records(resumed->training, expected->training, 2, 0);
    g_assert_true(json_equal(parts, expected_parts));
}

static void test_offloading(const void *edit)
{
    g_autoptr(Trial) plain = new_trial("gemma3"), trial = new_trial("gemma3");

    trial_edit(plain, "%s", (const char *)edit);
    trial_edit(trial, "%s", (const char *)edit);
    trial_shard(trial, 3, true, true);

    g_autoptr(Outcome) expected = trial_run_to(plain, (Attempt){1, .separate_memory = true}, RANK_FINISHED);
    g_autoptr(Outcome) offloaded = trial_run_to(trial, (Attempt){1, .separate_memory = true}, RANK_FINISHED);

    assert_same_records(offloaded->training, expected->training, 0, 0);
}

/* A norm whose weight starts at 1, as in other families, would double what it gives. */
static void test_norms_of_gemma_start_at_zero(void)
{
    g_autoptr(json_t) config = resolve(GEMMA3 "'vocab_size': 257}", NULL, NULL);
    g_autoptr(Model) model = model_new(config);
    int norms = 0;

    FOR_EACH (Weight, weight, model->weights) {
        g_assert_cmpfloat(weight->mean, ==, 0);
        norms += weight->is_vector;
    }
    g_assert_cmpint(norms, ==, 2 * 6 + 1);
}

static void test_frozen_table_is_held_once(void)
{
    size_t bytes[2];

    for (int i = 0; i < 2; i++) {
        g_autofree char *stored = g_strdup_printf(QWEN3 "'tie_word_embeddings': true, 'vocab_size': %d}", 1024 << i);
        g_autoptr(json_t) config = resolve(stored, NULL, NULL), lora = parse("{'r': 2}");
        g_autoptr(Model) model = adapted_model_new(config, lora, (Quantization){0}, NULL);
        g_autoptr(Tape) tape =
            model_measure(model, head_loss, &(TrainArgs){.bf16 = true, .do_train = true}, (BatchExtent){4, 4}, false);
        g_autoptr(Parameters) parameters = parameters_new(model, tape, (Sharding){.world_size = 1});

        bytes[i] = parameters->on_device.bytes;
    }
    g_assert_cmpuint(bytes[1] - bytes[0], ==, 1024 * 4096 * 2);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/decoders/sizes-of-published-models", test_sizes_of_published_models);
    g_test_add_func("/decoders/spellings", test_spellings);
    g_test_add_func("/decoders/refusals", test_refusals);
    g_test_add_func("/decoders/yarn-with-two-magnitudes", test_yarn_with_two_magnitudes);
    g_test_add_func("/decoders/norms-of-gemma-start-at-zero", test_norms_of_gemma_start_at_zero);
    g_test_add_func("/decoders/frozen-table-is-held-once", test_frozen_table_is_held_once);
    g_test_add_func("/decoders/layer-types-are-derived", test_layer_types_are_derived);
    g_test_add_func("/decoders/dropout-of-phi", test_dropout_of_phi);
    g_test_add_func("/decoders/embd-pdrop-of-phi-is-only-stored", test_embd_pdrop_of_phi_is_only_stored);
    g_test_add_func("/decoders/longest-row-scales-longrope", test_longest_row_scales_longrope);
    g_test_add_func("/decoders/layer-types-of-mistral", test_layer_types_of_mistral);
    g_test_add_func("/decoders/large-norms-of-gemma-in-fp16", test_large_norms_of_gemma_in_fp16);
    g_test_add_data_func("/decoders/offloading/whole", "{'args': {'per_device_train_batch_size': 4}}", test_offloading);
    g_test_add_data_func("/decoders/offloading/frozen-in-bf16",
                         "{" LORA ", 'args': {'per_device_train_batch_size': 4, 'bf16': true}}", test_offloading);
    ADD_CASES("/decoders/same-bytes", resume_cases, test_resumes_to_the_same_bytes);
    return g_test_run();
}
