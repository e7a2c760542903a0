/*
 * The loss alone is nearly blind to bugs. So these runs start from large weights, with a high learning rate and decay,
 * and compare the gradient's norm too, at every step. tests/reference/make_fixtures.py writes what they expect.
 */
#include <math.h>

#include "tests/unit/trainer/support/trial.h"

/* One of PyTorch's runs in a fixture, and what asks the engine for the same. */
typedef struct {
    const char *key, *edit;
    double loss_tolerance, norm_tolerance;
    bool rounds; /* to 16 bits, which can change a prediction */
    bool adapts; /* from the fixture's adapter */
} Recipe;

#define OPTIMIZER(type, more)                                                                                   \
    "{'deepspeed': {'optimizer': {'type': '" type "', 'params': {'lr': 'auto', 'betas': 'auto', 'eps': 'auto'," \
    " 'weight_decay': 'auto'" more "}}}}"

static const Recipe fp32 = {"fp32", "{}", 1e-5, 1e-5};
static const Recipe bf16 = {"bf16", "{'args': {'bf16': true}}", 3e-3, 2e-2, true};
/* It has three more bits than bf16. */
static const Recipe fp16 = {"fp16", "{'deepspeed': {'fp16': {'enabled': true, 'loss_scale': 1024}}}", 3e-3 / 8,
                            2e-2 / 8, true};
static const Recipe lora_fp32 = {"lora-fp32", "{}", 1e-5, 1e-5, .adapts = true};
static const Recipe lora_bf16 = {"lora-bf16", "{'args': {'bf16': true}}", 3e-3, 2e-2, true, true};
static const Recipe adamw_everywhere = {"adamw-everywhere", OPTIMIZER("AdamW", ""), 1e-5, 1e-5};
static const Recipe adam_l2 = {"adam-l2", OPTIMIZER("Adam", ", 'adam_w_mode': false"), 1e-5, 1e-5};

typedef struct {
    const char *name, *fixture;
    const Recipe *recipe;
    int micro_batch;
    Attempt attempt;
    int zero_stage; /* offloaded on a device with separate memory, without which one rank has nothing to move */
} Case;

