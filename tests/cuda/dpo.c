/* A few steps of DPO on the GPU and on the CPU. */
#include <math.h>

#include "tests/unit/trainer/support/trial.h"

typedef struct {
    const char *name, *family, *edit;
    double tolerance;
} Case;

static const Case cases[] = {
    {"window-with-dropout", "mistral",
     "{'model': {'config': {'sliding_window': 7, 'attention_dropout': 0.1}}, 'args': {'disable_dropout': false}}",
     1e-5},
    {"ipo-lora-bf16", "llama",
     "{'lora': {'r': 4}, 'args': {'loss_type': 'ipo', 'bf16': true, 'gradient_checkpointing': true}}", 2e-2},
};

static Outcome *train(const Case *c, bool on_gpu)
{
    g_autofree char *root = fixture_path(".");
    g_autoptr(Trial) trial =
        trial_new(3,
                  "{'task': 'dpo', 'model': {'from': '%s/families/%s/model'}, 'tokenizer': {'from': '%s/dpo'},"
                  " 'data': {'train': '%s/dpo/text/train.jsonl'}, 'args': {'max_steps': 2, 'learning_rate': 1e-3,"
                  " 'logging_steps': 1, 'per_device_train_batch_size': 2}}",
                  root, c->family, root, root);

    trial_edit(trial, "%s", c->edit);
    return trial_run_to(trial, (Attempt){1, .on_gpu = on_gpu}, RANK_FINISHED);
}

static void test_follows_cpu(const void *data)
{
    const Case *c = data;
    g_autoptr(Outcome) expected = train(c, false), outcome = train(c, true);

    assert_column(outcome->training, "step", "1 2");
    for (size_t i = 0; i < json_array_size(outcome->training); i++)
        for (const char *const *key = (const char *const[]){"loss", "grad_norm", "logps/rejected", NULL}; *key; key++) {
            double wanted = json_get_number(json_array_get(expected->training, i), *key);

            g_assert_cmpfloat_with_epsilon(json_get_number(json_array_get(outcome->training, i), *key), wanted,
                                           c->tolerance * fabs(wanted));
        }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_CASES("/dpo", cases, test_follows_cpu);
    return g_test_run();
}
