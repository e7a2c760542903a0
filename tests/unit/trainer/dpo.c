/* DPO follows what tests/reference/make_dpo_fixture.py recorded of TRL, and its reference survives whatever happens. */
#include <glob.h>
#include <math.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/safetensors.h"
#include "tests/unit/trainer/support/trial.h"

typedef struct {
    const char *name, *recorded;
    Attempt attempt;
    int micro_batch, zero_stage;
    const char *args;
    double tolerance; /* 0 for that of fp32 */
} Case;

static const Case cases[] = {
    {"text", "text", {1}, 6},
    {"text-3-ranks", "text", {3}, 2, 3},
    {"text-uneven-ranks", "text", {4}, 1, 1},
    {"text-bf16", "text", {1}, 3, 0, "'bf16': true", 2e-2},
    {"text-fp16", "text", {1}, 6, 0, "'fp16': true", 5e-3},
    {"whole-texts-ipo", "whole-texts-ipo", {1, .env = {"SPIN_CPU_PRODUCTS=onednn"}}, 6},
    {"whole-texts-ipo-3-ranks", "whole-texts-ipo", {3}, 1, 2, "'gradient_checkpointing': true"},
    {"turns", "turns", {1, .separate_memory = true}, 4, 3},
    {"turns-3-ranks", "turns", {3}, 2},
    {"conversations-ipo-lora", "conversations-ipo-lora", {1}, 6, 0, "'gradient_checkpointing': true"},
    {"conversations-ipo-lora-3-ranks", "conversations-ipo-lora", {3}, 2, 3},
    {"long", "long", {1, 2}, 12},
    {"long-lora", "long-lora", {1, .env = {"SPIN_CPU_PRODUCTS=onednn"}}, 12},
};

static json_t *read_recorded(const char *name)
{
    g_autofree char *path = fixture_path("dpo/expected.json");
    g_autoptr(json_t) all = json_read_file(path, NULL);

    g_assert_nonnull(json_object_get(all, name));
    return json_incref(json_object_get(all, name));
}

static Trial *trial_of(const char *name, int micro_batch)
{
    g_autoptr(json_t) recorded = read_recorded(name);
    g_autofree char *root = fixture_path(".");
    const char *family = json_get_string(recorded, "family"), *data = json_get_string(recorded, "data");
    Trial *trial =
        trial_new(json_get_int(recorded, "global_batch_size"),
                  "{'task': 'dpo', 'model': {'from': '%s/families/%s/model'}, 'tokenizer': {'from': '%s/dpo'},"
                  " 'data': {'train': '%s/dpo/%s/train.jsonl', 'validation': '%s/dpo/%s/validation.jsonl',"
                  " 'shuffle': false}, 'args': {'per_device_train_batch_size': %d}}",
                  root, family, root, root, data, root, data, micro_batch);

    json_object_update_recursive(trial->train, json_object_get(recorded, "train"));
    if (json_get_bool(recorded, "has_adapter"))
        trial_edit(trial, "{'model': {'adapter': '%s/families/%s/adapter'}}", root, family);
    return trial;
}

/* A reward is a small difference of log-probabilities, so it is as exact as those are. */
static void assert_follows(const json_t *records, json_t *columns, double tolerance, bool is_fp32)
{
    const char *key;
    json_t *column;

    json_object_foreach (columns, key, column) {
        g_assert_cmpuint(json_array_size(records), ==, json_array_size(column));
        for (size_t i = 0; i < json_array_size(column) && (is_fp32 || !strstr(key, "accuracies")); i++) {
            const json_t *ours = json_object_get(json_array_get(records, i), key);
            double expected = json_number_value(json_array_get(column, i));
            double scale = strstr(key, "rewards/") ? 10 : fabs(expected);

            if (!json_is_number(ours) || fabs(json_number_value(ours) - expected) > tolerance * scale)
                g_error("%s of record %zu is %.9g, and TRL's is %.9g", key, i, json_number_value(ours), expected);
        }
    }
}

