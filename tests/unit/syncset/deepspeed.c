/* What a DeepSpeed config becomes, and how one is refused. */
#include "syncset/spec/spec.h"
#include "tests/unit/test_folder.h"

#define ADAM(params) "optimizer: {type: Adam, params: {" params "}}"
#define SCHEDULER(type, params) "scheduler: {type: " type ", params: {" params "}}"

/* On two ranks. */
static Specs *read_spec(const char *deepspeed, const char *args, GError **error)
{
    g_autoptr(Specs) specs = specs_new();
    g_autofree char *yaml = g_strdup_printf("apiVersion: spin/v1\nkind: SyncSet\nmetadata: {name: a}\nspec:\n"
                                            "  ranks: 2\n  train:\n    model: {config: {}}\n    data: {train: text}\n"
                                            "    deepspeed: %s\n    args: {%s}\n",
                                            deepspeed, args);

    return specs_add_yaml(specs, "job.yaml", test_folder(), yaml, strlen(yaml), error) ? g_steal_pointer(&specs) : NULL;
}

static json_t *canonical(const char *deepspeed, const char *args)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Specs) specs = read_spec(deepspeed, args, &error);

    g_assert_no_error(error);

    g_autoptr(SyncSet) set = codec_decode(&syncset_codec, ((SyncSet *)specs->syncsets->pdata[0])->json, &error);
    g_assert_no_error(error);
    return json_incref(json_object_get(json_object_get(set->json, "spec"), "train"));
}

static void assert_same(const json_t *a, const json_t *b)
{
    g_autofree char *one = json_dumps(a, JSON_SORT_KEYS), *other = json_dumps(b, JSON_SORT_KEYS);

    g_assert_cmpstr(one, ==, other);
}

static void assert_refused(const char *deepspeed, const char *args, const char *pattern)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(read_spec(deepspeed, args, &error));
    g_assert_error(error, SPIN_ERROR, SPIN_ERROR_INPUT);
    if (!g_pattern_match_simple(pattern, error->message))
        g_assert_cmpstr(error->message, ==, pattern);
}

static void test_arguments(void)
{
#define MICRO "per_device_train_batch_size: "
#define ACCUMULATION "gradient_accumulation_steps: "
    static const struct {
        const char *config, *args, *means;
    } cases[] = {
        {"{train_batch_size: auto, train_micro_batch_size_per_gpu: auto, " ACCUMULATION "auto}", MICRO "3", MICRO "3"},
        {"{train_batch_size: 24, train_micro_batch_size_per_gpu: 4}", "", MICRO "4, " ACCUMULATION "3"},
        {"{train_batch_size: 24, " ACCUMULATION "2}", "", MICRO "6, " ACCUMULATION "2"},
        {"{train_batch_size: 24, train_micro_batch_size_per_gpu: auto}", MICRO "2", MICRO "2, " ACCUMULATION "6"},
        {"{train_batch_size: 2.4e1}", "", MICRO "12"},
        {"{train_batch_size: 5}", "", MICRO "3"},
        {"{train_micro_batch_size_per_gpu: 4, " ACCUMULATION "5}", MICRO "4", MICRO "4, " ACCUMULATION "5"},
        {"{gradient_clipping: 0}", "", "max_grad_norm: 0"},
        {"{gradient_clipping: 2}", "max_grad_norm: 2.0", "max_grad_norm: 2"},
        {"{}", "max_grad_norm: 3", "max_grad_norm: 3"},
        {"{" ADAM("lr: '2e-5', betas: [0.8, 0.9], eps: 1e-6, weight_decay: 0") "}", "",
         "learning_rate: 0.00002, adam_beta1: 0.8, adam_beta2: 0.9, adam_epsilon: 1e-6"},
        {"{" ADAM("lr: auto, betas: auto") "}", "adam_beta2: 0.5", "adam_beta2: 0.5"},
        {"{" ADAM("") "}", "", "learning_rate: 1e-3"},
        {"{" ADAM("") "}", "learning_rate: 2", "learning_rate: 2"},
        {"{" ADAM("lr: 1") ", " SCHEDULER("WarmupLR", "warmup_max_lr: 2, warmup_num_steps: 0") "}", "",
         "learning_rate: 2, lr_scheduler_type: constant_with_warmup"},
        {"{" SCHEDULER("WarmupDecayLR", "warmup_max_lr: auto, warmup_num_steps: auto") "}", "warmup_ratio: 0.5",
         "warmup_ratio: 0.5"},
        {"{" SCHEDULER("WarmupCosineLR", "") "}", "", "lr_scheduler_type: cosine, warmup_steps: 1000"},
        {"{bf16: true}", "", "bf16: true"},
        {"{bfloat16: {enabled: true}, fp16: {enabled: true}}", "", "bf16: true"},
        {"{bf16: {enabled: auto}, fp16: auto}", "", ""},
        {"{bf16: {enabled: auto}, fp16: {enabled: auto}}", "bf16: true", "bf16: true"},
        {"{bf16: false, fp16: {loss_scale: 0}, amp: {enabled: true, opt_level: O1}}", "", "bf16: true"},
        {"{sparse_attention: null, elasticity: {enabled: false}, zero_optimization: {}, optimizer: {}}", "", ""},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) resolved = canonical(cases[i].config, cases[i].args), plain = canonical("", cases[i].means);

        assert_same(json_object_get(resolved, "args"), json_object_get(plain, "args"));
    }
}

