/* Training with 8-bit moments. tests/reference/make_adamw_8bit_fixture.py writes what the Trainer does. */
#include <math.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"
#include "tests/unit/trainer/support/trial.h"

#define FP32 "{}"
#define BF16 "{'args': {'bf16': true}}"
/* The scale starts too high, and keeps climbing back to where it overflows. */
#define FP16 \
    "{'deepspeed': {'fp16': {'enabled': true, 'initial_scale_power': 20, 'loss_scale_window': 1, 'hysteresis': 1}}}"

typedef struct {
    const char *name, *fixture, *run, *edit;
    int ranks, stage;
} Followed;

#define BNB "{'args': {'optim': 'adamw_8bit'}}"
#define TORCHAO "{'args': {'optim': 'adamw_torch_8bit'}, 'model': {'config': {'vocab_size': 264}}}"

/* GPT-2's MLP has just enough elements for 8 bits. The variant's head ends in a short block. */
static const Followed followed[] = {
    {"bitsandbytes/1-rank", "gpt2", "gpt2/nearest", BNB, 1},
    {"bitsandbytes/3-ranks", "gpt2", "gpt2/nearest", BNB, 3, 1},
    {"bitsandbytes/variant/1-rank", "gpt2-variant", "gpt2-variant/nearest", BNB, 1},
    {"bitsandbytes/variant/3-ranks", "gpt2-variant", "gpt2-variant/nearest", BNB, 3, 3},
    {"torchao/1-rank", "gpt2", "gpt2/torchao", TORCHAO, 1},
    {"torchao/3-ranks", "gpt2", "gpt2/torchao", TORCHAO, 3, 2},
};

static json_t *read_fixture(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    json_t *json = json_read_file(path, NULL);

    g_assert_nonnull(json);
    return json;
}

static void assert_follows(const json_t *records, const json_t *run, const char *key)
{
    const json_t *values = json_object_get(run, key);
    double worst = 0;

    g_assert_cmpuint(json_array_size(records), ==, 20);
    for (size_t i = 0; i < json_array_size(records); i++)
        worst = fmax(
            worst,
            fabs(json_get_number(json_array_get(records, i), key) / json_number_value(json_array_get(values, i)) - 1));
    g_test_message("worst relative error of %s: %.1e", key, worst);
    g_assert_cmpfloat(worst, <=, 1e-5);
}

static void test_follows(const void *data)
{
    const Followed *c = data;
    g_autofree char *root = fixture_path("."), *folder = fixture_path(c->fixture);
    g_autoptr(json_t) fixture = read_fixture(folder, "expected.json"), runs = read_fixture(root, "adamw-8bit.json");
    g_autofree char *args = json_to_line(json_object_get(fixture, "args"));
    g_autofree char *config = json_to_line(json_object_get(fixture, "config"));
    g_autoptr(Trial) trial = trial_new(6,
                                       "{'model': {'from': '%s/model', 'config': %s}, 'tokenizer': {'from': 'bytes'},"
                                       " 'args': %s, 'data': {'train': '%s/train.txt', 'shuffle': false}}",
                                       folder, config, args, folder);

    trial_edit(trial, "{'args': {'logging_steps': 1, 'per_device_train_batch_size': %d}}", 6 / c->ranks);
    trial_edit(trial, "%s", c->edit);
    trial_shard(trial, c->stage, false, false);

    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){c->ranks}, RANK_FINISHED);
    assert_follows(outcome->training, json_object_get(runs, c->run), "loss");
    assert_follows(outcome->training, json_object_get(runs, c->run), "grad_norm");
}

/* Each matrix of the MLP has 17 blocks and a few elements more, so even shards would cut blocks. Dropout is on. */
static Trial *new_trial(const char *edit, int batch, int steps)
{
    g_autofree char *data = fixture_path("gpt2");
    Trial *trial = trial_new(batch,
                             "{'model': {'config': {'n_embd': 10, 'n_inner': 437, 'n_layer': 1, 'n_head': 2,"
                             " 'n_positions': 32}}, 'data': {'train': '%s/validation.txt'},"
                             " 'args': {'optim': 'adamw_8bit', 'max_steps': %d, 'learning_rate': 0.01,"
                             " 'lr_scheduler_type': 'constant', 'weight_decay': 0.1, 'logging_steps': 1}}",
                             data, steps);

    trial_edit(trial, "%s", edit);
    return trial;
}

typedef struct {
    int ranks, stage;
    bool offloads;
} Layout;

