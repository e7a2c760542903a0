/* Adapters on a base in 4 bits, against the runs of tests/reference/make_qlora_fixture.py. */
#include "tests/unit/trainer/support/trial.h"

typedef struct {
    const char *name, *run;
    int zero_stage;
    Attempt attempt;
} Case;

static const Case cases[] = {
    {"gpt2/1-rank", "gpt2-fp32", 0, {1}},
    {"gpt2/3-ranks", "gpt2-fp32", 3, {3}},
    {"llama/single-quantization", "llama-fp32", 3, {1, .separate_memory = true}},
    {"llama3/1-rank", "llama3-fp32", 0, {1, .env = {"SPIN_CPU_PRODUCTS=onednn"}}},
    {"llama3/3-ranks", "llama3-fp32", 2, {3}},
    {"llama3/bf16", "llama3-bf16", 0, {1}},
    {"t5", "t5-fp32", 0, {1}},
    {"bert", "bert-fp32", 0, {1}},
};

static void assert_near(const json_t *record, const char *key, const json_t *expected, double tolerance)
{
    g_assert_cmpfloat_with_epsilon(json_get_number(record, key), json_number_value(expected),
                                   tolerance * json_number_value(expected));
}

static void test_follows(const void *data)
{
    const Case *c = data;
    g_autofree char *path = fixture_path("qlora.json"), *families = fixture_path("families");
    g_autoptr(json_t) fixture = json_read_file(path, NULL);
    const json_t *expected = json_object_get(fixture, c->run);
    g_autofree char *family = g_build_filename(families, json_get_string(expected, "family"), NULL);
    g_autofree char *setup_path = g_build_filename(family, "expected.json", NULL);
    g_autoptr(json_t) setup = json_read_file(setup_path, NULL);
    g_autofree char *args = json_to_line(json_object_get(setup, "args"));
    bool in_bf16 = g_str_equal(json_get_string(expected, "precision"), "bf16");
    double loss_tolerance = in_bf16 ? 3e-3 : 1e-5, norm_tolerance = in_bf16 ? 2e-2 : 1e-5;
    g_autoptr(Trial) trial =
        trial_new(json_get_int(setup, "global_batch_size"),
                  "{'model': {'from': '%s/model', 'adapter': '%s/adapter', 'load_in_4bit': true}, 'args': %s,"
                  " 'data': {'shuffle': false, 'train': '%s/train.jsonl', 'validation': '%s/validation.jsonl'}}",
                  family, family, args, families, families);

    json_object_update_recursive(trial->train, json_object_get(setup, "train"));
    trial_edit(trial,
               "{'args': {'logging_steps': 1, 'per_device_train_batch_size': %d, 'eval_on_start': true, 'bf16': %s}}",
               6 / c->attempt.ranks, in_bf16 ? "true" : "false");
    if (!json_get_bool(expected, "double_quant"))
        trial_edit(trial, "{'model': {'bnb_4bit_use_double_quant': false}}");
    trial_shard(trial, c->zero_stage, c->attempt.separate_memory, c->attempt.separate_memory);

    g_autoptr(Outcome) outcome = trial_run_to(trial, c->attempt, RANK_FINISHED);
    assert_near(json_array_get(outcome->evaluations, 0), "eval_loss", json_object_get(expected, "start"),
                loss_tolerance);
    for (size_t step = 0; step < 20; step++) {
        const json_t *record = json_array_get(outcome->training, step);

        assert_near(record, "loss", json_array_get(json_object_get(expected, "loss"), step), loss_tolerance);
        assert_near(record, "grad_norm", json_array_get(json_object_get(expected, "grad_norm"), step), norm_tolerance);
    }
    assert_near(json_array_get(outcome->evaluations, 1), "eval_loss", json_object_get(expected, "eval_loss"),
                loss_tolerance);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_CASES("/follows-qlora", cases, test_follows);
    return g_test_run();
}
