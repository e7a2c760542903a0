/* The training loop's arguments, reports and failures. */
#include <math.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/checkpoint.h"
#include "tests/unit/trainer/support/trial.h"

/* 56 rows in batches of 16: three and a half an epoch. */
static Trial *new_trial(const char *args)
{
    g_autofree char *data = fixture_path("gpt2");

    return trial_new(16,
                     "{'model': {'config': {'n_embd': 8, 'n_layer': 1, 'n_head': 2, 'n_positions': 64}},"
                     " 'data': {'train': '%s/train.txt', 'validation': '%s/validation.txt'}, 'args': {%s}}",
                     data, data, args);
}

static Outcome *run_alone(const char *args)
{
    g_autoptr(Trial) trial = new_trial(args);

    return trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
}

static double figure(const json_t *records, size_t index, const char *key)
{
    const json_t *value = json_object_get(json_array_get(records, index), key);

    g_assert_true(json_is_number(value));
    return json_number_value(value);
}

static void test_by_steps(void)
{
    g_autoptr(Outcome) o = run_alone("'max_steps': 7, 'logging_steps': 3, 'logging_first_step': true, 'save_steps': 2,"
                                     "'eval_strategy': 'steps', 'eval_steps': 5, 'eval_on_start': true");

    assert_column(o->training, "step", "1 3 6 7");
    assert_column(o->evaluations, "step", "0 5 7");
    assert_column(o->saved_steps, NULL, "2 4 6 7");
}

static void test_by_epochs(void)
{
    g_autoptr(Outcome) o = run_alone(
        "'num_train_epochs': 2.5, 'logging_strategy': 'epoch', 'eval_strategy': 'epoch', 'save_strategy': 'epoch'");

    assert_column(o->training, "step", "4 8 10");
    assert_column(o->training, "epoch", "1.0 2.0 2.5");
    assert_column(o->evaluations, "step", "4 8 10");
    assert_column(o->saved_steps, NULL, "4 8 10");
}

static void test_every_few_epochs(void)
{
    g_autoptr(Outcome) o = run_alone("'num_train_epochs': 6.5, 'eval_epochs': 2, 'save_epochs': 3, 'logging_steps': 1");
    double sum = 0;

    assert_column(o->evaluations, "step", "8 16 24 26");
    assert_column(o->saved_steps, NULL, "12 24 26");
    assert_column(o->epochs, "epoch", "1.0 2.0 3.0 4.0 5.0 6.0 6.5");
    for (size_t step = 4; step < 8; step++)
        sum += figure(o->training, step, "loss");
    g_assert_cmpfloat(figure(o->epochs, 1, "train_loss"), ==, sum / 4);
    g_assert_cmpfloat(figure(o->epochs, 1, "train_runtime"), >, 0);
}

static void test_only_at_the_end(void)
{
    g_autoptr(Outcome) o = run_alone("'num_train_epochs': 2, 'dataloader_drop_last': true, 'logging_strategy': 'no',"
                                     "'save_strategy': 'no', 'save_steps': 1");

    assert_column(o->training, "step", "6");
    assert_column(o->training, "epoch", "2.0");
    assert_column(o->evaluations, "step", "6");
    assert_column(o->saved_steps, NULL, "6");
}

static void test_loss_is_the_mean_since_the_last_log(void)
{
    g_autoptr(Outcome) each = run_alone("'max_steps': 4, 'logging_steps': 1");
    g_autoptr(Outcome) pairs = run_alone("'max_steps': 4, 'logging_steps': 2");

    g_assert_cmpfloat(figure(pairs->training, 1, "loss"), ==,
                      (figure(each->training, 2, "loss") + figure(each->training, 3, "loss")) / 2);
    g_assert_cmpfloat(figure(pairs->training, 1, "grad_norm"), ==, figure(each->training, 3, "grad_norm"));
    /* Small random weights know nothing of the 257 tokens. */
    g_assert_cmpfloat_with_epsilon(figure(each->training, 0, "loss"), log(257), 0.05);
}

