/* ZeRO, offloading and recomputing change where numbers are kept, not what they are. Dropout and shuffling are on. */
#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"
#include "tests/unit/trainer/support/trial.h"

#define STAGES 4
#define FP32 "{}"
#define BF16 "{'args': {'bf16': true}}"
/* The scale starts too high, and keeps climbing back to where it overflows. */
#define FP16 \
    "{'deepspeed': {'fp16': {'enabled': true, 'initial_scale_power': 20, 'loss_scale_window': 1, 'hysteresis': 1}}}"

/* Ten rows in batches of 8, which three ranks share as 2, 3 and 3. Every other step leaves rank 0 without a row. */
static Trial *new_trial(const char *precision, int micro_batch, int steps)
{
    g_autofree char *data = fixture_path("gpt2");
    Trial *trial = trial_new(8,
                             "{'model': {'config': {'n_embd': 10, 'n_layer': 2, 'n_head': 2, 'n_positions': 32}},"
                             " 'data': {'train': '%s/validation.txt', 'validation': '%s/validation.txt'},"
                             " 'args': {'max_steps': %d, 'learning_rate': 0.01, 'lr_scheduler_type': 'constant',"
                             " 'weight_decay': 0.1, 'per_device_train_batch_size': %d, 'logging_steps': 1}}",
                             data, data, steps, micro_batch);

    trial_edit(trial, "%s", precision);
    return trial;
}

static int count_overflows(const Outcome *outcome)
{
    int count = 0;

    for (size_t i = 0; i < json_array_size(outcome->training); i++)
        count += json_is_null(json_object_get(json_array_get(outcome->training, i), "grad_norm"));
    return count;
}

typedef struct {
    int stage;
    bool offload_optimizer, offload_param; /* from a device with separate memory */
    bool recomputes;
} Layout;

/* The first layout is the one that the others must equal. A stage of 0 without more ends the list. */
typedef struct {
    const char *name, *precision;
    int micro_batch;
    Layout layouts[8];
} Equals;

static const Equals equals[] = {
    {"fp32", FP32, 3, {{0}, {1}, {2}, {3}, {0, .recomputes = true}, {3, true, false}}},
    {"bf16", BF16, 3, {{0}, {1, true}, {2}, {3, .recomputes = true}, {3, false, true}}},
    {"fp16", FP16, 3, {{0}, {1}, {2, true}, {3}, {3, true, true, true}}},
    /* Rank 0 has no rows for the second pass. From stage 2 on each pass is summed, which is another order. */
    {"accumulated-whole", BF16, 2, {{0}, {1}, {1, true, .recomputes = true}}},
    {"accumulated-in-shards", BF16, 2, {{2}, {3}, {3, true, true}}},
};

static Outcome *run_layout(Trial *trial, Layout layout, int ranks)
{
    trial_shard(trial, layout.stage, layout.offload_optimizer, layout.offload_param);
    trial_edit(trial, "{'args': {'gradient_checkpointing': %s}}", layout.recomputes ? "true" : "false");
    return trial_run_to(trial, (Attempt){ranks, .separate_memory = layout.offload_optimizer || layout.offload_param},
                        RANK_FINISHED);
}

static void test_same_bits(const void *data)
{
    const Equals *c = data;
    g_autoptr(Trial) trial = new_trial(c->precision, c->micro_batch, 4);

    trial_edit(trial, "{'args': {'eval_steps': 3}}");
    g_autoptr(Outcome) expected = run_layout(trial, c->layouts[0], 3);
    g_autoptr(json_t) expected_parts = trial_parts(trial);

    assert_column(expected->evaluations, "eval_rows", "10 10");
    for (const Layout *layout = c->layouts + 1; layout->stage > 0 || layout->recomputes; layout++) {
        g_autoptr(Outcome) outcome = run_layout(trial, *layout, 3);
        g_autoptr(json_t) parts = trial_parts(trial);

        assert_column(outcome->saved_steps, NULL, "4");
        assert_same_records(outcome->training, expected->training, 0, 0);
        assert_same_records(outcome->evaluations, expected->evaluations, 0, 0);
        g_assert_true(json_equal(parts, expected_parts));
    }
}

/* The stages write the same files, as shown above. So three writers stand for all, and every reader takes each. */
static void test_any_checkpoint_resumes_anywhere(void)
{
    g_autoptr(Trial) twin = new_trial(FP32, 8, 3);
    g_autoptr(Outcome) undisturbed = trial_run_to(twin, (Attempt){1}, RANK_FINISHED);

    for (int writers = 1; writers <= 3; writers++) {
        g_autoptr(Trial) trial = new_trial(FP32, 8, 1);
        g_autofree char *last = checkpoint_path(trial->folder, 3);

        outcome_free(run_layout(trial, (Layout){writers}, writers));
        trial_edit(trial, "{'args': {'max_steps': 3}}");
        for (int reader = 0; reader < STAGES * 3; reader++) {
            trial_shard(trial, reader / 3, false, false);
            g_autoptr(Outcome) resumed = trial_run_to(trial, (Attempt){1 + reader % 3, .resume = true}, RANK_FINISHED);

            assert_same_records(resumed->training, undisturbed->training, 1, 1e-5);
            assert_same_records(resumed->evaluations, undisturbed->evaluations, 0, 1e-5);
            g_assert_true(remove_tree(last, NULL));
        }
    }
}