static const Case cases[] = {
    {"fp32/1-rank", "gpt2", &fp32, 6, {1}},
    {"fp32/2-ranks", "gpt2", &fp32, 3, {2}},
    {"fp32/3-ranks", "gpt2", &fp32, 2, {3}},
    {"fp32/4-uneven-ranks", "gpt2", &fp32, 2, {4}},
    {"fp32/accumulated", "gpt2", &fp32, 4, {1}},
    {"fp32/accumulated-on-2-ranks", "gpt2", &fp32, 1, {2}},
    {"fp32/2-threads", "gpt2", &fp32, 6, {1, .threads = 2}},
    {"fp32/baseline-kernels", "gpt2", &fp32, 6, {1, .env = {"SPIN_CPU_ISA=baseline"}}},
    {"fp32/by-onednn", "gpt2", &fp32, 4, {1, .env = {"SPIN_CPU_PRODUCTS=onednn"}}},
    {"fp32/variant", "gpt2-variant", &fp32, 6, {1}},
    {"fp32/variant-on-3-ranks", "gpt2-variant", &fp32, 2, {3}},
    {"bf16/1-rank", "gpt2", &bf16, 6, {1}},
    {"bf16/2-ranks", "gpt2", &bf16, 3, {2}},
    {"bf16/3-ranks", "gpt2", &bf16, 2, {3}},
    {"bf16/by-onednn", "gpt2", &bf16, 4, {1, .env = {"SPIN_CPU_PRODUCTS=onednn"}}},
    {"bf16/by-onednn-on-avx2", "gpt2", &bf16, 6, {1, .env = {"SPIN_CPU_PRODUCTS=onednn ONEDNN_MAX_CPU_ISA=AVX2"}}},
    {"bf16/variant", "gpt2-variant", &bf16, 3, {2}},
    {"fp16/1-rank", "gpt2", &fp16, 6, {1}},
    {"fp16/variant-on-baseline-kernels", "gpt2-variant", &fp16, 6, {1, .env = {"SPIN_CPU_ISA=baseline"}}},
    {"decay/of-every-parameter", "gpt2", &adamw_everywhere, 6, {1}},
    {"decay/through-the-gradient", "gpt2", &adam_l2, 6, {1}},
    {"stage-1/1-rank", "gpt2", &fp32, 4, {1, .separate_memory = true}, 1},
    {"stage-1/2-ranks", "gpt2", &fp32, 3, {2}, 1},
    {"stage-1/3-ranks-accumulated", "gpt2-variant", &fp32, 1, {3}, 1},
    {"stage-2/1-rank", "gpt2", &fp32, 4, {1, .separate_memory = true}, 2},
    {"stage-2/2-ranks-accumulated", "gpt2", &fp32, 2, {2}, 2},
    {"stage-2/3-ranks", "gpt2", &fp32, 2, {3}, 2},
    {"stage-3/1-rank", "gpt2", &fp32, 4, {1, .separate_memory = true}, 3},
    {"stage-3/2-ranks-accumulated", "gpt2-variant", &fp32, 2, {2}, 3},
    {"stage-3/3-ranks", "gpt2", &fp32, 2, {3}, 3},
    {"stage-3/bf16-accumulated", "gpt2", &bf16, 2, {2}, 3},
    {"stage-3/fp16-accumulated", "gpt2", &fp16, 2, {2}, 3},
    /* In t5 and bert-old in fp16, and llama's adapter in bf16, rounding fills the tolerance: see compare_rounding.py.
     */
    {"families/llama3/fp16", "families/llama3", &fp16, 6, {1}},
    {"families/qwen3/fp16", "families/qwen3", &fp16, 6, {1}},
    {"families/gemma3/fp16", "families/gemma3", &fp16, 6, {1}},
    {"families/phi3/fp16", "families/phi3", &fp16, 6, {1}},
    {"families/flan-t5/fp16", "families/flan-t5", &fp16, 6, {1}},
    {"families/bert/fp16", "families/bert", &fp16, 6, {1}},
    {"families/roberta/fp16", "families/roberta", &fp16, 6, {1}},
    {"families/distilbert/fp16", "families/distilbert", &fp16, 6, {1}},
    {"families/modernbert/fp16", "families/modernbert", &fp16, 6, {1}},
    {"families/gpt2/lora/bf16", "families/gpt2", &lora_bf16, 6, {1}},
    {"families/llama3/lora/bf16", "families/llama3", &lora_bf16, 6, {1}},
    {"families/qwen3/lora/bf16", "families/qwen3", &lora_bf16, 6, {1}},
    {"families/gemma3/lora/bf16", "families/gemma3", &lora_bf16, 6, {1}},
    {"families/phi3/lora/bf16", "families/phi3", &lora_bf16, 6, {1}},
    {"families/t5/lora/bf16", "families/t5", &lora_bf16, 6, {1}},
    {"families/bert/lora/bf16", "families/bert", &lora_bf16, 6, {1}},
};

/* Each fixture of the first list runs in each way of the second. */
static const char *const families[] = {
    "llama",          "llama3",   "llama-biased", "mistral",     "qwen2",      "mistral-window",
    "qwen2-window",   "qwen3",    "gemma3",       "phi3",        "t5",         "flan-t5",
    "bert",           "bert-old", "roberta",      "xlm-roberta", "distilbert", "modernbert",
    "modernbert-old", NULL};
static const Case family_ways[] = {
    {"fp32/1-rank", NULL, &fp32, 6, {1}},
    {"fp32/3-ranks", NULL, &fp32, 2, {3}},
    {"bf16", NULL, &bf16, 6, {1}},
    {0},
};