static void test_refusals(void)
{
    static const struct {
        const char *config, *args, *message;
    } cases[] = {
        {"{gradient_clipping: 2}", "max_grad_norm: 1",
         "job.yaml:9:36: spec.train.deepspeed.gradient_clipping: 2.0 disagrees with args.max_grad_norm, which is 1.0*"},
        {"{" ADAM("betas: [0.9, 0.95]") "}", "adam_beta2: 0.999", "*betas: 0.95 disagrees with args.adam_beta2*"},
        {"{bf16: false}", "bf16: true", "*bf16.enabled: false disagrees with args.bf16*"},
        {"{fp16: true}", "bf16: true", "*fp16.enabled: this disagrees with args.bf16*"},
        {"{fp16: true, bf16: auto}", "bf16: true", "*fp16.enabled: this disagrees with args.bf16*"},
        {"{fp16: auto, bf16: true}", "fp16: true", "*bf16.enabled: this disagrees with args.fp16*"},
        {"{fp16: true, bf16: true}", "fp16: true", "*bf16.enabled: this disagrees with args.fp16*"},
        {"{fp16: {enabled: true, loss_scale: 1e-60}}", "", "*fp16.loss_scale: expected 0*"},
        {"{fp16: auto, bf16: auto}", "bf16: true, fp16: true", "*args.fp16: give this or bf16, not both"},
        {"{train_batch_size: 9, " ACCUMULATION "2}", MICRO "2", "*train_batch_size: 9 is not *2 × 2 × 2 = 8*"},
        {"{train_batch_size: 9}", MICRO "2", "*train_batch_size: 9 is not a multiple of the micro batch*"},
        {"{train_batch_size: 9}", ACCUMULATION "2", "*train_batch_size: 9 is not a multiple of gradient_acc*"},
        {"{train_batch_size: 0}", "", "*train_batch_size: expected a whole number from 1 to *, not 0"},
        {"{optimizer: {params: {max_coeff: 1}, type: Lamb}}", "", "*optimizer.type: \"Lamb\" is not supported*"},
        {"{optimizer: {params: {lr: 1}}}", "", "*optimizer: \"type\" is missing"},
        {"{" ADAM("amsgrad: true") "}", "", "*optimizer.params.amsgrad: this is not supported yet"},
        {"{" ADAM("betas: [1, 0.9]") "}", "", "*betas: expected a number from 0 to *, not 1"},
        {"{" SCHEDULER("OneCycle", "") "}", "", "*scheduler.type: \"OneCycle\" is not supported*"},
        {"{" SCHEDULER("WarmupLR", "") "}", "lr_scheduler_type: cosine", "*WarmupLR disagrees with args.lr_sch*"},
        {"{" SCHEDULER("WarmupLR", "total_num_steps: 5") "}", "", "*total_num_steps: WarmupLR has no such parameter"},
        {"{" SCHEDULER("WarmupLR", "warmup_num_steps: 5") "}", "warmup_ratio: 0.1", "*args.warmup_ratio gives*"},
        {"{zero_optimization: {stage: 4}}", "", "*stage: expected a whole number from 0 to 3, not 4"},
        {"{zero_optimization: {stage: auto}}", "", "*stage: no argument stands for it*"},
        {"{zero_optimization: {offload_param: {device: nvme}}}", "", "*device: \"nvme\" is not supported*"},
        {"{zero_optimisation: {}}", "", "*unknown key \"zero_optimisation\"; did you mean \"zero_optimization\"?"},
        {"{sparse_attention: {mode: fixed}}", "", "*sparse_attention: this is not supported yet"},
        {"{}", "deepspeed: {}", "*args.deepspeed: spec.train.deepspeed is the same setting; keep one"},
        {"missing.json", "", "job.yaml:9:16: spec.train.deepspeed: /*/missing.json: No such file or directory"},
        {".", "", "*: Is a directory"},
        {"/dev/zero", "", "*a config is at most 1 MiB"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_refused(cases[i].config, cases[i].args, cases[i].message);
}

static void write_config(const char *text)
{
    g_autofree char *path = g_build_filename(test_folder(), "ds.json", NULL);

    g_assert_true(g_file_set_contents(path, text, -1, NULL));
}

static void test_files(void)
{
    g_autoptr(json_t) inlined = canonical("{train_batch_size: 4}", "");

    write_config("\xEF\xBB\xBF{\r\n\t\"train_batch_size\": 2,\r\n\t\"train_batch_size\": 4, \"steps_per_print\": 1}");
    g_autoptr(json_t) beside = canonical("ds.json", ""), among = canonical("", "deepspeed: ds.json");
    g_autoptr(Specs) specs = read_spec("ds.json", "", NULL);
    assert_same(beside, inlined);
    assert_same(among, inlined);
    g_assert_cmpuint(specs->notes->len, ==, 2);
    g_assert_true(g_pattern_match_simple("*/ds.json: line 3: duplicate *the later one counts", specs->notes->pdata[0]));
    g_assert_true(g_pattern_match_simple("*/ds.json: steps_per_print has no effect in Spin", specs->notes->pdata[1]));

    write_config("{\"fp16\": {\"enabled\": 1}}");
    assert_refused("ds.json", "", "job.yaml:9:16: spec.train.deepspeed: /*/ds.json: fp16.enabled: expected true or*");
    write_config("{\n\"bf16\": true,\n}");
    assert_refused("ds.json", "", "*/ds.json:3:1: not JSON: *");
    write_config("[]");
    assert_refused("ds.json", "", "*/ds.json: expected a map of keys and values, not []");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/deepspeed/arguments", test_arguments);
    g_test_add_func("/deepspeed/refusals", test_refusals);
    g_test_add_func("/deepspeed/files", test_files);
    return g_test_run();
}
