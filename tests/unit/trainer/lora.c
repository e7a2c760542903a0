/* Adapters and quantized weights in whole runs, with dropout on. follows_pytorch.c holds them against PEFT. */
#include <math.h>
#include <sys/wait.h>

#include "syncset/base/files.h"
#include "tests/unit/trainer/support/trial.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/export/merge.h"

/* No width is a multiple of 4 or 3, so the words of the codes and the shards end anywhere. */
#define GPT2 "{'n_embd': 10, 'n_inner': 7, 'n_layer': 2, 'n_head': 2, 'n_positions': 32, 'initializer_range': 0.2}"
#define LLAMA                                                                                    \
    "{'model_type': 'llama', 'hidden_size': 20, 'intermediate_size': 7, 'num_hidden_layers': 2," \
    " 'num_attention_heads': 2, 'num_key_value_heads': 1, 'max_position_embeddings': 32, 'initializer_range': 0.2}"
#define IN_8BIT "{'model': {'load_in_8bit': true}}"

/* Ten rows in batches of 8: on three ranks, every other step leaves rank 0 without a row. */
static Trial *new_trial(const char *config, int steps)
{
    g_autofree char *rows = fixture_path("gpt2/validation.txt");

    return trial_new(8,
                     "{'model': {'config': %s}, 'data': {'train': '%s', 'validation': '%s'},"
                     " 'lora': {'r': 3, 'lora_alpha': 7, 'lora_dropout': 0.2, 'target_modules': 'all-linear'},"
                     " 'args': {'max_steps': %d, 'learning_rate': 0.02, 'lr_scheduler_type': 'constant',"
                     " 'weight_decay': 0.1, 'per_device_train_batch_size': 3, 'logging_steps': 1}}",
                     config, rows, rows, steps);
}

static double final_loss(const Outcome *outcome)
{
    return json_get_number(json_array_get(outcome->evaluations, json_array_size(outcome->evaluations) - 1),
                           "eval_loss");
}

static double run_for_loss(Trial *trial, int ranks)
{
    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){ranks}, RANK_FINISHED);

    return final_loss(outcome);
}

/* `key` is the one of `model` that names the folder. */
static Trial *new_evaluation(const char *key, const char *folder)
{
    g_autofree char *rows = fixture_path("gpt2/validation.txt");

    return trial_new(8, "{'model': {'%s': '%s'}, 'data': {'validation': '%s'}, 'args': {'do_train': false}}", key,
                     folder, rows);
}

static double evaluate(const char *key, const char *folder)
{
    g_autoptr(Trial) trial = new_evaluation(key, folder);

    return run_for_loss(trial, 1);
}

typedef struct {
    const char *name, *config, *edit;
} Case;

static const Case layout_cases[] = {
    {"gpt2-fp32-biases", GPT2, "{'lora': {'bias': 'all', 'modules_to_save': ['ln_f']}}"},
    {"gpt2-8bit-fp16", GPT2, "{'model': {'load_in_8bit': true}, 'args': {'fp16': true}}"},
    {"llama-8bit-bf16", LLAMA, "{'model': {'load_in_8bit': true}, 'args': {'bf16': true}}"},
    {"tied-rows-8bit-bf16", GPT2,
     "{'model': {'load_in_8bit': true}, 'lora': {'trainable_token_indices': [101, 32, 33]}, 'args': {'bf16': true}}"},
    {"tied-rows-4bit-bf16", GPT2,
     "{'model': {'load_in_4bit': true}, 'lora': {'trainable_token_indices': [101, 32, 33]}, 'args': {'bf16': true}}"},
    {"llama-4bit-fp16", LLAMA, "{'model': {'load_in_4bit': true}, 'args': {'fp16': true}}"},
    {"untied-rows-fp16", LLAMA,
     "{'lora': {'trainable_token_indices': {'embed_tokens': [32], 'lm_head': [115, 101]}}, 'args': {'fp16': true}}"},
    /* The first block has nothing to train, and is not run backward. */
    {"llama-last-block", LLAMA, "{'lora': {'target_modules': '.*1.*(up|q)_proj'}, 'args': {'bf16': true}}"},
};

