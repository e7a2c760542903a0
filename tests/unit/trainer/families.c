/*
 * In every family and precision, ZeRO, recomputing and a stop in mid-run leave every byte as it is. Dropout and
 * shuffling are on, and the last batch of an epoch leaves a rank without a row.
 */
#include "tests/unit/trainer/support/trial.h"

#define RANKS 3

typedef struct {
    const char *name, *edit;
} Setting;

static const Setting families[] = {
    {"llama3", "{'model': {'config': {'attention_dropout': 0.1}}}"},
    {"flan-t5", "{'task': 'seq2seq', 'data': {'target': 'second', 'max_target_length': 9}, 'model': {'config': "
                "{'dropout_rate': 0.1}}}"},
    /* The stored classifier has two labels, so a new one starts beside the stored weights. */
    {"bert-old", "{'task': 'classification', 'data': {'text_pair': 'second', 'label': 'relation'}, 'model': {'config':"
                 " {'num_labels': 3, 'hidden_dropout_prob': 0.1, 'attention_probs_dropout_prob': 0.1}}}"},
    {"roberta", "{'task': 'classification', 'data': {'text_pair': 'second', 'label': 'relation'}, 'model': {'config':"
                " {'hidden_dropout_prob': 0.1}}}"},
    {"modernbert",
     "{'task': 'classification', 'data': {'text_pair': 'second', 'label': 'relation'}, 'model': {'config':"
     " {'embedding_dropout': 0.1, 'attention_dropout': 0.1, 'mlp_dropout': 0.1, 'classifier_dropout': 0.1}}}"},
};

static const Setting ways[] = {
    {"fp32", "{}"},
    {"bf16", "{'args': {'bf16': true}}"},
    {"fp16", "{'deepspeed': {'fp16': {'enabled': true, 'initial_scale_power': 8}}}"},
    {"lora-in-8-bits", "{'lora': {'r': 2, 'lora_dropout': 0.1, 'target_modules': 'all-linear'},"
                       " 'model': {'load_in_8bit': true}, 'args': {'bf16': true}}"},
};

typedef struct {
    const Setting *family, *way;
    int stage; /* each family meets each, and so does each precision */
} Case;

static Trial *new_trial(const Case *c)
{
    g_autofree char *folder = fixture_path("families");
    Trial *trial = trial_new(4,
                             "{'model': {'from': '%s/%s/model'}, 'data': {'train': '%s/validation.jsonl',"
                             " 'validation': '%s/validation.jsonl', 'text': 'text', 'max_length': 24},"
                             " 'args': {'max_steps': 4, 'learning_rate': 0.01, 'weight_decay': 0.1,"
                             " 'per_device_train_batch_size': 2, 'logging_steps': 1}}",
                             folder, c->family->name, folder, folder);

    trial_edit(trial, "%s", c->family->edit);
    trial_edit(trial, "%s", c->way->edit);
    return trial;
}

/* The sharded run is stopped after its second step, and goes on with gradient checkpointing. */
static void test_same_bytes(const void *data)
{
    const Case *c = data;
    g_autoptr(Trial) plain = new_trial(c), trial = new_trial(c);
    g_autoptr(Outcome) expected = trial_run_to(plain, (Attempt){RANKS}, RANK_FINISHED);
    g_autoptr(json_t) expected_parts = trial_parts(plain);

    for (size_t i = 0; i < 4; i++)
        g_assert_cmpfloat(json_get_number(json_array_get(expected->training, i), "grad_norm"), >, 0);
    trial_shard(trial, c->stage, false, false);
    outcome_free(trial_run_to(trial, (Attempt){RANKS, .upset = UPSET_STOP, .upset_at = 1}, RANK_STOPPED));
    trial_edit(trial, "{'args': {'gradient_checkpointing': true}}");

    g_autoptr(Outcome) resumed = trial_run_to(trial, (Attempt){RANKS, .resume = true}, RANK_FINISHED);
    g_autoptr(json_t) parts = trial_parts(trial);

    assert_same_records(resumed->training, expected->training, 2, 0);
    assert_same_records(resumed->evaluations, expected->evaluations, 0, 0);
    g_assert_true(json_equal(parts, expected_parts));
}

/* Each key of dropout must reach a site: with the key alone set, the first loss is another. */
static void test_dropout_keys(void)
{
    static const char *const keys[][5] = {
        {"attention_dropout"},
        {"dropout_rate"},
        {"hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"},
        {"hidden_dropout_prob", "classifier_dropout"},
        {"embedding_dropout", "attention_dropout", "mlp_dropout", "classifier_dropout"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
        g_autoptr(Trial) trial = new_trial(&(Case){&families[i], &ways[0]});
        double without = 0;

        trial_edit(trial, "{'args': {'max_steps': 1}}");
        for (int chosen = -1; chosen < 0 || keys[i][chosen]; chosen++) {
            for (int k = 0; keys[i][k]; k++)
                trial_edit(trial, "{'model': {'config': {'%s': %s}}}", keys[i][k], k == chosen ? "0.5" : "0");

            g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);
            double loss = json_get_number(json_array_get(outcome->training, 0), "loss");

            g_assert_cmpfloat(loss, !=, without);
            without = chosen < 0 ? loss : without;
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++)
        for (size_t k = 0; k < G_N_ELEMENTS(ways); k++) {
            g_autofree char *path = g_strconcat("/families/same-bytes/", families[i].name, "/", ways[k].name, NULL);
            Case c = {&families[i], &ways[k], 1 + (int)(i + k) % 3};

            g_test_add_data_func_full(path, g_memdup2(&c, sizeof c), test_same_bytes, g_free);
        }
    g_test_add_func("/families/dropout-keys", test_dropout_keys);
    return g_test_run();
}
