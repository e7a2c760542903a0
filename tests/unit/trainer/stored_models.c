/* Models' folders that are damaged, unusual, or do not quite match the spec. */
#include <unistd.h>

#include "syncset/checkpoint/safetensors.h"
#include "tests/unit/trainer/data_scratch.h"
#include "tests/unit/trainer/support/trial.h"
#include "trainer/model/config.h"
#include "trainer/prepare/prepare.h"

#define CAUSAL "task: causal_lm, data: {train: rows.jsonl, text: text}"
#define SEQ2SEQ "task: seq2seq, data: {train: rows.jsonl, text: text, target: second}"
#define THREE_LABELS "task: classification, data: {train: rows.jsonl, text: text, label: relation}"
#define WEIGHTS "model/model.safetensors"

static void copy_file(const char *folder, const char *name, const char *to)
{
    g_autofree char *path = g_build_filename(folder, name, NULL), *content = NULL;
    size_t bytes = 0;

    g_assert_true(g_file_get_contents(path, &content, &bytes, NULL));
    put_bytes(to, content, bytes);
}

/* Into "model" of the test's folder. */
static void copy_fixture(const char *name)
{
    g_autofree char *families = fixture_path("families"), *from = g_build_filename(families, name, "model", NULL);
    g_autoptr(GDir) folder = g_dir_open(from, 0, NULL);

    g_assert_true(remove_tree(in_scratch("model"), NULL));
    for (const char *file; (file = g_dir_read_name(folder));) {
        g_autofree char *to = g_build_filename("model", file, NULL);

        copy_file(from, file, to);
    }
    copy_file(families, "validation.jsonl", "rows.jsonl");
}

/* Writes the weights again. Those that match `pattern` are multiplied by `factor`, and take `name` if there is one. */
static void rewrite_tensors(const char *pattern, const char *name, float factor)
{
    g_autoptr(Safetensors) file = safetensors_open(in_scratch(WEIGHTS), NULL);
    g_autofree StoredTensor *kept = g_new(StoredTensor, safetensors_count(file));
    g_autofree float *factors = g_new0(float, safetensors_count(file));
    size_t count = 0;

    for (size_t i = 0; i < safetensors_count(file); i++) {
        bool matches = g_pattern_match_simple(pattern, safetensors_at(file, i)->name);

        kept[count] = *safetensors_at(file, i);
        kept[count].name = matches && name ? name : kept[count].name;
        factors[count] = matches ? factor : 1;
        count += factors[count] != 0;
    }

    g_autoptr(SafetensorsWriter) writer = safetensors_writer_new(in_scratch("rewritten"), kept, count, NULL);

    for (size_t i = 0; i < count; i++) {
        g_autofree float *values = g_new0(float, kept[i].elements);

        g_assert_true(safetensors_read(file, &kept[i], 0, kept[i].elements, values, NULL));
        for (int64_t k = 0; k < kept[i].elements; k++)
            values[k] *= factors[i];
        g_assert_true(safetensors_writer_add(writer, values, kept[i].elements, NULL));
    }
    g_assert_true(safetensors_writer_finish(writer, &(Blob){0}, NULL));
    g_assert_no_errno(rename(in_scratch("rewritten"), in_scratch(WEIGHTS)));
}

static void rename_tensor(const char *from, const char *to)
{
    rewrite_tensors(from, to, 1);
}

static void drop_tensors(const char *pattern)
{
    rewrite_tensors(pattern, NULL, 0);
}

static Prepared *prepare(const char *task, const char *config, GError **error)
{
    g_autoptr(GError) spec_error = NULL;
    g_autofree char *yaml = g_strdup_printf("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: a},"
                                            " spec: {train: {%s, model: {from: model, config: {%s}}}}}",
                                            task, config);
    g_autoptr(SyncSet) set = syncset_from_yaml(yaml, test_folder(), &spec_error);

    g_assert_no_error(spec_error);
    return train_prepare(set->train, in_scratch("blobs"), error);
}

static void assert_refused(const char *task, const char *config, const char *words)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(prepare(task, config, &error));
    assert_refusal(&error, SPIN_ERROR_INPUT, words);
}