static void test_layouts_give_the_same_bits(const void *data)
{
    static const struct {
        int stage;
        bool offloads, recomputes;
    } layouts[] = {{0}, {1, false, true}, {2, true}, {3}, {3, true, true}};
    const Case *c = data;
    g_autoptr(Trial) trial = new_trial(c->config, 4);
    g_autoptr(Outcome) expected = NULL;
    g_autoptr(json_t) expected_parts = NULL;

    trial_edit(trial, "%s", c->edit);
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        trial_shard(trial, layouts[i].stage, layouts[i].offloads, layouts[i].offloads && layouts[i].stage == 3);
        trial_edit(trial, "{'args': {'gradient_checkpointing': %s}}", layouts[i].recomputes ? "true" : "false");

        g_autoptr(Outcome) outcome =
            trial_run_to(trial, (Attempt){3, .separate_memory = layouts[i].offloads}, RANK_FINISHED);
        g_autoptr(json_t) parts = trial_parts(trial);

        if (!expected) {
            expected = g_steal_pointer(&outcome);
            expected_parts = g_steal_pointer(&parts);
            continue;
        }
        assert_same_records(outcome->training, expected->training, 0, 0);
        assert_same_records(outcome->evaluations, expected->evaluations, 0, 0);
        g_assert_true(json_equal(parts, expected_parts));
    }
    g_assert_cmpfloat(json_get_number(json_array_get(expected->training, 3), "grad_norm"), >, 0);
}

/* So the adapter's dropout goes by a row's place in the global batch. */
static void test_rank_count_changes_only_rounding(void)
{
    g_autoptr(Trial) trial = new_trial(LLAMA, 4);
    g_autoptr(Outcome) alone = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    g_autoptr(Outcome) shared = trial_run_to(trial, (Attempt){3}, RANK_FINISHED);

    assert_same_records(shared->training, alone->training, 0, 1e-5);
    trial_edit(trial, "{'lora': {'lora_dropout': 0}}");
    g_assert_cmpfloat(fabs(run_for_loss(trial, 1) - final_loss(alone)), >, 1e-3);
}

static void test_resume_is_exact(const void *quantization)
{
    g_autofree char *edit = g_strdup_printf(
        "{'model': {'%s': true}, 'lora': {'trainable_token_indices': [101, 32]}, 'args': {'bf16': true}}",
        (const char *)quantization);
    g_autoptr(Trial) twin = new_trial(GPT2, 5);
    g_autoptr(Trial) trial = new_trial(GPT2, 3);

    trial_edit(twin, "%s", edit);
    trial_edit(trial, "%s", edit);
    trial_shard(trial, 3, false, false);
    run_for_loss(twin, 3);
    run_for_loss(trial, 3);
    trial_edit(trial, "{'args': {'max_steps': 5}}");
    trial_shard(trial, 1, false, false);

    g_autoptr(Outcome) resumed = trial_run_to(trial, (Attempt){3, .resume = true}, RANK_FINISHED);
    g_autoptr(json_t) parts = trial_parts(trial), expected = trial_parts(twin);
    assert_column(resumed->training, "step", "4 5");
    g_assert_true(json_equal(parts, expected));
}

static void test_checkpoint_holds_only_what_trains(void)
{
    g_autoptr(Trial) trial = new_trial(GPT2, 1);
    g_autofree char *path = checkpoint_path(trial->folder, 1);

    trial_edit(trial, "{'model': {'config': {'n_layer': 1}}, 'lora': {'target_modules': ['c_proj', 'c_fc'],"
                      " 'exclude_modules': '.*mlp.c_.*', 'bias': 'lora_only', 'modules_to_save': ['ln_f']}}");
    run_for_loss(trial, 1);

    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, NULL);
    g_assert_cmpint(checkpoint->format, ==, 2);
    assert_column(checkpoint->tensors, "name",
                  "'base_model.model.transformer.h.0.attn.c_proj.base_layer.bias' "
                  "'base_model.model.transformer.ln_f.weight' 'base_model.model.transformer.ln_f.bias' "
                  "'base_model.model.transformer.h.0.attn.c_proj.lora_A.weight' "
                  "'base_model.model.transformer.h.0.attn.c_proj.lora_B.weight'");
    assert_column(checkpoint->tensors, "shape", "[10] [10] [10] [3,10] [10,3]");
}

