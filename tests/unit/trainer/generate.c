/* The cache against passes that have none, the choice of tokens, and generation_config.json. */
#include <math.h>

#include "tests/unit/trainer/support/separate_device.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/generate/predictor.h"
#include "trainer/generate/settings.h"
#include "trainer/model/config.h"
#include "trainer/parallel/parameters.h"

#define VOCABULARY 61
#define LONGEST 300
#define ADDED 24

static json_t *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_t *value = json_loads(quoted, 0, NULL);

    g_assert_nonnull(value);
    return value;
}

static json_t *resolve(const char *text)
{
    g_autoptr(json_t) overrides = parse(text);
    g_autoptr(GError) error = NULL;
    json_t *config = model_config_resolve(NULL, overrides, &(Vocabulary){VOCABULARY, 1}, &error);

    g_assert_no_error(error);
    return config;
}

#define GPT2 "{'model_type': 'gpt2', 'n_layer': 2, 'n_embd': 24, 'n_head': 2, 'initializer_range': 0.2}"
#define LLAMA                                                                                     \
    "{'model_type': 'llama', 'num_hidden_layers': 2, 'hidden_size': 32, 'intermediate_size': 40," \
    " 'num_attention_heads': 4, 'num_key_value_heads': 2, 'initializer_range': 0.2}"
#define T5                                                                                        \
    "{'model_type': 't5', 'num_layers': 2, 'd_model': 24, 'd_kv': 8, 'd_ff': 40, 'num_heads': 2," \
    " 'relative_attention_num_buckets': 8, 'relative_attention_max_distance': 16}"

typedef struct {
    const char *name, *config;
    int prompt;
    bool separate_memory;
} CacheCase;

static const CacheCase cache_cases[] = {
    {"gpt2/one-token", GPT2, 1}, {"gpt2/in-pieces", GPT2, LONGEST - ADDED}, {"llama/in-pieces", LLAMA, LONGEST - ADDED},
    {"t5/one-token", T5, 1},     {"t5/long", T5, LONGEST - ADDED},          {"t5/separate-memory", T5, 9, true},
};

static Parameters *place_at_random(const Model *model, const Tape *tape, Device *device)
{
    Parameters *parameters = parameters_new(model, tape, (Sharding){.world_size = 1});

    g_assert_true(parameters_attach(parameters, device, NULL));
    for (size_t i = 0; i < model->weights->len; i++)
        g_assert_true(parameters_load_weight(parameters, i, &(Origin){0}, NULL));
    return parameters;
}

static int32_t token_at(int position)
{
    return (int32_t)(random_derive(7, position) % VOCABULARY);
}

static double loss_of(const float *logits, int32_t target)
{
    double total = 0;

    for (int i = 0; i < VOCABULARY; i++)
        total += exp((double)logits[i] - logits[target]);
    return log(total);
}

/* Of the token at `end`, by the pass that evaluates in training. A decoder reads those from `prompt` - 1 on. */
static double loss_without_cache(Model *model, Tape *tape, int prompt, int end)
{
    bool is_causal = model->family->kind->is_causal;
    int32_t text = is_causal ? end : prompt, answer = end - prompt + 1;
    int32_t ids[LONGEST], targets[LONGEST], positions[LONGEST], row_of[LONGEST] = {0};
    Batch batch = {.rows = {1, text, text, 0, (int32_t[]){0, text}, row_of, positions},
                   .ids = ids,
                   .answer_rows = {1, answer, answer, 0, (int32_t[]){0, answer}, row_of, positions},
                   .answer_ids = ids + prompt - 1,
                   .targets = targets};
    Score score = {0};

    for (int i = 0; i < LONGEST; i++) {
        ids[i] = token_at(i);
        positions[i] = i;
        targets[i] = i + 1 == (is_causal ? text : answer) ? token_at(end) : NO_TARGET;
    }
    model_run(model, head_loss, tape, &batch, (Pass){.score = &score});
    return score.loss;
}