static void test_reports(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 3");
    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){2}, RANK_FINISHED);
    g_autoptr(json_t) progress = outcome_reports(o, 1, "progress");
    g_autoptr(json_t) peer_metrics = outcome_reports(o, 1, "metric");
    g_autoptr(json_t) saves = outcome_reports(o, 0, "saved");
    const json_t *save = json_array_get(saves, 0), *tensors = json_object_get(save, "tensors");
    size_t first_step = 0, last = json_array_size(progress) - 1;

    while (!json_object_get(json_array_get(progress, first_step), "loss") && first_step < last)
        first_step++;
    g_assert_cmpfloat(figure(progress, first_step, "step"), ==, 1);
    g_assert_cmpfloat(figure(progress, last, "step"), ==, 3);
    g_assert_cmpfloat(figure(progress, last, "collectives"), >, figure(progress, first_step, "collectives"));
    g_assert_cmpuint(json_array_size(peer_metrics), ==, 0);

    g_assert_cmpfloat(figure(o->training, 0, "tokens_per_second"), >, 0);
    g_assert_cmpfloat(figure(o->evaluations, 0, "time"), >, 1e9);
    g_assert_cmpfloat(figure(o->evaluations, 0, "eval_perplexity"), ==, exp(figure(o->evaluations, 0, "eval_loss")));

    g_assert_nonnull(json_object_get(json_object_get(save, "files"), "config.json"));
    g_assert_cmpuint(json_array_size(tensors), ==, 2 + 12 + 2);
    g_assert_cmpstr(json_get_string(json_array_get(tensors, 0), "name"), ==, "transformer.wte.weight");
}

static void test_every_rank_reports_a_best_save_as_such(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 2, 'eval_steps': 1, 'load_best_model_at_end': true");
    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){2}, RANK_FINISHED);

    for (int rank = 0; rank < 2; rank++) {
        g_autoptr(json_t) saves = outcome_reports(o, rank, "saved");

        g_assert_true(json_get_bool(json_array_get(saves, 0), "best"));
    }
}

/* The loss falls, so the first saved step stays the best. */
static void test_saves_name_the_best_so_far(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 4, 'eval_steps': 1, 'save_steps': 2, 'learning_rate': 0.001,"
                                       "'metric_for_best_model': 'loss', 'greater_is_better': true");
    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    g_autoptr(json_t) saves = outcome_reports(o, 0, "saved");

    g_assert_true(json_get_bool(json_array_get(saves, 0), "best"));
    g_assert_false(json_get_bool(json_array_get(saves, 1), "best"));
    assert_column(json_object_get(json_array_get(saves, 1), "evaluations"), "step", "4 2");
}

static double first_loss(const char *edit)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 1");

    trial_edit(trial, "{'model': {'config': {'embd_pdrop': 0, 'attn_pdrop': 0, 'resid_pdrop': 0}}}");
    trial_edit(trial, "%s", edit);

    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    return figure(o->training, 0, "loss");
}

static void test_settings_take_effect(void)
{
    static const char *const edits[] = {
        "{'args': {'seed': 1}}",
        "{'args': {'bf16': true}}",
        "{'data': {'shuffle': false}}",
        "{'model': {'config': {'embd_pdrop': 0.5}}}",
        "{'model': {'config': {'attn_pdrop': 0.5}}}",
        "{'model': {'config': {'resid_pdrop': 0.5}}}",
        "{'model': {'config': {'scale_attn_weights': false}}}",
        "{'model': {'config': {'activation_function': 'relu'}}}",
        "{'model': {'config': {'initializer_range': 0.1}}}",
    };
    double plain = first_loss("{}");

    g_assert_cmpfloat(first_loss("{}"), ==, plain);
    for (size_t i = 0; i < G_N_ELEMENTS(edits); i++)
        g_assert_cmpfloat(first_loss(edits[i]), !=, plain);
}

/* The first update has a rate of 0 and an epoch is one batch, so only dropout tells the two steps apart. */
static void test_dropout_changes_each_step(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 2, 'logging_steps': 1, 'learning_rate': 1e-3, 'warmup_steps': 1,"
                                       "'eval_strategy': 'steps', 'eval_steps': 1, 'eval_on_start': true");

    trial->global_batch_size = 56;
    trial_edit(trial, "{'data': {'shuffle': false}}");
    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    g_assert_cmpfloat(figure(o->training, 0, "loss"), !=, figure(o->training, 1, "loss"));
    g_assert_cmpfloat(figure(o->evaluations, 0, "eval_loss"), ==, figure(o->evaluations, 1, "eval_loss"));
}