static Outcome *run(Trial *trial, Layout layout, bool resume)
{
    trial_shard(trial, layout.stage, layout.offloads, layout.offloads && layout.stage == 3);
    return trial_run_to(trial, (Attempt){layout.ranks, .resume = resume, .separate_memory = layout.offloads},
                        RANK_FINISHED);
}

static Outcome *extend(Trial *trial, Layout layout, int steps)
{
    trial_edit(trial, "{'args': {'max_steps': %d}}", steps);
    return run(trial, layout, true);
}

static void assert_same_checkpoint(const Trial *trial, const Trial *twin)
{
    g_autoptr(json_t) parts = trial_parts(trial), expected = trial_parts(twin);

    g_assert_true(json_equal(parts, expected));
}

typedef struct {
    const char *name, *edit;
    Layout layouts[3];
} Equals;

static const Equals equals[] = {
    {"fp32", FP32, {{3, 1}, {3, 2, true}, {3, 3}}},
    {"bf16", BF16, {{3, 1, true}, {3, 2}, {3, 3, true}}},
    {"lora",
     "{'lora': {'r': 10, 'target_modules': ['c_fc']}, 'args': {'gradient_checkpointing': true}}",
     {{3, 1}, {3, 2}, {3, 3, true}}},
};

static int64_t format_at(const Trial *trial, int64_t step)
{
    g_autofree char *path = checkpoint_path(trial->folder, step);
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(path, NULL);

    g_assert_nonnull(checkpoint);
    return checkpoint->format;
}

static void test_stages_agree(const void *data)
{
    const Equals *c = data;
    g_autoptr(Trial) twin = new_trial(c->edit, 8, 4);
    g_autoptr(Outcome) expected = run(twin, (Layout){3}, false);

    g_assert_cmpint(format_at(twin, 4), ==, 3);
    for (size_t i = 0; i < G_N_ELEMENTS(c->layouts); i++) {
        g_autoptr(Trial) trial = new_trial(c->edit, 8, 4);
        g_autoptr(Outcome) outcome = run(trial, c->layouts[i], false);

        assert_same_records(outcome->training, expected->training, 0, 0);
        assert_same_checkpoint(trial, twin);
    }
}

/* At stage 0 a survivor saves alone. At stage 3 the run goes back to a save that was copied while it trained. */
static void test_kill(void)
{
    g_autoptr(Trial) twin = new_trial(FP16, 8, 8);
    g_autoptr(Outcome) undisturbed = run(twin, (Layout){3}, false);
    int skipped = 0;

    for (size_t i = 0; i < json_array_size(undisturbed->training); i++)
        skipped += json_is_null(json_object_get(json_array_get(undisturbed->training, i), "grad_norm"));
    g_assert_true(skipped > 0 && skipped < 6);
    for (int stage = 0; stage <= 3; stage += 3) {
        g_autoptr(Trial) trial = new_trial(FP16, 8, 8);

        trial_shard(trial, stage, false, false);
        trial_edit(trial, "{'args': {'save_steps': 3}}");
        outcome_free(trial_run(trial, (Attempt){3, .upset = UPSET_KILL, .upset_at = 7, .victim = 1}));

        g_autoptr(Outcome) resumed = run(trial, (Layout){3, stage}, true);
        g_assert_true(stage == 0 ? json_array_size(resumed->training) == 1 : json_array_size(resumed->training) < 8);
        assert_same_checkpoint(trial, twin);
    }
}

/* With one row in a batch and no clipping, the number of ranks changes no sum. So only the cuts could leave a trace. */
static void test_any_number_of_ranks(void)
{
    static const char unclipped[] = "{'args': {'max_grad_norm': 0}}";
    static const Layout layouts[] = {{2, 1, true}, {4, 2}, {1}, {3}, {1, 3, true}};
    g_autoptr(Trial) twin = new_trial(unclipped, 1, 2 + G_N_ELEMENTS(layouts));
    g_autoptr(Trial) trial = new_trial(unclipped, 1, 2);

    outcome_free(run(twin, (Layout){1}, false));
    outcome_free(run(trial, (Layout){3, 3}, false));
    for (int i = 0; i < (int)G_N_ELEMENTS(layouts); i++)
        outcome_free(extend(trial, layouts[i], 3 + i));
    assert_same_checkpoint(trial, twin);
}

static double loss_at(const Outcome *outcome, size_t index)
{
    return json_get_number(json_array_get(outcome->training, index), "loss");
}

/*
 * An update moves the weights by its moments before they are rounded. So a first step gives both optimizers the same
 * weights, and converting its moments must give what the other would have saved.
 */