static const char *const adapted_families[] = {
    "gpt2", "llama", "llama3",  "mistral-window", "qwen2-window", "qwen3",      "gemma3", "phi3",
    "t5",   "bert",  "roberta", "xlm-roberta",    "distilbert",   "modernbert", NULL};
static const Case adapted_ways[] = {
    {"lora/fp32/1-rank", NULL, &lora_fp32, 6, {1}},
    {"lora/fp32/3-ranks", NULL, &lora_fp32, 2, {3}},
    {0},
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
    Trial *trial = trial_new(json_get_int(fixture, "global_batch_size"),
                             "{'model': {'from': '%s/model'}, 'args': %s, 'data': {'shuffle': false}}", folder, args);

    if (json_object_get(fixture, "train")) {
        json_object_update_recursive(trial->train, json_object_get(fixture, "train"));
        trial_edit(trial, "{'data': {'train': '%s/../train.jsonl', 'validation': '%s/../validation.jsonl'}}", folder,
                   folder);
    } else {
        json_object_set(json_object_get(trial->train, "model"), "config", json_object_get(fixture, "config"));
        trial_edit(
            trial,
            "{'tokenizer': {'from': 'bytes'}, 'data': {'train': '%s/train.txt', 'validation': '%s/validation.txt'}}",
            folder, folder);
    }
    if (c->recipe->adapts) {
        json_object_set(trial->train, "lora", json_object_get(fixture, "lora"));
        trial_edit(trial, "{'model': {'adapter': '%s/adapter'}}", folder);
    }
    trial_edit(trial, "{'args': {'logging_steps': 1, 'per_device_train_batch_size': %d}}", c->micro_batch);
    trial_edit(trial, "%s", c->recipe->edit);
    if (c->zero_stage > 0)
        trial_shard(trial, c->zero_stage, c->attempt.separate_memory, c->attempt.separate_memory && c->zero_stage == 3);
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
    const json_t *expected = json_object_get(fixture, c->recipe->key);
    const json_t *evaluation = json_array_get(outcome->evaluations, 0);
    double loss = worst_error(outcome->training, expected, "loss");
    double norm = worst_error(outcome->training, expected, "grad_norm");
    double loss_tolerance = c->recipe->loss_tolerance, norm_tolerance = c->recipe->norm_tolerance;

    g_test_message("worst relative error: loss %.1e, grad_norm %.1e", loss, norm);
    g_assert_cmpfloat(loss, <=, loss_tolerance);
    g_assert_cmpfloat(norm, <=, norm_tolerance);
    g_assert_cmpfloat(worst_error(outcome->training, expected, "learning_rate"), <=, 1e-12);

    assert_column(outcome->evaluations, "eval_rows", "10");
    g_assert_cmpfloat(relative_error(json_get_number(evaluation, "eval_loss"), json_get_number(expected, "eval_loss")),
                      <=, loss_tolerance);
    g_assert_true(json_is_number(json_object_get(evaluation, "eval_accuracy")));
    g_assert_true(json_is_number(json_object_get(expected, "eval_accuracy")));
    if (!c->recipe->rounds)
        g_assert_cmpfloat(json_get_number(evaluation, "eval_accuracy"), ==, json_get_number(expected, "eval_accuracy"));
}

static void add_families(const char *const *names, const Case *ways)
{
    for (const char *const *name = names; *name; name++)
        for (const Case *way = ways; way->name; way++) {
            g_autofree char *path = g_strconcat("/follows-pytorch/families/", *name, "/", way->name, NULL);
            g_autofree char *fixture = g_build_filename("families", *name, NULL);
            Case c = *way;

            c.fixture = g_intern_string(fixture);
            g_test_add_data_func_full(path, g_memdup2(&c, sizeof c), test_follows, g_free);
        }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_strconcat("/follows-pytorch/", cases[i].name, NULL);

        g_test_add_data_func(path, &cases[i], test_follows);
    }
    add_families(families, family_ways);
    add_families(adapted_families, adapted_ways);
    return g_test_run();
}