static void test_evaluation_alone(void)
{
    g_autofree char *data = fixture_path("gpt2");
    g_autoptr(Trial) trial =
        trial_new(8,
                  "{'model': {'from': '%s/model'}, 'tokenizer': {'from': 'bytes'}, 'args': {'do_train': false},"
                  " 'data': {'validation_sets': {'short': '%s/validation.txt', 'long': '%s/train.txt'}}}",
                  data, data, data);
    g_autoptr(Outcome) one = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    g_autoptr(Outcome) three = trial_run_to(trial, (Attempt){3}, RANK_FINISHED);

    assert_column(three->evaluations, "eval_set", "'long' 'short'");
    assert_column(three->evaluations, "eval_rows", "56 10");
    assert_column(three->training, "step", "");
    assert_column(three->saved_steps, NULL, "");
    for (size_t i = 0; i < 2; i++)
        g_assert_cmpfloat_with_epsilon(figure(three->evaluations, i, "eval_loss"),
                                       figure(one->evaluations, i, "eval_loss"), 1e-6);
}

static void test_divergence_is_reported(const void *precision)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 20, 'learning_rate': 1e30, 'save_steps': 1, 'logging_steps': 100");

    trial_edit(trial, "{'args': {'bf16': %s}}", (const char *)precision);
    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){3}, RANK_FAILED);
    for (int rank = 0; rank < 3; rank++) {
        g_autoptr(json_t) errors = outcome_reports(o, rank, "error");

        g_assert_cmpfloat(figure(errors, 0, "code"), ==, SPIN_ERROR_INPUT);
        g_assert_nonnull(strstr(json_get_string(json_array_get(errors, 0), "message"), "diverged at step 2"));
    }
    assert_column(o->training, "step", "2");
    assert_column(o->training, "grad_norm", "null");
    assert_column(o->saved_steps, NULL, "1");
}

static void test_overflows_skip_the_schedule(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 20, 'logging_steps': 1, 'learning_rate': 0.001, 'fp16': true");
    size_t skipped = 0;

    trial_edit(trial, "{'deepspeed': {'fp16': {'initial_scale_power': 30}}}");
    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
    for (; json_is_null(json_object_get(json_array_get(o->training, skipped), "grad_norm")); skipped++)
        g_assert_cmpfloat(figure(o->training, skipped + 1, "loss_scale"), ==, ldexp(1, 30 - (int)skipped));
    g_assert_cmpuint(skipped, >, 1);
    g_assert_cmpfloat(figure(o->training, skipped, "learning_rate"), ==, 0.001);
    g_assert_cmpfloat_with_epsilon(figure(o->training, skipped + 1, "learning_rate"), 0.001 * 19 / 20, 1e-15);

    trial_edit(trial, "{'deepspeed': {'fp16': {'min_loss_scale': %d}}}", 1 << 29);
    g_autoptr(Outcome) failed = trial_run_to(trial, (Attempt){2}, RANK_FAILED);
    g_autoptr(json_t) errors = outcome_reports(failed, 1, "error");
    g_assert_nonnull(strstr(json_get_string(json_array_get(errors, 0), "message"), "step 3 even with the minimum"));
}

static void test_failed_save_fails_the_rank(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 3, 'save_steps': 1");
    g_autofree char *staging = g_build_filename(trial->folder, "attempt-1", NULL);
    g_autofree char *in_the_way = g_build_filename(staging, "step-2", NULL);

    g_assert_true(make_folder(staging, NULL));
    g_assert_true(g_file_set_contents(in_the_way, "", 0, NULL));

    g_autoptr(Outcome) o = trial_run_to(trial, (Attempt){1}, RANK_FAILED);
    g_autoptr(json_t) errors = outcome_reports(o, 0, "error");
    g_assert_true(g_str_has_prefix(json_get_string(json_array_get(errors, 0), "message"), "cannot save step 2: "));
    assert_column(o->saved_steps, NULL, "1");
}

static Outcome *resume(Trial *trial, const char *edit, RankEnd end)
{
    trial_edit(trial, "%s", edit);
    return trial_run_to(trial, (Attempt){1, .resume = true}, end);
}

static void test_more_steps_and_another_batch(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 2, 'warmup_ratio': 1, 'learning_rate': 0.001, 'logging_steps': 1,"
                                       "'lr_scheduler_type': 'constant_with_warmup'");
    g_autoptr(Outcome) first = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);

    trial->global_batch_size = 14;
    g_autoptr(Outcome) more = resume(trial, "{'args': {'max_steps': 5}}", RANK_FINISHED);
    assert_column(first->training, "learning_rate", "0.0 0.0005");
    assert_column(more->training, "learning_rate", "0.001 0.001 0.001");
    assert_column(more->training, "epoch", "0.821429 1.0 1.25");
    assert_column(more->saved_steps, NULL, "5");
}