static void losses_with_cache(const CacheCase *c, const json_t *config, double *losses)
{
    g_autoptr(Model) model = model_new(config);
    g_autoptr(Device) device = (c->separate_memory ? separate_device_open : cpu_device_open)(1, NULL);
    int32_t ids[LONGEST];

    for (int i = 0; i < LONGEST; i++)
        ids[i] = token_at(i);

    g_autoptr(Predictor) predictor = predictor_new(model, (Prompt){ids, .count = c->prompt}, ADDED - 1);
    G_GNUC_UNUSED g_autoptr(Parameters) parameters = place_at_random(model, predictor_tape(predictor), device);

    g_assert_true(predictor_attach(predictor, device, NULL));
    g_assert_cmpint(predictor_choices(predictor), ==, VOCABULARY);
    for (int i = 0; i < ADDED; i++) {
        const float *logits =
            (i == 0 ? predictor_read_prompt : predictor_read_token)(predictor, ids[c->prompt + i - 1], NULL);

        losses[i] = loss_of(logits, ids[c->prompt + i]);
    }
}

static void test_cached_equals_uncached(const void *data)
{
    const CacheCase *c = data;
    g_autoptr(json_t) config = resolve(c->config);
    double cached[ADDED];

    losses_with_cache(c, config, cached);

    g_autoptr(Model) model = model_new(config);
    g_autoptr(Device) device = cpu_device_open(1, NULL);
    g_autoptr(Tape) tape = model_measure(model, head_loss, &(TrainArgs){0}, (BatchExtent){LONGEST, LONGEST}, false);
    G_GNUC_UNUSED g_autoptr(Parameters) parameters = place_at_random(model, tape, device);

    g_assert_true(tape_attach(tape, device, NULL));
    for (int i = 0; i < ADDED; i++)
        g_assert_cmpfloat_with_epsilon(cached[i], loss_without_cache(model, tape, c->prompt, c->prompt + i), 2e-5);
}

static Kernels cpu_kernels;
static int64_t multiplications;

static void count_matmul(Device *device, const MatmulArgs *args)
{
    g_assert_cmpint(args->c.rows, >, 0);
    multiplications += args->c.rows * args->c.columns * args->a.columns;
    cpu_kernels.matmul(device, args);
}

static int64_t multiplications_of_last_token(const char *config_text, int prompt, int added)
{
    g_autoptr(json_t) config = resolve(config_text);
    g_autoptr(Model) model = model_new(config);
    Kernels counting;
    g_autoptr(Device) device = cpu_device_open(1, NULL);
    const int32_t ids[LONGEST] = {0};
    g_autoptr(Predictor) predictor = predictor_new(model, (Prompt){ids, .count = prompt}, added);
    G_GNUC_UNUSED g_autoptr(Parameters) parameters = place_at_random(model, predictor_tape(predictor), device);

    counting = cpu_kernels = *device->kernels;
    counting.matmul = count_matmul;
    device->kernels = &counting;
    g_assert_true(predictor_attach(predictor, device, NULL) && predictor_read_prompt(predictor, 0, NULL));
    for (int i = 0; i < added; i++) {
        multiplications = 0;
        g_assert_nonnull(predictor_read_token(predictor, 0, NULL));
    }
    return multiplications;
}

/* So an encoder runs once, and its keys are projected once. */
static void test_matmuls_do_not_grow(void)
{
    for (const char *const *config = (const char *[]){GPT2, LLAMA, T5, NULL}; *config; config++) {
        int64_t early = multiplications_of_last_token(*config, 1, 1);

        g_assert_cmpint(early, >, 0);
        g_assert_cmpint(multiplications_of_last_token(*config, 50, 20), ==, early);
    }
}

/* Choosing. */

#define CHOICES 5
#define DRAWS 20000

static const float chances[CHOICES] = {0.1F, 0.4F, 0.05F, 0.3F, 0.15F};

static void assert_frequencies(SamplingRules rules, const double *weights)
{
    g_autoptr(TokenSampler) sampler = token_sampler_new(rules, CHOICES);
    float logits[CHOICES];
    double counts[CHOICES] = {0}, total = 0;

    for (int i = 0; i < CHOICES; i++) {
        logits[i] = 100 + logf(chances[i]);
        total += weights[i];
    }
    for (int i = 0; i < DRAWS; i++)
        counts[token_sampler_next(sampler, logits)]++;
    for (int i = 0; i < CHOICES; i++) {
        double p = weights[i] / total;

        g_assert_cmpfloat(fabs(counts[i] - DRAWS * p), <=, 4 * sqrt(DRAWS * p * (1 - p)));
    }
}

