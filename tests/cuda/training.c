/* A few steps of a tiny model of each family, with dropout, on the GPU and on the CPU. */
#include <math.h>

#include "tests/unit/trainer/support/trial.h"

#define STEPS 3

typedef struct {
    const char *name, *edit;
    double loss_tolerance, norm_tolerance; /* the CPU's against PyTorch */
} Precision;

static const Precision fp32 = {"fp32", "{}", 1e-5, 1e-5};
static const Precision bf16 = {"bf16", "{'args': {'bf16': true}}", 3e-3, 2e-2};
static const Precision fp16 = {"fp16", "{'deepspeed': {'fp16': {'enabled': true, 'loss_scale': 1024}}}", 3e-3 / 8,
                               2e-2 / 8};

typedef struct {
    const char *fixture, *dropout;
} Family;

static const Family gpt2 = {"gpt2", "'attn_pdrop': 0.1, 'embd_pdrop': 0.1, 'resid_pdrop': 0.1"};
static const Family llama = {"llama3", "'attention_dropout': 0.1"};
static const Family qwen2 = {"qwen2", ""};
static const Family t5 = {"t5", "'dropout_rate': 0.1"};
static const Family flan_t5 = {"flan-t5", "'dropout_rate': 0.1"};
static const Family bert = {"bert", "'attention_probs_dropout_prob': 0.1, 'hidden_dropout_prob': 0.1"};
static const Family roberta = {"roberta", "'hidden_dropout_prob': 0.1"};
static const Family modernbert = {"modernbert", "'attention_dropout': 0.1, 'mlp_dropout': 0.1"};

typedef struct {
    const Family *family;
    const Precision *precision;
    int lora_base_bits; /* 0 without LoRA */
    bool on_turing;     /* if the GPU is emulated */
} Case;

static const Case cases[] = {
    {&gpt2, &fp32},       {&gpt2, &bf16},       {&gpt2, &fp16, .on_turing = true},
    {&llama, &fp32},      {&llama, &bf16},      {&llama, &bf16, 8},
    {&qwen2, &fp16},      {&t5, &fp32},         {&flan_t5, &bf16},
    {&bert, &fp32},       {&bert, &bf16},       {&gpt2, &fp32, 8},
    {&llama, &bf16, 4},   {&gpt2, &fp32, 4},    {&roberta, &fp32},
    {&modernbert, &fp32}, {&modernbert, &bf16},
};

/* A step has two micro-batches, the second of one row. */
static Trial *trial_for(const Case *c)
{
    g_autofree char *folder = fixture_path("families");
    g_autofree char *path = g_build_filename(folder, c->family->fixture, "expected.json", NULL);
    g_autoptr(json_t) fixture = json_read_file(path, NULL);
    Trial *trial = trial_new(3,
                             "{'model': {'from': '%s/%s/model', 'config': {%s}},"
                             " 'data': {'train': '%s/train.jsonl', 'validation': '%s/validation.jsonl'},"
                             " 'args': {'max_steps': %d, 'learning_rate': 1e-3, 'weight_decay': 0.1,"
                             " 'logging_steps': 1, 'per_device_train_batch_size': 2}}",
                             folder, c->family->fixture, c->family->dropout, folder, folder, STEPS);

    json_object_update_recursive(trial->train, json_object_get(fixture, "train"));
    trial_edit(trial, "%s", c->precision->edit);
    if (c->lora_base_bits) {
        json_object_set(trial->train, "lora", json_object_get(fixture, "lora"));
        trial_edit(trial, "{'lora': {'trainable_token_indices': %s}}",
                   c->family == &gpt2 ? "[23, 24, 5]" : "{'embed_tokens': [36, 23, 24], 'lm_head': [5, 23]}");
        trial_edit(trial,
                   "{'model': {'adapter': '%s/%s/adapter', 'load_in_%dbit': true},"
                   " 'args': {'gradient_checkpointing': true}}",
                   folder, c->family->fixture, c->lora_base_bits);
    }
    return trial;
}

static void assert_near(const json_t *records, const json_t *expected, const char *key, double tolerance)
{
    g_assert_cmpuint(json_array_size(records), ==, json_array_size(expected));
    g_assert_cmpuint(json_array_size(records), >, 0);
    for (size_t i = 0; i < json_array_size(records); i++) {
        double wanted = json_get_number(json_array_get(expected, i), key);
        double error = fabs(json_get_number(json_array_get(records, i), key) / wanted - 1);

        g_test_message("%s: relative error %.1e", key, error);
        g_assert_cmpfloat(error, <=, tolerance);
    }
}

static void test_follows_cpu(const void *data)
{
    const Case *c = data;
    g_autoptr(Trial) on_cpu = trial_for(c);
    g_autoptr(Trial) on_gpu = trial_for(c);
    g_autoptr(Outcome) expected = trial_run_to(on_cpu, (Attempt){1}, RANK_FINISHED);
    g_autoptr(Outcome) outcome = trial_run_to(
        on_gpu, (Attempt){1, .on_gpu = true, .env = {c->on_turing ? "SPIN_EMULATED_GPU=75" : NULL}}, RANK_FINISHED);

    assert_near(outcome->training, expected->training, "loss", c->precision->loss_tolerance);
    assert_near(outcome->training, expected->training, "grad_norm", c->precision->norm_tolerance);
    assert_near(outcome->evaluations, expected->evaluations, "eval_loss", c->precision->loss_tolerance);
}

static void test_no_bf16_on_turing(void)
{
    g_autoptr(Trial) trial = trial_for(&(Case){&gpt2, &bf16});
    g_autoptr(Outcome) outcome =
        trial_run_to(trial, (Attempt){1, .on_gpu = true, .env = {"SPIN_EMULATED_GPU=75"}}, RANK_FAILED);
    g_autoptr(json_t) errors = outcome_reports(outcome, 0, "error");

    g_assert_cmpint(json_get_int(json_array_get(errors, 0), "code"), ==, SPIN_ERROR_INPUT);
    g_assert_true(g_pattern_match_simple("*bf16*fp16*", json_get_string(json_array_get(errors, 0), "message")));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *bits = g_strdup_printf("-lora-in-%d-bits", cases[i].lora_base_bits);
        g_autofree char *path = g_strconcat("/training/", cases[i].family->fixture, "/", cases[i].precision->name,
                                            cases[i].lora_base_bits ? bits : NULL, NULL);

        g_test_add_data_func(path, &cases[i], test_follows_cpu);
    }
    g_test_add_func("/emulated/no-bf16-on-turing", test_no_bf16_on_turing);
    return g_test_run();
}