static void test_resume_at_or_beyond_the_end(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 4, 'save_steps': 3");
    outcome_free(trial_run_to(trial, (Attempt){1}, RANK_FINISHED));
    g_autoptr(Outcome) again = resume(trial, "{}", RANK_FINISHED);
    g_autofree char *last = checkpoint_path(trial->folder, 4);

    assert_column(again->evaluations, "step", "4");
    assert_column(again->saved_steps, NULL, "");

    g_assert_true(remove_tree(last, NULL));
    g_autoptr(Outcome) beyond = resume(trial, "{'args': {'max_steps': 2}}", RANK_FINISHED);
    assert_column(beyond->training, "step", "");
    assert_column(beyond->evaluations, "step", "3");
}

static void test_another_model_is_refused(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 1");
    outcome_free(trial_run_to(trial, (Attempt){1}, RANK_FINISHED));
    g_autoptr(Outcome) refused = resume(trial, "{'model': {'config': {'n_embd': 4}}}", RANK_FAILED);
    g_autoptr(json_t) errors = outcome_reports(refused, 0, "error");

    g_assert_cmpfloat(figure(errors, 0, "code"), ==, SPIN_ERROR_INPUT);
    g_assert_nonnull(strstr(json_get_string(json_array_get(errors, 0), "message"), "another shape"));
}

/* The two ranks' kernels round differently, yet either could rescue the same bytes. */
static void test_unlike_ranks_stay_equal(void)
{
    g_autoptr(Trial) trial = new_trial("'max_steps': 50, 'logging_steps': 1, 'learning_rate': 0.01");
    Attempt attempt = {2, .upset = UPSET_HALT, .upset_at = 5, .env = {NULL, "SPIN_CPU_ISA=baseline"}};
    outcome_free(trial_run_to(trial, attempt, RANK_HALTED));
    g_autoptr(GBytes) of_rank_0 = trial_weights(trial);

    attempt.upset = UPSET_STOP;
    attempt.upset_at = 4;
    g_autoptr(Outcome) stopped = trial_run_to(trial, attempt, RANK_STOPPED);
    g_autoptr(GBytes) half_from_each = trial_weights(trial);
    assert_column(stopped->saved_steps, NULL, "5");
    g_assert_true(g_bytes_equal(of_rank_0, half_from_each));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/loop/by-steps", test_by_steps);
    g_test_add_func("/loop/by-epochs", test_by_epochs);
    g_test_add_func("/loop/every-few-epochs", test_every_few_epochs);
    g_test_add_func("/loop/only-at-the-end", test_only_at_the_end);
    g_test_add_func("/loop/loss-is-the-mean-since-the-last-log", test_loss_is_the_mean_since_the_last_log);
    g_test_add_func("/loop/reports", test_reports);
    g_test_add_func("/loop/settings-take-effect", test_settings_take_effect);
    g_test_add_func("/loop/dropout-changes-each-step", test_dropout_changes_each_step);
    g_test_add_func("/loop/evaluation-alone", test_evaluation_alone);
    g_test_add_data_func("/loop/divergence-is-reported/fp32", "false", test_divergence_is_reported);
    g_test_add_data_func("/loop/divergence-is-reported/bf16", "true", test_divergence_is_reported);
    g_test_add_func("/loop/overflows-skip-the-schedule", test_overflows_skip_the_schedule);
    g_test_add_func("/loop/failed-save-fails-the-rank", test_failed_save_fails_the_rank);
    g_test_add_func("/loop/more-steps-and-another-batch", test_more_steps_and_another_batch);
    g_test_add_func("/loop/resume-at-or-beyond-the-end", test_resume_at_or_beyond_the_end);
    g_test_add_func("/loop/another-model-is-refused", test_another_model_is_refused);
    g_test_add_func("/loop/unlike-ranks-stay-equal", test_unlike_ranks_stay_equal);
    g_test_add_func("/loop/best-so-far", test_saves_name_the_best_so_far);
    g_test_add_func("/loop/best-save", test_every_rank_reports_a_best_save_as_such);
    return g_test_run();
}