typedef struct {
    const char *name, *precision;
    int stage;
} Kill;

static const Kill kills[] = {
    {"stage-0-fp16", FP16, 0}, {"stage-1-fp16", FP16, 1}, {"stage-2-fp16", FP16, 2}, {"stage-3-fp16", FP16, 3},
    {"stage-1-fp32", FP32, 1}, {"stage-2-bf16", BF16, 2}, {"stage-3-fp32", FP32, 3},
};

static int64_t latest_saved_step(const Outcome *outcome)
{
    int64_t latest = 0;

    for (size_t i = 0; i < json_array_size(outcome->saved_steps); i++)
        latest = MAX(latest, json_integer_value(json_array_get(outcome->saved_steps, i)));
    return latest;
}

/* The victim has written step 2, since it began to save step 4; it may have written that too. */
static void test_kill(const void *data)
{
    const Kill *c = data;
    g_autoptr(Trial) trial = new_trial(c->precision, 2, 8);
    g_autoptr(Trial) twin = new_trial(c->precision, 2, 8);
    g_autoptr(Outcome) undisturbed = run_layout(twin, (Layout){c->stage}, 3);
    g_autoptr(json_t) expected = trial_parts(twin);

    trial_shard(trial, c->stage, false, false);
    trial_edit(trial, "{'args': {'save_steps': 2}}");
    g_autoptr(Outcome) broken = trial_run(trial, (Attempt){3, .upset = UPSET_KILL, .upset_at = 5, .victim = 1});
    g_autoptr(json_t) halts = outcome_reports(broken, 0, "halted");
    int64_t saved = latest_saved_step(broken);

    g_assert_cmpint(broken->ends[0], ==, RANK_HALTED);
    assert_column(halts, "step", c->stage == 0 ? "5" : "-1");
    g_assert_true(c->stage == 0 ? saved == 5 : saved == 2 || saved == 4);

    trial_edit(trial, "{'args': {'save_steps': 100}}");
    g_autoptr(Outcome) resumed = trial_run_to(trial, (Attempt){3, .resume = true}, RANK_FINISHED);
    g_autoptr(json_t) parts = trial_parts(trial);

    assert_same_records(resumed->training, undisturbed->training, saved, 0);
    g_assert_true(json_equal(parts, expected));
    if (g_str_equal(c->precision, FP16)) {
        g_assert_cmpint(count_overflows(broken), >, 0);
        g_assert_cmpint(count_overflows(resumed), >, 0);
        g_assert_cmpint(count_overflows(undisturbed), <, 6);
    }
}

/* Rank 0 learns of the halt just as it has begun to save step 2. Its peers may not get so far. */
static void test_a_halt_finishes_the_save(void)
{
    g_autoptr(Trial) trial = new_trial(FP32, 3, 8);
    g_autoptr(Trial) twin = new_trial(FP32, 3, 2);
    g_autoptr(Outcome) undisturbed = run_layout(twin, (Layout){3}, 3);
    g_autoptr(json_t) expected = outcome_reports(undisturbed, 0, "saved");

    trial_shard(trial, 3, false, false);
    trial_edit(trial, "{'args': {'save_steps': 2}}");
    g_autoptr(Outcome) halted = trial_run_to(trial, (Attempt){3, .upset = UPSET_HALT, .upset_at = 2}, RANK_HALTED);
    g_autoptr(json_t) saves = outcome_reports(halted, 0, "saved");

    assert_column(saves, "step", "2");
    assert_column(saves, "parts", "3");
    g_assert_true(json_equal(json_object_get(json_array_get(saves, 0), "files"),
                             json_object_get(json_array_get(expected, 0), "files")));
    for (int rank = 0; rank < 3; rank++) {
        g_autoptr(json_t) halts = outcome_reports(halted, rank, "halted");

        assert_column(halts, "step", "-1");
    }
}

static void test_a_halt_keeps_the_last_save(void)
{
    g_autoptr(Trial) trial = new_trial(FP32, 3, 4);
    g_autoptr(Trial) twin = new_trial(FP32, 3, 4);
    g_autoptr(Outcome) undisturbed = run_layout(twin, (Layout){3}, 3);
    g_autoptr(json_t) expected = trial_parts(twin);

    trial_shard(trial, 3, false, false);
    trial_edit(trial, "{'args': {'save_steps': 2}}");
    g_autoptr(Outcome) halted = trial_run_to(trial, (Attempt){3, .upset = UPSET_HALT, .upset_at = 3}, RANK_HALTED);
    assert_column(halted->saved_steps, NULL, "2");

    g_autoptr(Outcome) resumed = trial_run_to(trial, (Attempt){3, .resume = true}, RANK_FINISHED);
    g_autoptr(json_t) parts = trial_parts(trial);

    assert_same_records(resumed->training, undisturbed->training, 2, 0);
    g_assert_true(json_equal(parts, expected));
}