static void test_follows_trl(const void *data)
{
    const Case *c = data;
    g_autoptr(json_t) recorded = read_recorded(c->recorded);
    g_autoptr(Trial) trial = trial_of(c->recorded, c->micro_batch);

    trial_edit(trial, "{'args': {%s}}", c->args ?: "");
    trial_shard(trial, c->zero_stage, c->attempt.separate_memory, c->attempt.separate_memory);
    if (c->args && strstr(c->args, "fp16"))
        trial_edit(trial, "{'deepspeed': {'fp16': {'enabled': true, 'initial_scale_power': 10}}}");

    g_autoptr(Outcome) outcome = trial_run_to(trial, c->attempt, RANK_FINISHED);
    assert_follows(outcome->training, json_object_get(recorded, "training"), c->tolerance ?: 1e-5, !c->tolerance);
    assert_follows(outcome->evaluations, json_object_get(recorded, "evaluations"), c->tolerance ?: 1e-5, !c->tolerance);
    /* The model is still its own reference, to the last bit. */
    g_assert_cmpfloat(json_get_number(json_array_get(outcome->training, 0), "rewards/chosen"), ==, 0);
}

/*
 * Only the second answer of a pair goes without a prompt of its own, so sharing is right if the two can change places.
 * Phi-3's pairs have texts on both sides of the length at which its RoPE changes.
 */
static void test_sharing_changes_nothing(const void *family)
{
    g_autofree char *root = fixture_path("families");
    g_autoptr(Trial) straight = trial_of("text", 3), crossed = trial_of("text", 3);

    for (Trial *const *trial = (Trial *const[]){straight, crossed, NULL}; *trial; trial++)
        trial_edit(*trial, "{'model': {'from': '%s/%s/model'}, 'args': {'max_steps': 1}}", root, (const char *)family);
    trial_edit(crossed, "{'data': {'chosen': 'rejected', 'rejected': 'chosen'}}");

    g_autoptr(Outcome) one = trial_run_to(straight, (Attempt){1}, RANK_FINISHED);
    g_autoptr(Outcome) other = trial_run_to(crossed, (Attempt){1}, RANK_FINISHED);
    const char *const keys[][2] = {
        {"logps/chosen", "logps/rejected"}, {"logps/rejected", "logps/chosen"}, {"grad_norm", "grad_norm"}};

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        double expected = json_get_number(json_array_get(one->training, 0), keys[i][0]);

        g_assert_cmpfloat_with_epsilon(json_get_number(json_array_get(other->training, 0), keys[i][1]), expected,
                                       1e-5 * fabs(expected));
    }
}

static Trial *shuffled_trial(const char *name)
{
    Trial *trial = trial_of(name, 1);

    trial_edit(trial, "{'data': {'shuffle': true}, 'args': {'max_steps': 6, 'logging_steps': 2, 'save_steps': 3,"
                      " 'lr_scheduler_type': 'constant', 'eval_on_start': false}}");
    return trial;
}