/* Compares the notes about the model, each with a ";" after it. Returns whether the head is tied. */
static bool assert_notes(const char *task, const char *config, const char *expected)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Prepared) prepared = prepare(task, config, &error);
    g_autoptr(GString) notes = g_string_new(NULL);

    g_assert_no_error(error);
    for (size_t i = 0; i < prepared->notes->len; i++)
        if (g_str_has_prefix(prepared->notes->pdata[i], "model: "))
            g_string_append_printf(notes, "%s;", (char *)prepared->notes->pdata[i] + strlen("model: "));
    g_assert_cmpstr(notes->str, ==, quoted(expected));
    return json_get_bool(prepared->config, "tie_word_embeddings");
}

static void test_damaged(void)
{
    copy_fixture("llama");
    assert_notes(CAUSAL, "", "");
    assert_refused(CAUSAL, "intermediate_size: 32",
                   "model.safetensors: 'model.layers.0.mlp.gate_proj.weight' is [24, 16], but the configuration needs "
                   "[32, 16]; in a spec, check model.config");
    drop_tensors("model.layers.1.mlp.up_proj.weight");
    assert_refused(CAUSAL, "",
                   WEIGHTS " has no tensor 'model.layers.1.mlp.up_proj.weight'; in a spec, check model.config");
    g_assert_no_errno(truncate(in_scratch(WEIGHTS), 9000));
    assert_refused(CAUSAL, "", WEIGHTS " is cut short: it has 9000 bytes");
    assert_refused(CAUSAL, "", "; copy or download that file again");
    g_assert_no_errno(rename(in_scratch(WEIGHTS), in_scratch("model/pytorch_model.bin")));
    assert_refused(CAUSAL, "", "only as pytorch_model.bin");

    copy_fixture("llama3");
    assert_refused(CAUSAL, "mlp_bias: true", ".safetensors and the other shards have no tensor");
    g_assert_no_errno(unlink(in_scratch("model/model-00002-of-00003.safetensors")));
    assert_refused(CAUSAL, "", "has no model-00002-of-00003.safetensors, a shard that");
    g_assert_no_errno(unlink(in_scratch("model/model.safetensors.index.json")));
    assert_refused(CAUSAL, "", "has shards, but not the model.safetensors.index.json");
    g_assert_no_errno(symlink("../../blobs/gone", in_scratch(WEIGHTS)));
    assert_refused(CAUSAL, "", WEIGHTS " is a link that leads nowhere");
    g_assert_no_errno(rename(in_scratch(WEIGHTS), in_scratch("model/config.json")));
    assert_refused(CAUSAL, "", "config.json is a link that leads nowhere");
}

static void test_vocabulary_of_another_model(void)
{
    copy_fixture("llama");
    assert_notes(CAUSAL, "vocab_size: 50", "");

    g_autoptr(json_t) config = json_read_file(in_scratch("model/config.json"), NULL);

    json_object_set_new(config, "vocab_size", json_integer(50));
    g_assert_no_errno(json_dump_file(config, in_scratch("model/config.json"), 0));
    assert_notes(CAUSAL, "",
                 "config.json has a vocab_size of 50, but the weights beside it have 40 embeddings, so one of them may "
                 "be of another model; the missing ones start at the mean row;");
}

static void test_unused_tensors(void)
{
    copy_fixture("llama-biased");
    assert_notes(CAUSAL, "mlp_bias: false",
                 "the configuration has no use for 6 of the stored tensors, such as "
                 "'model.layers.0.mlp.down_proj.bias';");
}

static void test_ties(void)
{
    copy_fixture("t5");
    g_assert_true(assert_notes(SEQ2SEQ, "", ""));
    rename_tensor("shared.weight", "decoder.embed_tokens.weight");
    g_assert_true(assert_notes(SEQ2SEQ, "", ""));
    rename_tensor("decoder.embed_tokens.weight", "lm_head.weight");
    g_assert_true(assert_notes(SEQ2SEQ, "", ""));
    assert_refused(SEQ2SEQ, "tie_word_embeddings: false", "no tensor 'shared.weight'");

    copy_fixture("flan-t5");
    g_assert_false(
        assert_notes(SEQ2SEQ, "", "the stored lm_head.weight differs from the embeddings, so they are not tied;"));
    g_assert_true(assert_notes(SEQ2SEQ, "tie_word_embeddings: true",
                               "the configuration has no use for 1 of the stored tensors, such as 'lm_head.weight';"));
}