static void test_conversion(void)
{
    static const char fp32[] = "{'args': {'optim': 'adamw_torch'}}";
    g_autoptr(Trial) twin = new_trial(FP32, 8, 3);
    g_autoptr(Outcome) undisturbed = run(twin, (Layout){3, 1}, false);
    g_autoptr(Trial) rounded = new_trial(fp32, 8, 1), widened = new_trial(FP32, 8, 1);

    outcome_free(run(rounded, (Layout){3, 1}, false));
    g_assert_cmpint(format_at(rounded, 1), ==, 2);
    trial_edit(rounded, BNB);
    outcome_free(extend(rounded, (Layout){3, 2}, 3));
    assert_same_checkpoint(rounded, twin);

    outcome_free(run(widened, (Layout){3, 1}, false));
    trial_edit(widened, fp32);

    g_autoptr(Outcome) resumed = extend(widened, (Layout){3, 3}, 3);
    g_assert_cmpfloat(loss_at(resumed, 1), ==, loss_at(undisturbed, 2));
    g_assert_cmpint(format_at(widened, 3), ==, 2);
}

/* Three ranks wrote the sample's step 2. Its token embeddings are the one tensor with 8-bit moments. */
static void test_format_3_stays(void)
{
    static const char sample[] = "{'model': {'config': {'n_embd': 2, 'n_inner': 2, 'n_head': 1, 'vocab_size': 2048}},"
                                 " 'args': {'optim': 'adamw_torch_8bit'}}";
    g_autoptr(Trial) twin = new_trial(sample, 8, 5), trial = new_trial(sample, 8, 5);
    g_autoptr(Outcome) undisturbed = run(twin, (Layout){1}, false);
    g_autofree char *link = checkpoint_path(trial->folder, 2);

    g_assert_no_errno(symlink(g_test_get_filename(G_TEST_DIST, "fixtures", "checkpoint-format-3", NULL), link));

    g_autoptr(Outcome) resumed = run(trial, (Layout){2, 3}, true);
    assert_same_records(resumed->training, undisturbed->training, 2, 1e-5);
}

/* A tensor of 300 elements has two blocks. */
static void test_commit_needs_every_block(void)
{
    static const float zeros[300];
    static const struct {
        TensorSlice last;
        const char *message;
    } cases[] = {
        {{SECTION_EXP_AVG_ABSMAX, "t", 0, 1, zeros}, "*no part holds element 1 of exp_avg_absmax:t"},
        {{SECTION_EXP_AVG_ABSMAX, "t", 0, 3, zeros}, "*lies in none*"},
        {{SECTION_EXP_AVG, "t", 0, 300, zeros}, "*lies in none*"},
    };
    g_autoptr(Trial) trial = trial_new(1, "{}");
    g_autofree char *staged = g_build_filename(trial->folder, "staged", NULL);
    g_autoptr(json_t) tensors = json_pack("[{s:s, s:[i], s:i}]", "name", "t", "shape", 300, CHECKPOINT_MOMENT_BITS, 8);

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const TensorSlice slices[] = {{SECTION_WEIGHTS, "t", 0, 300, zeros},
                                      cases[i].last,
                                      {SECTION_EXP_AVG_SQ_ABSMAX, "t", 0, 2, zeros},
                                      {SECTION_EXP_AVG_CODES, "t", 0, 300, zeros},
                                      {SECTION_EXP_AVG_SQ_CODES, "t", 0, 300, zeros}};
        g_autoptr(json_t) files = json_object();
        g_autoptr(GError) error = NULL;

        g_assert_true(checkpoint_write_part(staged, 0, 1, slices, G_N_ELEMENTS(slices), files, NULL));
        g_assert_false(checkpoints_commit(trial->folder, &(Checkpoint){staged, .files = files, tensors}, &error));
        g_assert_cmpint(error->code, ==, SPIN_ERROR_DAMAGED);
        g_assert_true(g_pattern_match_simple(cases[i].message, error->message));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_CASES("/adamw-8bit/follows", followed, test_follows);
    ADD_CASES("/adamw-8bit/stages-agree", equals, test_stages_agree);
    g_test_add_func("/adamw-8bit/kill", test_kill);
    g_test_add_func("/adamw-8bit/any-number-of-ranks", test_any_number_of_ranks);
    g_test_add_func("/adamw-8bit/conversion", test_conversion);
    g_test_add_func("/adamw-8bit/format-3-stays", test_format_3_stays);
    g_test_add_func("/adamw-8bit/commit-needs-every-block", test_commit_needs_every_block);
    return g_test_run();
}