static size_t count_notes(const Trial *trial)
{
    g_autofree char *pattern = g_build_filename(trial->folder, "*.reference-*", NULL);
    glob_t found = {0};

    glob(pattern, 0, NULL, &found);

    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void assert_same_end(const Trial *trial, const Outcome *outcome, const Trial *calm, const Outcome *expected)
{
    g_autoptr(GBytes) weights = trial_weights(trial), calm_weights = trial_weights(calm);

    g_assert_true(g_bytes_equal(weights, calm_weights));
    assert_same_records(outcome->training, expected->training,
                        json_array_size(expected->training) - json_array_size(outcome->training), 0);
    for (const char *const *key = (const char *const[]){"eval_loss", "eval_rewards/margins", NULL}; *key; key++)
        g_assert_cmpfloat(json_get_number(json_array_get(outcome->evaluations, 0), *key), ==,
                          json_get_number(json_array_get(expected->evaluations, 0), *key));
    g_assert_cmpfloat(
        json_get_number(json_array_get(outcome->training, 0), "rewards/chosen"), ==,
        json_get_number(json_array_get(expected->training, 3 - json_array_size(outcome->training)), "rewards/chosen"));
}

/* Each of these stops comes after one more batch of the reference, so the run ends only if none is lost. */
static void test_resumes_exactly(void)
{
    g_autoptr(Trial) calm = shuffled_trial("text"), trial = shuffled_trial("text");
    g_autoptr(Outcome) expected = trial_run_to(calm, (Attempt){3}, RANK_FINISHED);

    for (int batch = 0; batch < 5; batch++) {
        g_autoptr(Outcome) stopped = trial_run_to(trial, (Attempt){3, .upset = UPSET_STOP}, RANK_STOPPED);

        assert_column(stopped->saved_steps, NULL, "");
        g_assert_cmpuint(count_notes(trial), ==, 1);
    }

    g_autoptr(Outcome) first_step = trial_run_to(trial, (Attempt){3, .upset = UPSET_STOP}, RANK_STOPPED);
    assert_column(first_step->saved_steps, NULL, "1");
    g_assert_cmpuint(count_notes(trial), ==, 0);
    outcome_free(trial_run(trial, (Attempt){3, .resume = true, .upset = UPSET_KILL, .upset_at = 2, .victim = 1}));

    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){3, .resume = true}, RANK_FINISHED);
    assert_same_end(trial, outcome, calm, expected);
}

/* The first run meets a quarter of the pairs, so the second must go back to the starting weights for the others. */
static void test_edits(const void *name)
{
    g_autoptr(Trial) calm = shuffled_trial(name), trial = shuffled_trial(name);
    g_autoptr(Outcome) expected = trial_run_to(calm, (Attempt){1}, RANK_FINISHED);
    json_t *data = json_object_get(trial->train, "data");
    g_autoptr(json_t) validation = json_incref(json_object_get(data, "validation"));

    json_object_del(data, "validation");
    trial_edit(trial, "{'args': {'max_steps': 2}}");
    outcome_free(trial_run_to(trial, (Attempt){1}, RANK_FINISHED));
    json_object_set(data, "validation", validation);
    trial_edit(trial, "{'args': {'max_steps': 6}}");

    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){1, .resume = true}, RANK_FINISHED);
    assert_same_end(trial, outcome, calm, expected);
}

static void test_other_ranks(void)
{
    g_autoptr(Trial) calm = shuffled_trial("turns"), trial = shuffled_trial("turns");
    g_autoptr(Outcome) expected = trial_run_to(calm, (Attempt){1}, RANK_FINISHED);

    trial_shard(trial, 3, false, false);
    outcome_free(trial_run_to(trial, (Attempt){3, .upset = UPSET_STOP}, RANK_STOPPED));
    trial_edit(trial, "{'args': {'max_steps': 2}}");
    outcome_free(trial_run_to(trial, (Attempt){1}, RANK_FINISHED));
    trial_edit(trial, "{'args': {'max_steps': 6}}");

    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){2, .resume = true}, RANK_FINISHED);
    assert_same_records(outcome->training, expected->training, 1, 1e-5);
}

static void assert_resume_fails(Trial *trial, const char *cause)
{
    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){1, .resume = true}, RANK_FAILED);
    g_autoptr(json_t) errors = outcome_reports(outcome, 0, "error");

    g_assert_nonnull(strstr(json_get_string(json_array_get(errors, 0), "message"), cause));
}

/* Here the spec comes to name other weights, as when a user points `model.from` at a checkpoint. */
static void test_no_other_reference(void)
{
    g_autoptr(Trial) calm = shuffled_trial("text"), trial = shuffled_trial("text");
    g_autoptr(Outcome) expected = trial_run_to(calm, (Attempt){1}, RANK_FINISHED);

    trial_edit(trial, "{'args': {'max_steps': 4}}");
    outcome_free(trial_run_to(trial, (Attempt){1}, RANK_FINISHED));
    trial_edit(trial, "{'model': {'init': 'random'}, 'args': {'max_steps': 6}}");

    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){1, .resume = true}, RANK_FINISHED);
    assert_same_end(trial, outcome, calm, expected);
    trial_edit(trial, "{'data': {'max_length': 30}}");
    assert_resume_fails(trial, "no longer names the model that it started from");
}

