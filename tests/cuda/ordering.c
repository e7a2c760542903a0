/*
 * Whole ranks on the GPU, with peers, offloading and saves. The emulation runs each stream as late as it may, or one of
 * them as early as it may, so a missing wait between two of them changes the bits.
 */
#include "syncset/base/files.h"
#include "tests/unit/trainer/support/trial.h"

#define LATE ""
#define EARLY(stream) "SPIN_EMULATED_EAGER=" #stream
/* Streams are made in the order of trainer/device/streams.h. */
#define EARLY_COMPUTE EARLY(0)
#define EARLY_PEERS EARLY(1)
#define EARLY_IN EARLY(2)
#define EARLY_OUT EARLY(3)

/* Five rows a step: on three ranks, one at a time, rank 0 has none for the second pass. */
static Trial *new_trial_in_fp32(int layers, int steps)
{
    g_autofree char *data = fixture_path("gpt2");

    return trial_new(5,
                     "{'model': {'config': {'n_embd': 8, 'n_layer': %d, 'n_head': 1, 'n_positions': 8}},"
                     " 'data': {'train': '%s/validation.txt'},"
                     " 'args': {'max_steps': %d, 'learning_rate': 0.01, 'lr_scheduler_type': 'constant',"
                     " 'per_device_train_batch_size': 1, 'logging_steps': 1, 'save_steps': 1}}",
                     layers, data, steps);
}

/* gpu-check sets the variable for a card without bf16. */
static Trial *new_trial(int layers, int steps)
{
    Trial *trial = new_trial_in_fp32(layers, steps);

    trial_edit(trial, g_getenv("SPIN_TEST_FP16") ? "{'deepspeed': {'fp16': {'enabled': true, 'loss_scale': 1024}}}"
                                                 : "{'args': {'bf16': true}}");
    return trial;
}

/* Each rank may have its own timing, and one wrong rank spoils them all. */
typedef struct {
    int stage;
    bool offload_optimizer, offload_param;
    const char *timing[3];
} Layout;

static Outcome *run_layout(Trial *trial, Layout layout, Attempt attempt, RankEnd end)
{
    attempt.on_gpu = true;
    memcpy(attempt.env, layout.timing, sizeof layout.timing);
    trial_shard(trial, layout.stage, layout.offload_optimizer, layout.offload_param);
    return trial_run_to(trial, attempt, end);
}

/* Of every checkpoint, and not only the last: the others left the GPU while it went on. */
static json_t *saved_files(const Outcome *outcome, int ranks)
{
    json_t *files = json_array(), *report;
    size_t i;

    for (int rank = 0; rank < ranks; rank++) {
        g_autoptr(json_t) saves = outcome_reports(outcome, rank, "saved");

        json_array_foreach (saves, i, report)
            json_array_append(files, json_object_get(report, "files"));
    }
    return files;
}

/* From stage 2 on each pass is summed, which is another order. A layout without timing ends a list. */
typedef struct {
    const char *name;
    int ranks;
    Layout layouts[8];
} Equals;

static const Equals equals[] = {
    {"whole-gradients",
     3,
     {{0, false, false, {LATE, EARLY_COMPUTE, EARLY_PEERS}},
      {1, false, false, {EARLY_OUT, EARLY_COMPUTE, EARLY_PEERS}},
      {1, true, false, {LATE, EARLY_OUT, EARLY_PEERS}}}},
    {"sharded-gradients",
     3,
     {{2, false, false, {LATE, EARLY_COMPUTE, EARLY_PEERS}},
      {3, true, false, {LATE, EARLY_COMPUTE, EARLY_OUT}},
      {3, false, true, {EARLY_OUT, EARLY_IN, EARLY_COMPUTE}},
      {3, true, true, {EARLY_PEERS, EARLY_IN, LATE}}}},
    {"one-rank", 1, {{2, true, false, {EARLY_OUT}}, {3, true, true, {LATE}}, {3, false, true, {EARLY_IN}}}},
};

static void test_same_bits(const void *data)
{
    const Equals *c = data;
    g_autoptr(Trial) trial = new_trial(2, 2);
    g_autoptr(Outcome) on_cpus = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    g_autoptr(Outcome) expected = run_layout(trial, c->layouts[0], (Attempt){c->ranks}, RANK_FINISHED);
    g_autoptr(json_t) expected_files = saved_files(expected, c->ranks);

    assert_same_records(expected->training, on_cpus->training, 0, 2e-2);
    for (const Layout *layout = c->layouts + 1; layout->timing[0]; layout++) {
        g_autoptr(Outcome) outcome = run_layout(trial, *layout, (Attempt){c->ranks}, RANK_FINISHED);
        g_autoptr(json_t) files = saved_files(outcome, c->ranks);

        assert_column(outcome->saved_steps, NULL, "1 2");
        assert_same_records(outcome->training, expected->training, 0, 0);
        g_assert_true(json_equal(files, expected_files));
    }
}