static void test_sampling(void)
{
    assert_frequencies((SamplingRules){1, false}, (double[]){0, 1, 0, 0, 0});
    assert_frequencies((SamplingRules){1, true, 1, 0, 1}, (double[]){10, 40, 5, 30, 15});
    assert_frequencies((SamplingRules){1, true, 1, 50, 1}, (double[]){10, 40, 5, 30, 15});
    assert_frequencies((SamplingRules){1, true, 0.5, 0, 1}, (double[]){100, 1600, 25, 900, 225});
    assert_frequencies((SamplingRules){1, true, 1e-30, 0, 1}, (double[]){0, 1, 0, 0, 0});
    assert_frequencies((SamplingRules){1, true, 1, 2, 1}, (double[]){0, 40, 0, 30, 0});
    assert_frequencies((SamplingRules){1, true, 1, 0, 0.8}, (double[]){0, 40, 0, 30, 15});
    assert_frequencies((SamplingRules){1, true, 1, 0, 0}, (double[]){0, 1, 0, 0, 0});
    /* Top-p is a share of what the temperature and top-k leave. */
    assert_frequencies((SamplingRules){1, true, 1, 3, 0.8}, (double[]){0, 40, 0, 30, 0});
    assert_frequencies((SamplingRules){1, true, 0.5, 0, 0.8}, (double[]){0, 1600, 0, 900, 0});
}

static void test_repetition_penalty(void)
{
    g_autoptr(TokenSampler) sampler = token_sampler_new((SamplingRules){.repetition_penalty = 2}, 3);

    token_sampler_note(sampler, 0);
    g_assert_cmpint(token_sampler_next(sampler, (float[]){3, 1, 1}), ==, 0);
    g_assert_cmpint(token_sampler_next(sampler, (float[]){3, 2, 2}), ==, 1);
    g_assert_cmpint(token_sampler_next(sampler, (float[]){-2, -2, -3}), ==, 2);
}

/* Settings. */

static bool read_settings(GenerationSettings *settings, const char *stored_text, const char *overrides_text,
                          GError **error)
{
    g_autoptr(json_t) config = resolve(GPT2), stored = parse(stored_text), overrides = parse(overrides_text);

    return generation_settings_read(settings, config, stored, overrides, error);
}

static void assert_json(const json_t *value, const char *expected_text)
{
    g_autoptr(json_t) expected = parse(expected_text);

    g_assert_true(json_equal(value, expected));
}

static void test_settings(void)
{
    g_auto(GenerationSettings) plain = {0}, layered = {0}, greedy = {0}, bad = {0};
    g_autoptr(GError) error = NULL;

    g_assert_true(read_settings(&plain, "{'num_beams': 1, 'min_length': 0, 'top_k': null, '_x': 2}", "{}", NULL));
    g_assert_false(plain.choice.samples);
    g_assert_cmpmem(plain.end_tokens->data, plain.end_tokens->len * sizeof(int32_t), (int32_t[]){1}, sizeof(int32_t));
    assert_json(plain.not_honoured, "[]");

    g_assert_true(read_settings(&layered,
                                "{'do_sample': true, 'temperature': 0.6, 'top_p': 0.9, 'eos_token_id': [3, 4],"
                                " 'num_beams': 4, 'forced_bos_token_id': 0, 'novel': 'x', 'suppress_tokens': []}",
                                "{'top_p': 0.5}", NULL));
    g_assert_true(layered.choice.samples && layered.choice.temperature == 0.6 && layered.choice.top_p == 0.5);
    g_assert_cmpint(layered.choice.top_k, ==, 50);
    g_assert_cmpmem(layered.end_tokens->data, layered.end_tokens->len * sizeof(int32_t), ((int32_t[]){3, 4}),
                    2 * sizeof(int32_t));
    assert_json(layered.not_honoured, "['num_beams', 'forced_bos_token_id', 'novel']");

    g_assert_true(read_settings(&greedy, "{'do_sample': true, 'temperature': 0}", "{'do_sample': false}", NULL));
    g_assert_false(read_settings(&bad, "{'do_sample': true, 'temperature': 0}", "{}", &error));
    g_assert_cmpstr(error->message, ==, "temperature must be a number above 0");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cache_cases); i++) {
        g_autofree char *path = g_strconcat("/generate/cached-equals-uncached/", cache_cases[i].name, NULL);

        g_test_add_data_func(path, &cache_cases[i], test_cached_equals_uncached);
    }
    g_test_add_func("/generate/matmuls-do-not-grow", test_matmuls_do_not_grow);
    g_test_add_func("/generate/sampling", test_sampling);
    g_test_add_func("/generate/repetition-penalty", test_repetition_penalty);
    g_test_add_func("/generate/settings", test_settings);
    return g_test_run();
}
