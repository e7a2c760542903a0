/* Arguments as they are pasted from Transformers and TRL, and specs with several faults. */
#include "syncset/spec/spec.h"

#define MODEL "model: {from: m}, "
#define DATA "data: {train: t, validation: v}, "
#define ARGS(text) MODEL DATA "args: {" text "}"
#define WITH_DATA(data, args) MODEL "data: {train: t, validation: v, " data "}, args: {" args "}"

static Specs *read_train(const char *train, GError **error)
{
    g_autofree char *yaml =
        g_strdup_printf("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: a}, spec: {train: {%s}}}", train);
    Specs *specs = specs_new();

    specs_add_yaml(specs, "a.yaml", "/", yaml, strlen(yaml), error);
    return specs;
}

static char *canonical(const char *train, guint notes)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Specs) specs = read_train(train, &error);

    g_assert_no_error(error);
    g_assert_cmpuint(specs->notes->len, ==, notes);

    g_autoptr(SyncSet) set = codec_decode(&syncset_codec, ((SyncSet *)specs->syncsets->pdata[0])->json, &error);
    g_assert_no_error(error);
    return json_dumps(set->json, JSON_SORT_KEYS);
}

static void test_same_meaning(void)
{
    static const struct {
        const char *pasted, *own;
        guint notes;
    } cases[] = {
        {ARGS("'tf32': None, 'eval_steps': None, 'bf16': False, 'deepspeed': None, 'fsdp': None"), ARGS("")},
        {ARGS("report_to: None"), ARGS("report_to: []")},
        {ARGS("warmup_steps: 0.1"), ARGS("warmup_ratio: 0.1")},
        {ARGS("save_steps: 5.0, data_seed: 42, lr_scheduler_kwargs: {}"), ARGS("save_steps: 5")},
        {ARGS("accelerator_config: {split_batches: false, even_batches: true}, ddp_timeout: 1800"), ARGS("")},
        {ARGS("ddp_timeout: 60, of_a_later_release: null, another: [], a_third: false"), ARGS(""), 4},
        {ARGS("use_cache: false, use_caches_2: false, use_cached_x: null"), ARGS(""), 2},
        {ARGS("activation_checkpointing: yes, gradient_checkpointing: true"), ARGS("gradient_checkpointing: true")},
        {ARGS("max_length: 64, packing: true"), WITH_DATA("max_length: 64, packing: true", "")},
        {ARGS("dataset_text_field: text, eos_token: <EOS_TOKEN>"), ARGS("")},
        {ARGS("dataset_text_field: body, chat_template_path: t.jinja"),
         WITH_DATA("text: body, chat_template: t.jinja", "")},
        {ARGS("eos_token: <end>"), ARGS("") ", tokenizer: {special_tokens: {eos_token: <end>}}"},
        {ARGS("assistant_only_loss: true, completion_only_loss: true"), ARGS("assistant_only_loss: true")},
        {ARGS("assistant_only_loss: false, completion_only_loss: true"), WITH_DATA("score: unprompted", "")},
        {ARGS("sortish_sampler: false, predict_with_generate: false, generation_max_length: 9"), ARGS("")},
        {ARGS("") ", lora: {'target_modules': {'q', 'v'}}", ARGS("") ", lora: {target_modules: [q, v]}"},
        {ARGS("assistant_only_loss: false, completion_only_loss: null"), WITH_DATA("score: unprompted", "")},
        {ARGS("assistant_only_loss: false, completion_only_loss: false"), WITH_DATA("score: all", "")},
        {ARGS("train_sampling_strategy: sequential"), WITH_DATA("shuffle: false", "")},
        {ARGS("warmup_steps: 0.1, deepspeed: {scheduler: {type: WarmupLR, params: {warmup_num_steps: auto}}}"),
         ARGS("warmup_ratio: 0.1, deepspeed: {scheduler: {type: WarmupLR}}")},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *pasted = canonical(cases[i].pasted, cases[i].notes), *own = canonical(cases[i].own, 0);

        g_assert_cmpstr(pasted, ==, own);
    }
}