/* Four ranks share three rows, and vectors of one or two elements. */
static void test_stop_with_empty_shards(void)
{
    static const char narrow[] = "{'model': {'config': {'n_embd': 2, 'n_head': 1, 'n_layer': 1, 'n_inner': 1}}}";
    g_autoptr(Trial) twin = new_trial(narrow, 1, 3);

    twin->global_batch_size = 3;
    outcome_free(run_layout(twin, (Layout){0}, 4));

    g_autoptr(json_t) expected = trial_parts(twin);
    for (int stage = 1; stage < STAGES; stage++) {
        g_autoptr(Trial) trial = new_trial(narrow, 1, 3);

        trial->global_batch_size = 3;
        trial_shard(trial, stage, false, false);
        g_autoptr(Outcome) stopped =
            trial_run_to(trial, (Attempt){4, .upset = UPSET_STOP, .upset_at = 1, .victim = 2}, RANK_STOPPED);
        assert_column(stopped->saved_steps, NULL, "2");
        outcome_free(trial_run_to(trial, (Attempt){4, .resume = true}, RANK_FINISHED));

        g_autoptr(json_t) parts = trial_parts(trial);
        g_assert_true(json_equal(parts, expected));
    }
}

/* With room for two rows of training, the ranks need different numbers of passes for a round of validation. */
static void test_evaluation_in_unequal_passes(void)
{
    g_autofree char *data = fixture_path("gpt2");
    g_autoptr(Trial) trial = new_trial(FP32, 2, 1);

    trial->global_batch_size = 6;
    trial_edit(trial, "{'data': {'validation': '%s/train.txt'}, 'args': {'per_device_eval_batch_size': 9}}", data);
    g_autoptr(Outcome) whole = run_layout(trial, (Layout){0}, 3);
    g_autoptr(Outcome) sharded = run_layout(trial, (Layout){3}, 3);

    assert_column(sharded->evaluations, "eval_rows", "56");
    assert_same_records(sharded->evaluations, whole->evaluations, 0, 0);
}

static void test_evaluation_alone(void)
{
    g_autofree char *data = fixture_path("gpt2");
    g_autoptr(Trial) trial = trial_new(8,
                                       "{'model': {'from': '%s/model'}, 'tokenizer': {'from': 'bytes'},"
                                       " 'args': {'do_train': false}, 'data': {'validation': '%s/validation.txt'}}",
                                       data, data);
    g_autoptr(Outcome) whole = run_layout(trial, (Layout){0}, 3);

    for (int stage = 1; stage < STAGES; stage++) {
        g_autoptr(Outcome) sharded = run_layout(trial, (Layout){stage}, 3);

        assert_column(sharded->evaluations, "eval_rows", "10");
        assert_same_records(sharded->evaluations, whole->evaluations, 0, 0);
    }
}

static int64_t device_bytes(Layout layout)
{
    g_autoptr(Trial) trial = new_trial(BF16, 1, 1);

    trial->global_batch_size = 2;
    trial_edit(trial, "{'model': {'config': {'n_embd': 32, 'n_layer': 8}}}");
    trial_shard(trial, layout.stage, layout.offload_optimizer, layout.offload_param);
    trial_edit(trial, "{'args': {'gradient_checkpointing': %s}}", layout.recomputes ? "true" : "false");

    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){2, .separate_memory = true}, RANK_FINISHED);
    g_autoptr(json_t) reports = outcome_reports(outcome, 0, "device");
    return json_get_int(json_array_get(reports, 0), "bytes");
}

static void test_each_setting_frees_the_device(void)
{
    static const Layout layouts[] = {{0}, {1}, {2}, {3}, {3, true}, {3, true, true}, {3, true, true, true}};
    int64_t before = INT64_MAX;

    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        int64_t bytes = device_bytes(layouts[i]);

        g_assert_cmpint(bytes, <, before);
        before = bytes;
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_CASES("/sharding/same-bits", equals, test_same_bits);
    ADD_CASES("/sharding/kill", kills, test_kill);
    g_test_add_func("/sharding/any-checkpoint-resumes-anywhere", test_any_checkpoint_resumes_anywhere);
    g_test_add_func("/sharding/a-halt-finishes-the-save", test_a_halt_finishes_the_save);
    g_test_add_func("/sharding/a-halt-keeps-the-last-save", test_a_halt_keeps_the_last_save);
    g_test_add_func("/sharding/stop-with-empty-shards", test_stop_with_empty_shards);
    g_test_add_func("/sharding/evaluation/in-unequal-passes", test_evaluation_in_unequal_passes);
    g_test_add_func("/sharding/evaluation/alone", test_evaluation_alone);
    g_test_add_func("/sharding/each-setting-frees-the-device", test_each_setting_frees_the_device);
    return g_test_run();
}
