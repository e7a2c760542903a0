/* A few steps with each loss of a classifier, and with a head on a decoder, on the GPU and on the CPU. */
#include <math.h>

#include "tests/unit/trainer/support/trial.h"

typedef struct {
    const char *name;
    bool is_bf16;
} Case;

static const Case cases[] = {{"bert-tags"}, {"gpt2-ratings", true}, {"qwen2-reward"}, {"llama-class", true}};

static Outcome *run(const Case *c, bool on_gpu)
{
    g_autofree char *folder = fixture_path("heads");
    g_autofree char *path = g_build_filename(folder, c->name, "expected.json", NULL);
    g_autoptr(json_t) fixture = json_read_file(path, NULL);
    g_autoptr(Trial) trial = trial_new(3,
                                       "{'model': {'from': '%s/%s/model'}, 'data': {'train': '%s/train.jsonl',"
                                       " 'validation': '%s/validation.jsonl'}}",
                                       folder, c->name, folder, folder);

    json_object_update_recursive(trial->train, json_object_get(fixture, "train"));
    trial_edit(trial, "{'args': {'max_steps': 2, 'logging_steps': 1, 'per_device_train_batch_size': 2, 'bf16': %s}}",
               c->is_bf16 ? "true" : "false");
    return trial_run_to(trial, (Attempt){1, .on_gpu = on_gpu}, RANK_FINISHED);
}

static void assert_near(const json_t *records, const json_t *expected, const char *key, double tolerance)
{
    g_assert_cmpuint(json_array_size(records), ==, MAX(json_array_size(expected), 1));
    for (size_t i = 0; i < json_array_size(records); i++)
        g_assert_cmpfloat(
            fabs(json_get_number(json_array_get(records, i), key) / json_get_number(json_array_get(expected, i), key) -
                 1),
            <=, tolerance);
}

static void test_follows_cpu(const void *data)
{
    const Case *c = data;
    g_autoptr(Outcome) expected = run(c, false), outcome = run(c, true);

    assert_near(outcome->training, expected->training, "loss", c->is_bf16 ? 3e-3 : 1e-5);
    assert_near(outcome->training, expected->training, "grad_norm", c->is_bf16 ? 2e-2 : 1e-5);
    assert_near(outcome->evaluations, expected->evaluations, "eval_loss", c->is_bf16 ? 3e-3 : 1e-5);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_CASES("/heads", cases, test_follows_cpu);
    return g_test_run();
}
