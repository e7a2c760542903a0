/* Each problem type, and heads on decoders, against what tests/reference/make_head_fixtures.py recorded of PyTorch. */
#include <math.h>

#include "tests/unit/trainer/support/trial.h"

typedef struct {
    const char *name, *recipe, *edit;
    int ranks, micro_batch;
    double loss_tolerance, norm_tolerance;
    int zero_stage;
} Way;

static const Way ways[] = {
    {"1-rank", "fp32", "{}", 1, 6, 1e-5, 1e-5},
    {"3-ranks-stage-3-recomputed", "fp32", "{'args': {'gradient_checkpointing': true}}", 3, 1, 1e-5, 1e-5, 3},
    {"bf16", "bf16", "{'args': {'bf16': true}}", 1, 6, 3e-3, 2e-2},
    {"lora/1-rank", "lora-fp32", "{}", 1, 6, 1e-5, 1e-5},
    {"lora/3-ranks", "lora-fp32", "{}", 3, 2, 1e-5, 1e-5},
};

typedef struct {
    const char *folder;
    const Way *way;
} Case;

static json_t *read_fixture(const char *folder)
{
    g_autofree char *path = g_build_filename(folder, "expected.json", NULL);
    json_t *fixture = json_read_file(path, NULL);

    g_assert_nonnull(fixture);
    return fixture;
}

static Trial *trial_for(const char *folder, const json_t *fixture, const Way *way)
{
    Trial *trial =
        trial_new(json_get_int(fixture, "global_batch_size"),
                  "{'model': {'from': '%s/model'}, 'args': {'logging_steps': 1, 'per_device_train_batch_size': %d,"
                  " 'per_device_eval_batch_size': 3}, 'data': {'shuffle': false, 'train': '%s/../train.jsonl',"
                  " 'validation': '%s/../validation.jsonl'}}",
                  folder, way->micro_batch, folder, folder);

    json_object_update_recursive(trial->train, json_object_get(fixture, "train"));
    if (g_str_has_prefix(way->recipe, "lora")) {
        json_object_set(trial->train, "lora", json_object_get(fixture, "lora"));
        trial_edit(trial, "{'model': {'adapter': '%s/adapter'}}", folder);
    }
    trial_edit(trial, "%s", way->edit);
    if (way->zero_stage > 0)
        trial_shard(trial, way->zero_stage, false, false);
    return trial;
}

static double worst_error(const json_t *records, const json_t *expected, const char *key)
{
    const json_t *values = json_object_get(expected, key);
    double worst = 0;

    g_assert_cmpuint(json_array_size(values), ==, 20);
    g_assert_cmpuint(json_array_size(records), ==, json_array_size(values));
    for (size_t i = 0; i < json_array_size(values); i++)
        worst = fmax(
            worst,
            fabs(json_get_number(json_array_get(records, i), key) / json_number_value(json_array_get(values, i)) - 1));
    return worst;
}

/* In bf16 a prediction may change, so only the loss is compared there. */
static void assert_scores(json_t *evaluation, json_t *expected, const Way *way)
{
    const char *key;
    json_t *value;

    json_object_foreach (expected, key, value) {
        double wanted = json_number_value(value);

        g_assert_true(json_is_number(json_object_get(evaluation, key)));
        if (g_str_equal(key, "eval_loss") || !g_str_equal(way->recipe, "bf16"))
            g_assert_cmpfloat_with_epsilon(json_get_number(evaluation, key), wanted,
                                           way->loss_tolerance *
                                               (g_str_equal(key, "eval_loss") ? wanted : MAX(wanted, 1)));
    }
    g_assert_true(!json_object_get(evaluation, "eval_accuracy") == !json_object_get(expected, "eval_accuracy"));
    g_assert_true(!json_object_get(evaluation, "eval_f1") == !json_object_get(expected, "eval_f1"));
}

static void test_follows(const void *data)
{
    const Case *c = data;
    g_autoptr(json_t) fixture = read_fixture(c->folder);
    g_autoptr(Trial) trial = trial_for(c->folder, fixture, c->way);
    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){c->way->ranks}, RANK_FINISHED);
    json_t *expected = json_object_get(fixture, c->way->recipe);
    double loss = worst_error(outcome->training, expected, "loss");
    double norm = worst_error(outcome->training, expected, "grad_norm");

    g_test_message("worst relative error: loss %.1e, grad_norm %.1e", loss, norm);
    g_assert_cmpfloat(loss, <=, c->way->loss_tolerance);
    g_assert_cmpfloat(norm, <=, c->way->norm_tolerance);
    assert_scores(json_array_get(outcome->evaluations, 0), json_object_get(expected, "scores"), c->way);
}

/* In fp16, with the optimizer and the weights offloaded from a device that has memory of its own. */
static void test_resumes(const void *folder)
{
    static const Way way = {
        .recipe = "fp32",
        .edit = "{'args': {'fp16': true, 'max_steps': 6}, 'deepspeed': {'fp16': {'enabled': true, 'loss_scale': 128}}}",
        .micro_batch = 2};
    g_autoptr(json_t) fixture = read_fixture(folder);
    g_autoptr(Trial) straight = trial_for(folder, fixture, &way), stopped = trial_for(folder, fixture, &way);

    trial_shard(straight, 3, true, true);
    trial_shard(stopped, 3, true, true);
    outcome_free(trial_run_to(straight, (Attempt){3, .separate_memory = true}, RANK_FINISHED));
    outcome_free(
        trial_run_to(stopped, (Attempt){3, .upset = UPSET_STOP, .upset_at = 2, .separate_memory = true}, RANK_STOPPED));
    outcome_free(trial_run_to(stopped, (Attempt){3, .resume = true, .separate_memory = true}, RANK_FINISHED));

    g_autoptr(json_t) expected = trial_parts(straight), parts = trial_parts(stopped);

    g_assert_true(json_equal(parts, expected));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);

    g_autofree char *root = fixture_path("heads");
    g_autoptr(GDir) listing = g_dir_open(root, 0, NULL);

    g_assert_nonnull(listing);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *folder = g_build_filename(root, name, NULL);
        g_autofree char *resumes = g_strconcat("/heads/", name, "/resumes", NULL);

        if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
            continue;

        g_autoptr(json_t) fixture = read_fixture(folder);

        for (const Way *way = ways; way < ways + G_N_ELEMENTS(ways); way++) {
            g_autofree char *path = g_strconcat("/heads/", name, "/", way->name, NULL);

            if (json_object_get(fixture, way->recipe))
                g_test_add_data_func_full(path, NEW(Case, g_intern_string(folder), way), test_follows, g_free);
        }
        g_test_add_data_func(resumes, g_intern_string(folder), test_resumes);
    }
    return g_test_run();
}
