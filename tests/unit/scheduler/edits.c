/* What `apply` makes of each kind of edit. */
#include "syncset/run/identity.h"
#include "tests/unit/scheduler/support/drive.h"

#define TRAIN(args) "train: {model: {config: {}}, data: {train: text}, args: {" args "}}"
#define FILES(layers, tokenizer, weights, rows)                                                              \
    "'config': {'n_layer': " layers "}, 'inputs': {'assets/tokenizer.json': {'checksum': '" tokenizer "'}, " \
    "'weights/model.safetensors': {'checksum': '" weights "'}, 'train.rows': {'checksum': '" rows "'}}"
#define SAME_FILES FILES("2", "t", "w", "r")
#define FRESH_HINT "--fresh moves the old output_dir aside and starts again"

typedef struct {
    const char *spec, *found, *what;
} Edit;

/* In place of any earlier one, a Running job with a checkpoint at step 10. */
static Job *run_job(const char *spec)
{
    Job *job = cluster_job(cluster, "job");

    if (job) {
        set_goal(job, GOAL_DELETE);
        wind_up(job);
    }
    add_node("a1", 4, 8, 0);
    g_assert_cmpstr(try_apply("job", spec, SAME_FILES, APPLY_PLAIN), ==, "created");
    job = cluster_job(cluster, "job");
    start(job);
    core_checkpoint_committed(cluster, job, 10);
    return job;
}

static void assert_answer(const Edit *edit, ApplyMode mode, const char *before, const char *after)
{
    g_autofree char *expected = g_strconcat(before, edit->what, after, NULL);

    g_assert_cmpstr(try_apply("job", edit->spec, edit->found, mode), ==, expected);
}

static void assert_goes_on_from(Job *job, int64_t step)
{
    assert_want(job, "stop");
    wind_up(job);
    assert_phase(job, "Starting");
    g_assert_cmpint(job->attempt, ==, 2);
    g_assert_cmpint(job->checkpoint_step, ==, step);
    g_assert_cmpint(job->now.plan->fresh, ==, step == UNSET);
}

static void test_same_again(void)
{
    Job *job = run_job(TRAIN("learning_rate: 2e-5"));

    g_assert_cmpstr(try_apply("job", "ranks: 1, " TRAIN("seed: 42, learning_rate: 0.00002"), SAME_FILES, APPLY_PLAIN),
                    ==, "unchanged");
    assert_phase(job, "Running");
}

static void test_reporting(void)
{
    run_job(TRAIN(""));
    assert_answer(
        &(Edit){TRAIN("report_to: none, logging_dir: logs"), SAME_FILES, "args.report_to and args.logging_dir"},
        APPLY_PLAIN, "changed ", "; it checkpoints and goes on");
}

static void test_in_place(void)
{
    Job *job = run_job(TRAIN(""));

    assert_answer(&(Edit){"restart: {max_restarts: 9}, " TRAIN(""), SAME_FILES, "restart.max_restarts"}, APPLY_PLAIN,
                  "changed ", " in place");
    g_assert_cmpint(job->now.spec->restart.max_restarts, ==, 9);
    g_assert_cmpstr(try_apply("job, labels: {a: b}", "restart: {max_restarts: 9}, " TRAIN(""), SAME_FILES, APPLY_PLAIN),
                    ==, "changed metadata.labels in place");
    assert_phase(job, "Running");
}