/* In a process of its own, since ranks are forked from this one, which must not have started threads. */
static void merge(const char *from, const char *folder)
{
    pid_t child = fork();
    int status;

    if (child == 0) {
        g_autoptr(GError) error = NULL;
        LoadedModel *loaded = loaded_model_open(NULL, from, NULL, WEIGHTS_AS_TRAINED, &error);
        ExportOptions options = {folder};
        ExportFolder *merged = loaded ? export_folder_open(&options, &error) : NULL;

        if (merged)
            merge_into_folder(loaded, cpu_device_open(1, NULL), merged, &error);
        g_assert_no_error(error);
        _exit(0);
    }
    g_assert_cmpint(waitpid(child, &status, 0), ==, child);
    g_assert_cmpint(status, ==, 0);
}

static const Case reload_cases[] = {
    {"random-gpt2", GPT2, "{'args': {'seed': 5}, 'lora': {'bias': 'all', 'use_rslora': true}}"},
    {"random-llama", LLAMA, "{'lora': {'modules_to_save': ['lm_head', 'embed_tokens']}}"},
    {"random-gpt2-untied", GPT2,
     "{'lora': {'modules_to_save': ['wte'], 'trainable_token_indices': {'lm_head': [32]}}}"},
    {"random-gpt2-4bit", GPT2, "{'model': {'load_in_4bit': true}}"},
    {"random-llama-4bit", LLAMA, "{'model': {'load_in_4bit': true, 'bnb_4bit_use_double_quant': false}}"},
    {"added-token", "{}", "{'tokenizer': {'from': 'bytes', 'special_tokens': {'pad_token': '<pad>'}}}"},
};

/* The adapter of a run under ZeRO-3 finds its base by itself, and gives the same loss; merged too. */
static void test_reloads(const void *data)
{
    const Case *c = data;
    g_autoptr(Trial) trial = new_trial(c->config, 4);
    g_autofree char *base = fixture_path("gpt2/model"), *checkpoint = checkpoint_path(trial->folder, 4);
    g_autofree char *merged = g_build_filename(trial->folder, "merged", NULL);

    if (g_str_equal(c->config, "{}"))
        trial_edit(trial, "{'model': {'from': '%s'}}", base);
    trial_edit(trial, "%s", c->edit);
    trial_edit(trial, "{'args': {'eval_on_start': true}}");
    trial_shard(trial, 3, false, false);

    g_autoptr(Outcome) trained = trial_run_to(trial, (Attempt){3}, RANK_FINISHED);
    double loss = final_loss(trained);

    g_assert_cmpfloat(loss, <, json_get_number(json_array_get(trained->evaluations, 0), "eval_loss") - 0.1);
    g_bytes_unref(trial_weights(trial));
    g_assert_cmpfloat_with_epsilon(evaluate("adapter", trial->folder), loss, 1e-6 * loss);
    merge(checkpoint, merged);
    g_assert_cmpfloat_with_epsilon(evaluate("from", merged), loss, 1e-5 * loss);
}

static void test_8bit_evaluates_nearly_alike(void)
{
    g_autofree char *base = fixture_path("gpt2/model");
    g_autoptr(Trial) trial = new_evaluation("from", base);

    trial_edit(trial, "{'tokenizer': {'from': 'bytes'}}");
    double exact = run_for_loss(trial, 1);
    trial_edit(trial, IN_8BIT);
    trial_shard(trial, 3, false, false);
    double quantized = run_for_loss(trial, 2);

    g_assert_cmpfloat(fabs(quantized - exact), >, 1e-5 * exact);
    g_assert_cmpfloat(fabs(quantized - exact), <, 2e-3 * exact);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_CASES("/lora/layouts", layout_cases, test_layouts_give_the_same_bits);
    ADD_CASES("/lora/reloads", reload_cases, test_reloads);
    g_test_add_func("/lora/rank-count", test_rank_count_changes_only_rounding);
    g_test_add_data_func("/lora/resume/8bit", "load_in_8bit", test_resume_is_exact);
    g_test_add_data_func("/lora/resume/4bit", "load_in_4bit", test_resume_is_exact);
    g_test_add_func("/lora/checkpoint", test_checkpoint_holds_only_what_trains);
    g_test_add_func("/lora/8bit-evaluation", test_8bit_evaluates_nearly_alike);
    return g_test_run();
}