/* Models that differ only in a few embeddings are common, as when those of special tokens have been mended. */
static void test_notes_of_a_similar_model(void)
{
    g_autoptr(Trial) trial = shuffled_trial("text");
    const char *model = json_get_string(json_object_get(trial->train, "model"), "from");
    g_autofree char *weights = g_build_filename(model, "model.safetensors", NULL);
    g_autofree char *config = g_build_filename(model, "config.json", NULL);
    g_autofree char *copy = g_build_filename(trial->folder, "similar", NULL);
    g_autofree char *copied_weights = g_build_filename(copy, "model.safetensors", NULL);
    g_autofree char *copied_config = g_build_filename(copy, "config.json", NULL), *bytes = NULL, *text = NULL;
    g_autoptr(Safetensors) file = safetensors_open(weights, NULL);
    const StoredTensor *matrix = safetensors_at(file, 0);
    size_t size;

    for (size_t i = 1; matrix->dimensions < 2; i++)
        matrix = safetensors_at(file, i);
    g_assert_true(g_file_get_contents(weights, &bytes, &size, NULL) && g_file_get_contents(config, &text, NULL, NULL));
    bytes[matrix->file_offset + matrix->elements + 4] ^= 1;
    g_assert_true(make_folder(copy, NULL) && g_file_set_contents(copied_weights, bytes, (gssize)size, NULL) &&
                  g_file_set_contents(copied_config, text, -1, NULL));

    const char *const edits[] = {"{}", "{'model': {'from': 'similar'}}", "{'args': {'bf16': true}}",
                                 "{'data': {'max_length': 30}}"};
    for (size_t i = 0; i < G_N_ELEMENTS(edits); i++) {
        trial_edit(trial, "%s", edits[i]);
        outcome_free(trial_run_to(trial, (Attempt){1, .upset = UPSET_STOP}, RANK_STOPPED));
        g_assert_cmpuint(count_notes(trial), ==, i + 1);
    }
}

static void test_checkpoint_of_another_task(void)
{
    g_autoptr(Trial) trial = shuffled_trial("text");

    trial_edit(trial, "{'task': 'causal_lm', 'data': {'completion': 'chosen'}, 'args': {'max_steps': 1}}");
    outcome_free(trial_run_to(trial, (Attempt){1}, RANK_FINISHED));
    trial_edit(trial, "{'task': 'dpo', 'data': {'completion': null}}");
    assert_resume_fails(trial, "name it as model.from");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_CASES("/dpo/follows-trl", cases, test_follows_trl);
    g_test_add_data_func("/dpo/sharing/gemma3", "gemma3", test_sharing_changes_nothing);
    g_test_add_data_func("/dpo/sharing/phi3", "phi3", test_sharing_changes_nothing);
    g_test_add_data_func("/dpo/sharing/qwen3", "qwen3", test_sharing_changes_nothing);
    g_test_add_func("/dpo/resumes-exactly", test_resumes_exactly);
    g_test_add_data_func("/dpo/edits/whole-model", "text", test_edits);
    g_test_add_data_func("/dpo/edits/adapter", "conversations-ipo-lora", test_edits);
    g_test_add_func("/dpo/other-ranks", test_other_ranks);
    g_test_add_func("/dpo/no-other-reference", test_no_other_reference);
    g_test_add_func("/dpo/notes-of-a-similar-model", test_notes_of_a_similar_model);
    g_test_add_func("/dpo/checkpoint-of-another-task", test_checkpoint_of_another_task);
    return g_test_run();
}