/* A fault leaves its field out, which must not make a rule report another. */
static void test_each_fault_has_one_line(void)
{
    static const struct {
        const char *train, *lines;
    } cases[] = {
        {ARGS("bf61: false"), "did you mean \"bf16\""},
        {ARGS("eval_on_start: false, eval_on_strat: false"), "did you mean \"eval_on_start\""},
        {ARGS("seed=2, deepspeed: {zero_optimization: {stage:2}}"), "\"seed=2\"\n\"stage:2\""},
        {ARGS("of_a_later_release: 0"), "unknown key"},
        {ARGS("save_steps: 2.5, warmup_steps: -1"), "a share of the run below 1\nis not between 0"},
        {ARGS("eval_steps: often, load_best_model_at_end: true"), "eval_steps"},
        {ARGS("save_strategy: best"), "save_strategy: one validation"},
        {ARGS("early_stopping_patience: 0, early_stopping_threshold: 1"), "early_stopping_patience: 0"},
        {ARGS("early_stopping_threshold: 1"), "goes with early_stopping_patience"},
        {ARGS("metric_for_best_model: f1"), "causal_lm has no F1"},
        {ARGS("lr_scheduler_type: wsd, lr_scheduler_kwargs: {num_decay_steps: 1}"), "\"wsd\" is not supported"},
        {ARGS("lr_scheduler_type: warmup_stable_decay, lr_scheduler_kwargs: {min_lr: 0}"),
         "goes with the lr_scheduler_type cosine_with_min_lr\nneeds num_decay_steps"},
        {ARGS("lr_scheduler_type: cosine_with_min_lr"), "needs one of min_lr and min_lr_rate"},
        {ARGS("lr_scheduler_type: cosine_with_min_lr, lr_scheduler_kwargs: {min_lr: 0.1}"), "above the learning_rate"},
        {ARGS("learning_rate: fast, deepspeed: {optimizer: {type: Adam, params: {lr: 1}}}"), "\"fast\""},
        {ARGS("deepspeed: {optimizer: {type: SGD, params: {momentum: 1}}, fp16: 2}"), "\"SGD\"\nfp16.enabled"},
        {ARGS("train_sampling_strategy: group_by_length"), "it can be random or sequential"},
        {ARGS("accelerator_config: {split_batches: true}, loss_type: dft"),
         "split_batches\nloss_type: \"dft\" is not supported"},
        {WITH_DATA("max_length: 8", "max_length: 9"), "means \"train.data.max_length: 9\", but the spec has 8"},
        {WITH_DATA("score: last", "assistant_only_loss: false"), "the spec has last"},
        {WITH_DATA("score: all", "completion_only_loss: true"), "train.data.score is all"},
        {ARGS("assistant_only_loss: true, completion_only_loss: false"), "assistant_only_loss only the assistant's"},
        {ARGS("assistant_only_loss: maybe"), "assistant_only_loss: expected true or false"},
        {ARGS("lora_r: 8, model_name_or_path: m"), "its place is train.lora.r\nits place is train.model.from"},
        {ARGS("") ", lora: {'peft_type': <PeftType.LORA: 'LORA'>, 'r': 4}", "how Python prints an enum"},
        {ARGS("seed: x") ", lora: {r: 0, rank_pattern: {q: 0}, alpha_pattern: {'*': 1}, layers_to_transform: [a], "
                         "layers_pattern: '(', trainable_token_indices: all}",
         "seed\nlora.r:\nrank_pattern\nalpha_pattern\nlayers_to_transform\nlayers_pattern\ntrainable_token_indices"},
        {ARGS("do_train: false, do_eval: false"), "nothing to do"},
        {MODEL "data: {train: t}, args: {do_train: false}", "false trains nothing"},
        {MODEL "data: {train: t, valdation: v}, args: {eval_steps: 1}", "did you mean \"validation\""},
        {"model: m, data: {train: [[]]}, args: {bf16: true, fp16: true}", "model: expected\ntrain[0]\nor bf16"},
        {ARGS("") ", samples: {prompts: hello}", "a list of 1 to 16 prompts"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;

        specs_free(read_train(cases[i].train, &error));

        g_auto(GStrv) said = g_strsplit(error ? error->message : "", "\n", -1);
        g_auto(GStrv) expected = g_strsplit(cases[i].lines, "\n", -1);
        bool matches = g_strv_length(said) == g_strv_length(expected);

        for (int line = 0; matches && expected[line]; line++)
            matches = strstr(said[line], expected[line]);
        if (!matches)
            g_assert_cmpstr(error ? error->message : "", ==, cases[i].lines);
    }
}

static void test_faults_are_bounded(void)
{
    g_autoptr(GString) train = g_string_new(MODEL DATA "args: {");
    g_autoptr(GError) error = NULL;

    for (int i = 0; i < 20000; i++)
        g_string_append_printf(train, "key%d: 1, ", i);
    g_string_append(train, "}");

    specs_free(read_train(train->str, &error));
    g_assert_cmpuint(strlen(error->message), <, 10000);
    g_assert_true(g_str_has_suffix(error->message, "\nthere are more errors than these"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/pasted-args/same-meaning", test_same_meaning);
    g_test_add_func("/pasted-args/each-fault-has-one-line", test_each_fault_has_one_line);
    g_test_add_func("/pasted-args/faults-are-bounded", test_faults_are_bounded);
    return g_test_run();
}