static void test_task_heads(void)
{
    copy_fixture("bert");
    assert_notes(THREE_LABELS, "", "");

    g_autoptr(json_t) config = json_read_file(in_scratch("model/config.json"), NULL);

    model_set_labels(config, (const char *[]){"ENTAILMENT", "NEUTRAL", "CONTRADICTION", NULL});
    g_assert_no_errno(json_dump_file(config, in_scratch("model/config.json"), 0));
    assert_notes(THREE_LABELS, "label2id: {entailment: 0, neutral: 1, contradiction: 2}", "");
    assert_notes(
        THREE_LABELS, "label2id: null",
        "'contradiction' has another id in the stored config.json, but the stored classifier is kept as it is, "
        "so it mistakes those labels for each other;");
    copy_fixture("bert-old");
    assert_notes(THREE_LABELS, "", "classifier starts at random, because the stored one has 2 labels, not 3;");
    drop_tensors("classifier.weight");
    assert_refused(THREE_LABELS, "", "no tensor 'classifier.weight'");
    rename_tensor("classifier.bias", "cls.predictions.bias");
    drop_tensors("pooler.*");
    assert_notes(THREE_LABELS, "",
                 "bert.pooler.dense starts at random, because the stored model has none;"
                 "classifier starts at random, because the stored model has none;");
}

static void test_specs_that_do_not_fit(void)
{
    copy_fixture("t5");
    assert_refused(CAUSAL, "",
                   "train.task is causal_lm, but a t5 model is for seq2seq; set train.task to that, or use a model "
                   "whose model_type is: gpt2, llama, mistral, ministral, qwen2");
    assert_refused(THREE_LABELS, "", "a t5 model is for seq2seq");
    copy_fixture("mistral");
    assert_notes(THREE_LABELS, "", "score starts at random, because the stored model has none;");
    assert_notes("data: {train: rows.jsonl, text: text, max_length: 49}", "", "");
    assert_notes(CAUSAL, "", "");
}

static double validation_loss(const char *args)
{
    g_autoptr(Trial) trial = trial_new(8,
                                       "{'task': 'seq2seq', 'model': {'from': '%s'}, 'args': {'do_train': false, %s},"
                                       " 'data': {'validation': '%s', 'text': 'text', 'target': 'second'}}",
                                       in_scratch("model"), args, in_scratch("rows.jsonl"));
    g_autoptr(Outcome) outcome = trial_run_to(trial, (Attempt){1}, RANK_FINISHED);

    return json_get_number(json_array_get(outcome->evaluations, 0), "eval_loss");
}

/* Its MLPs give some hundreds of thousands, as Flan-T5's do. */
static void test_loud_t5_in_fp16(void)
{
    copy_fixture("t5");
    rewrite_tensors("*.DenseReluDense.*", NULL, 300);

    double expected = validation_loss("'fp16': false");

    g_assert_cmpfloat(expected, >, 1);
    g_assert_cmpfloat_with_epsilon(validation_loss("'fp16': true"), expected, expected * 1e-3);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/stored-models/damaged", test_damaged);
    g_test_add_func("/stored-models/unused-tensors", test_unused_tensors);
    g_test_add_func("/stored-models/ties", test_ties);
    g_test_add_func("/stored-models/task-heads", test_task_heads);
    g_test_add_func("/stored-models/specs-that-do-not-fit", test_specs_that_do_not_fit);
    g_test_add_func("/stored-models/loud-t5-in-fp16", test_loud_t5_in_fp16);
    g_test_add_func("/stored-models/vocabulary-of-another-model", test_vocabulary_of_another_model);
    return g_test_run();
}