static void test_checkpoint_and_go_on(void)
{
    static const Edit edits[] = {
        {"ranks: 2, " TRAIN(""), SAME_FILES, "ranks"},
        {"resources: {cpus: 2, memory: 1Gi}, " TRAIN(""), SAME_FILES, "resources.cpus and resources.memory"},
        {"ranks_per_node: 1, node_selector: {rack: a}, " TRAIN(""), SAME_FILES, "ranks_per_node and node_selector"},
        {"env: {A: b}, " TRAIN(""), SAME_FILES, "env"},
        {TRAIN("max_steps: 7000"), SAME_FILES, "args.max_steps"},
        {TRAIN("num_train_epochs: 5"), SAME_FILES, "args.num_train_epochs"},
        {TRAIN("logging_steps: 3, save_steps: 4"), SAME_FILES,
         "args.logging_steps, args.eval_steps and args.save_steps"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(edits); i++) {
        Job *job = run_job(TRAIN(""));

        assert_answer(&edits[i], APPLY_PLAIN, "changed ", "; it checkpoints and goes on");
        assert_goes_on_from(job, 10);
        g_assert_cmpint(job->now.plan->global_batch_size, ==, 8);
    }
}

static void test_stated_batch_outlasts_the_ranks(void)
{
    Job *job = run_job(TRAIN("deepspeed: {train_batch_size: 8}"));

    assert_answer(&(Edit){TRAIN("deepspeed: {train_batch_size: 4}"), SAME_FILES, "ds_config.train_batch_size"},
                  APPLY_PLAIN, "changing ",
                  " makes it another experiment; --continue keeps the weights, optimizer and step, and " FRESH_HINT);
    assert_answer(&(Edit){"ranks: 3, " TRAIN("deepspeed: {train_batch_size: 8}"), SAME_FILES,
                          "ranks and args.per_device_train_batch_size"},
                  APPLY_PLAIN, "changed ", "; it checkpoints and goes on");
    assert_goes_on_from(job, 10);
    g_assert_cmpint(job->now.plan->global_batch_size, ==, 8);
}

static void test_settings_of_a_later_release(void)
{
    g_autoptr(json_t) old = json_pack("{s:{}, s:{}}", "model", "experiment");
    g_autoptr(json_t) plain = json_pack("{s:{}, s:{s:b}}", "model", "experiment", "args.fp16", false);
    g_autoptr(json_t) half = json_pack("{s:{}, s:{s:b}}", "model", "experiment", "args.fp16", true);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

    g_assert_cmpint(identities_compare(old, plain, names), ==, EDIT_NONE);
    g_assert_cmpint(identities_compare(old, half, names), ==, EDIT_EXPERIMENT);
}

static void test_command_runs_again(void)
{
    static const Edit edits[] = {
        {"command: [other]", SAME_FILES, "command"},
        {"files: [x], " COMMAND, SAME_FILES, "files"},
        {COMMAND, NO_FILES, "the contents of its files"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(edits); i++) {
        Job *job = run_job(COMMAND);

        assert_answer(&edits[i], APPLY_PLAIN, "changed ", "; it runs again");
        assert_goes_on_from(job, 10);
    }
}

static void test_more_steps_after_success(void)
{
    Job *job = run_job(TRAIN("max_steps: 10"));

    report_rank(job, 0, "'exit_code': 0");
    wind_up(job);
    g_assert_cmpstr(try_apply("job", TRAIN("max_steps: 10"), SAME_FILES, APPLY_PLAIN), ==, "unchanged");
    assert_phase(job, "Succeeded");
    assert_answer(&(Edit){TRAIN("max_steps: 20"), SAME_FILES, "args.max_steps"}, APPLY_PLAIN, "changed ",
                  "; it goes on");
    start(job);
    g_assert_cmpint(job->resumed_from_step, ==, 10);
    g_assert_cmpint(job->now.plan->max_steps, ==, 20);
}

static void test_suspended_stays(void)
{
    Job *job = run_job(TRAIN(""));

    set_goal(job, GOAL_SUSPEND);
    wind_up(job);
    assert_answer(&(Edit){"ranks: 2, " TRAIN(""), SAME_FILES, "ranks"}, APPLY_PLAIN, "changed ",
                  "; it stays Suspended until it is resumed");
    assert_phase(job, "Suspended");
    set_goal(job, GOAL_RUN);
    g_assert_cmpstr(nodes_of(job), ==, "a1 a1");
}

static void assert_fresh_works(const Edit *edit)
{
    Job *job = run_job(TRAIN(""));

    g_assert_cmpstr(try_apply("job", edit->spec, edit->found, APPLY_FRESH), ==,
                    "starts afresh; what is in its output_dir moves aside");
    assert_goes_on_from(job, UNSET);
    open_folder(job);
    g_assert_false(job->now.plan->fresh);
}

static void test_experiment(void)
{
    static const Edit edits[] = {
        {TRAIN("learning_rate: 1e-3"), SAME_FILES, "args.learning_rate"},
        {TRAIN("adam_beta2: 0.95, weight_decay: 0.1"), SAME_FILES, "args.adam_beta2 and args.weight_decay"},
        {"ranks: 2, " TRAIN("seed: 1"), SAME_FILES, "args.seed"},
        {TRAIN("per_device_train_batch_size: 4"), SAME_FILES, "args.per_device_train_batch_size"},
        {TRAIN("gradient_accumulation_steps: 2"), SAME_FILES, "args.gradient_accumulation_steps"},
        {TRAIN("bf16: true"), SAME_FILES, "args.bf16"},
        {TRAIN("deepspeed: {bf16: true}"), SAME_FILES, "args.bf16"},
        {TRAIN("deepspeed: {gradient_clipping: 2}"), SAME_FILES, "args.max_grad_norm"},
        {TRAIN("deepspeed: {optimizer: {type: AdamW, params: {lr: auto}}}"), SAME_FILES, "ds_config.optimizer"},
        {TRAIN(""), FILES("2", "t", "w", "other"), "the training data"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(edits); i++) {
        Job *job = run_job(TRAIN(""));

        assert_answer(
            &edits[i], APPLY_PLAIN, "changing ",
            " makes it another experiment; --continue keeps the weights, optimizer and step, and " FRESH_HINT);
        assert_phase(job, "Running");
        assert_answer(&edits[i], APPLY_CONTINUE, "changed ", "; it checkpoints and goes on");
        assert_goes_on_from(job, 10);
        g_assert_true(job->now.plan->continues);
        assert_fresh_works(&edits[i]);
    }
}

static void test_model(void)
{
    static const Edit edits[] = {
        {TRAIN(""), FILES("3", "t", "w", "r"), "model.config.n_layer"},
        {TRAIN(""), FILES("2", "other", "w", "r"), "the tokenizer"},
        {TRAIN(""), FILES("2", "t", "other", "r"), "the pretrained weights"},
        {"output_dir: elsewhere, " TRAIN(""), SAME_FILES, "output_dir"},
        {COMMAND, SAME_FILES, "what it runs"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(edits); i++) {
        run_job(TRAIN(""));
        assert_answer(&edits[i], APPLY_PLAIN, "changing ", " makes it another experiment; " FRESH_HINT);
        assert_answer(&edits[i], APPLY_CONTINUE, "changing ", " makes it another experiment; " FRESH_HINT);
        assert_fresh_works(&edits[i]);
    }
}

static void test_later_edit_keeps_fresh(void)
{
    Job *job = run_job(TRAIN(""));

    try_apply("job", TRAIN("seed: 1"), SAME_FILES, APPLY_FRESH);
    try_apply("job", "restart: {max_restarts: 9}, " TRAIN("seed: 1"), SAME_FILES, APPLY_PLAIN);
    assert_goes_on_from(job, UNSET);
    g_assert_cmpint(job->now.spec->restart.max_restarts, ==, 9);
}

static void test_output_dir_is_not_shared(void)
{
    run_job(TRAIN(""));
    g_assert_cmpstr(try_apply("other", "output_dir: runs/job, " TRAIN(""), SAME_FILES, APPLY_PLAIN), ==,
                    "/nowhere/runs/job is the output_dir of \"job\", which is Running");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/edits/same-again", test_same_again);
    add_test("/edits/reporting", test_reporting);
    add_test("/edits/in-place", test_in_place);
    add_test("/edits/checkpoint-and-go-on", test_checkpoint_and_go_on);
    add_test("/edits/stated-batch-outlasts-the-ranks", test_stated_batch_outlasts_the_ranks);
    add_test("/edits/settings-of-a-later-release", test_settings_of_a_later_release);
    add_test("/edits/command-runs-again", test_command_runs_again);
    add_test("/edits/more-steps-after-success", test_more_steps_after_success);
    add_test("/edits/suspended-stays", test_suspended_stays);
    add_test("/edits/experiment", test_experiment);
    add_test("/edits/model", test_model);
    add_test("/edits/later-edit-keeps-fresh", test_later_edit_keeps_fresh);
    add_test("/edits/output-dir-is-not-shared", test_output_dir_is_not_shared);
    return g_test_run();
}
