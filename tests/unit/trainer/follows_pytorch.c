/*
 * The loss alone is nearly blind to bugs. So these runs start from large weights, with a high learning rate and decay,
 * and compare the gradient's norm too, at every step. tests/reference/make_fixtures.py writes what they expect.
 */
#include <math.h>

#include "tests/unit/trainer/support/trial.h"

typedef struct {
    const char *name, *fixture;
    bool bf16;
    int micro_batch;
    Attempt attempt;
} Case;

static const Case cases[] = {
    {"fp32/1-rank", "gpt2", false, 6, {1}},
    {"fp32/2-ranks", "gpt2", false, 3, {2}},
    {"fp32/3-ranks", "gpt2", false, 2, {3}},
    {"fp32/4-uneven-ranks", "gpt2", false, 2, {4}},
    {"fp32/accumulated", "gpt2", false, 4, {1}},
    {"fp32/accumulated-on-2-ranks", "gpt2", false, 1, {2}},
    {"fp32/2-threads", "gpt2", false, 6, {1, .threads = 2}},
    {"fp32/baseline-kernels", "gpt2", false, 6, {1, .env = {"SPIN_CPU_ISA=baseline"}}},
    {"fp32/by-onednn", "gpt2", false, 4, {1, .env = {"SPIN_CPU_PRODUCTS=onednn"}}},
    {"fp32/variant", "gpt2-variant", false, 6, {1}},
    {"fp32/variant-on-3-ranks", "gpt2-variant", false, 2, {3}},
    {"bf16/1-rank", "gpt2", true, 6, {1}},
    {"bf16/2-ranks", "gpt2", true, 3, {2}},
    {"bf16/3-ranks", "gpt2", true, 2, {3}},
    {"bf16/by-onednn", "gpt2", true, 4, {1, .env = {"SPIN_CPU_PRODUCTS=onednn"}}},
    {"bf16/by-onednn-on-avx2", "gpt2", true, 6, {1, .env = {"SPIN_CPU_PRODUCTS=onednn ONEDNN_MAX_CPU_ISA=AVX2"}}},
    {"bf16/variant", "gpt2-variant", true, 3, {2}},
};

static double relative_error(double value, double expected)
{
    return value == expected ? 0 : fabs(value / expected - 1);
}

static double worst_error(const json_t *records, const json_t *expected, const char *key)
{
    const json_t *values = json_object_get(expected, key);
    double worst = 0;

    g_assert_cmpuint(json_array_size(values), ==, 20);
    g_assert_cmpuint(json_array_size(records), ==, json_array_size(values));
    for (size_t i = 0; i < json_array_size(values); i++)
        worst = fmax(worst, relative_error(json_get_number(json_array_get(records, i), key),
                                           json_number_value(json_array_get(values, i))));
    return worst;
}

static Trial *trial_for(const Case *c, const char *folder, const json_t *fixture)
{
    g_autofree char *args = json_to_line(json_object_get(fixture, "args"));
    g_autofree char *config = json_to_line(json_object_get(fixture, "config"));
    Trial *trial = trial_new(json_get_int(fixture, "global_batch_size"),
                             "{'model': {'from': '%s/model', 'config': %s}, 'tokenizer': {'from': 'bytes'}, 'args': %s,"
                             " 'data': {'train': '%s/train.txt', 'validation': '%s/validation.txt', 'shuffle': false}}",
                             folder, config, args, folder, folder);

    trial_edit(trial, "{'args': {'logging_steps': 1, 'bf16': %s, 'per_device_train_batch_size': %d}}",
               c->bf16 ? "true" : "false", c->micro_batch);
    return trial;
}

static void test_follows(const void *data)
{
    const Case *c = data;
    g_autofree char *folder = fixture_path(c->fixture);
    g_autofree char *path = g_build_filename(folder, "expected.json", NULL);
    g_autoptr(json_t) fixture = json_read_file(path, NULL);

    g_assert_nonnull(fixture);
    g_autoptr(Trial) trial = trial_for(c, folder, fixture);
    g_autoptr(Outcome) outcome = trial_run_to(trial, c->attempt, RANK_FINISHED);
    const json_t *expected = json_object_get(fixture, c->bf16 ? "bf16" : "fp32");
    const json_t *evaluation = json_array_get(outcome->evaluations, 0);
    double loss = worst_error(outcome->training, expected, "loss");
    double norm = worst_error(outcome->training, expected, "grad_norm");
    double loss_tolerance = c->bf16 ? 3e-3 : 1e-5, norm_tolerance = c->bf16 ? 2e-2 : 1e-5;

    g_test_message("worst relative error: loss %.1e, grad_norm %.1e", loss, norm);
    g_assert_cmpfloat(loss, <=, loss_tolerance);
    g_assert_cmpfloat(norm, <=, norm_tolerance);
    g_assert_cmpfloat(worst_error(outcome->training, expected, "learning_rate"), <=, 1e-12);

    assert_column(outcome->evaluations, "eval_rows", "10");
    g_assert_cmpfloat(relative_error(json_get_number(evaluation, "eval_loss"), json_get_number(expected, "eval_loss")),
                      <=, loss_tolerance);
    if (!c->bf16)
        g_assert_cmpfloat(json_get_number(evaluation, "eval_accuracy"), ==, json_get_number(expected, "eval_accuracy"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_strconcat("/follows-pytorch/", cases[i].name, NULL);

        g_test_add_data_func(path, &cases[i], test_follows);
    }
    return g_test_run();
}