static void test_a_killed_rank_leaves_no_trace(void)
{
    g_autoptr(Trial) twin = new_trial(1, 3), trial = new_trial(1, 3);
    g_autoptr(Outcome) undisturbed = trial_run_to(twin, (Attempt){3, .on_gpu = true}, RANK_FINISHED);

    trial_edit(trial, "{'args': {'save_steps': 100}}");
    g_autoptr(Outcome) broken =
        trial_run(trial, (Attempt){3, .upset = UPSET_KILL, .upset_at = 1, .victim = 1, .on_gpu = true});
    g_assert_cmpint(broken->ends[0], ==, RANK_HALTED);
    g_assert_cmpint(broken->ends[2], ==, RANK_HALTED);
    assert_column(broken->saved_steps, NULL, "1");

    g_autoptr(Outcome) resumed = trial_run_to(trial, (Attempt){3, .resume = true, .on_gpu = true}, RANK_FINISHED);
    g_autoptr(json_t) parts = trial_parts(trial), expected_parts = trial_parts(twin);
    assert_same_records(resumed->training, undisturbed->training, 1, 0);
    g_assert_true(json_equal(parts, expected_parts));
}

static void test_checkpoints_cross_between_cpu_and_gpu(void)
{
    g_autoptr(Trial) twin = new_trial_in_fp32(1, 4), trial = new_trial_in_fp32(1, 1);
    g_autoptr(Outcome) on_cpus = trial_run_to(twin, (Attempt){1}, RANK_FINISHED);

    outcome_free(trial_run_to(trial, (Attempt){1}, RANK_FINISHED));
    trial_edit(trial, "{'args': {'max_steps': 2}}");
    outcome_free(run_layout(trial, (Layout){3}, (Attempt){2, .resume = true}, RANK_FINISHED));
    trial_edit(trial, "{'args': {'max_steps': 4}}");

    g_autoptr(Outcome) back = trial_run_to(trial, (Attempt){1, .resume = true}, RANK_FINISHED);
    assert_same_records(back->training, on_cpus->training, 2, 1e-5);
}

/* Of rank 1. */
static int64_t count_waits(int layers, int steps, Layout layout)
{
    g_autoptr(Trial) trial = new_trial(layers, steps);
    g_autofree char *path = g_build_filename(trial->folder, "waits", NULL), *counts = NULL;
    g_autofree char *setting = g_strconcat("SPIN_EMULATED_WAITS=", path, NULL);

    layout.timing[1] = setting;
    trial_edit(trial, "{'args': {'save_steps': 100, 'per_device_train_batch_size': 2}}");
    outcome_free(run_layout(trial, layout, (Attempt){2}, RANK_FINISHED));
    g_assert_true(g_file_get_contents(path, &counts, NULL, NULL));
    return g_ascii_strtoll(counts, NULL, 10);
}

/* For the peers' last sum, the gradient's norm, and the loss: all at its end, and none for a layer or a pass. */
static void test_a_step_waits_only_for_its_figures(void)
{
    int64_t for_a_step = count_waits(2, 2, (Layout){3}) - count_waits(2, 1, (Layout){3});

    g_assert_cmpint(for_a_step, <=, 4);
}

static void assert_refused(Attempt attempt, const char *words)
{
    g_autoptr(Trial) trial = new_trial(1, 1);
    g_autoptr(Outcome) outcome = trial_run_to(trial, attempt, RANK_FAILED);
    g_autoptr(json_t) errors = outcome_reports(outcome, 0, "error");
    const char *message = json_get_string(json_array_get(errors, 0), "message");

    assert_column(errors, "code", "0");
    if (!strstr(message, words))
        g_assert_cmpstr(message, ==, words);
}

static void test_what_is_missing_is_bad_input(void)
{
    G_STATIC_ASSERT(SPIN_ERROR_INPUT == 0);
    assert_refused((Attempt){1, .env = {"SPIN_EMULATED_GPU=75"}, .on_gpu = true}, "has no bf16; use fp16");
    assert_refused((Attempt){1, .env = {"SPIN_EMULATED_MEMORY=1000000"}, .on_gpu = true}, "has too little memory");
    assert_refused((Attempt){2, .env = {"SPIN_EMULATED_NCCL=old", "SPIN_EMULATED_NCCL=old"}, .on_gpu = true},
                   "NCCL is too old");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(equals); i++) {
        g_autofree char *path = g_strconcat("/ordering/same-bits/", equals[i].name, NULL);

        g_test_add_data_func(path, &equals[i], test_same_bits);
    }
    g_test_add_func("/ordering/killed-rank", test_a_killed_rank_leaves_no_trace);
    g_test_add_func("/ordering/cpu-and-gpu", test_checkpoints_cross_between_cpu_and_gpu);
    g_test_add_func("/ordering/emulated/waits", test_a_step_waits_only_for_its_figures);
    g_test_add_func("/ordering/emulated/refusals", test_what_is_missing_is_bad_input);
    return g_test_run();
}
