/* The cache against passes that have none, batches against single texts, the choice of tokens, and
 * generation_config.json. */
#include <math.h>

#include "tests/unit/trainer/support/separate_device.h"
#include "trainer/device/cpu/cpu.h"
#include "trainer/inference/generator.h"
#include "trainer/model/config.h"
#include "trainer/parallel/parameters.h"

#define VOCABULARY 61
#define LONGEST 600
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
#define GEMMA3                                                                                          \
    "{'model_type': 'gemma3_text', 'num_hidden_layers': 2, 'hidden_size': 32, 'intermediate_size': 40," \
    " 'head_dim': 8, 'sliding_window': 9, 'sliding_window_pattern': 2, 'initializer_range': 0.2}"
/* Texts of more than `length` tokens have other frequencies. */
#define PHI3(length)                                                                                        \
    "{'model_type': 'phi3', 'num_hidden_layers': 2, 'hidden_size': 16, 'intermediate_size': 24,"            \
    " 'num_attention_heads': 4, 'initializer_range': 0.2, 'original_max_position_embeddings': " #length "," \
    " 'rope_scaling': {'type': 'longrope', 'short_factor': [1, 1], 'long_factor': [2, 5], 'attention_factor': 1.1}}"
#define T5                                                                                        \
    "{'model_type': 't5', 'num_layers': 2, 'd_model': 24, 'd_kv': 8, 'd_ff': 40, 'num_heads': 2," \
    " 'relative_attention_num_buckets': 8, 'relative_attention_max_distance': 16}"

#define BERT                                                                                     \
    "{'model_type': 'bert', 'num_hidden_layers': 2, 'hidden_size': 24, 'intermediate_size': 40," \
    " 'num_attention_heads': 2, 'max_position_embeddings': 600, 'initializer_range': 0.2}"

typedef struct {
    const char *name, *config;
    int prompt;
    bool separate_memory;
} CacheCase;

static const CacheCase cache_cases[] = {
    {"gpt2/wide-head", "{'model_type': 'gpt2', 'n_layer': 1, 'n_embd': 1040, 'n_inner': 8, 'n_head': 1}", 2},
    {"llama/heads-of-several-tasks",
     "{'model_type': 'llama', 'num_hidden_layers': 1, 'hidden_size': 36, 'intermediate_size': 8, 'head_dim': 64,"
     " 'num_attention_heads': 18, 'num_key_value_heads': 3, 'initializer_range': 0.1}",
     20},
    {"gpt2/one-token", GPT2, 1},
    {"gpt2/in-pieces", GPT2, LONGEST - ADDED},
    {"llama/in-pieces", LLAMA, LONGEST - ADDED},
    {"gemma3/in-pieces", GEMMA3, LONGEST - ADDED},
    {"phi3/grows-long", PHI3(20), 9},
    {"phi3/grows-long-in-pieces", PHI3(590), LONGEST - ADDED},
    {"phi3/long-from-a-later-piece", PHI3(530), LONGEST - ADDED},
    {"t5/one-token", T5, 1},
    {"t5/long", T5, LONGEST - ADDED},
    {"t5/separate-memory", T5, 9, true},
};

static Parameters *place_at_random(const Model *model, const Tape *tape, Device *device)
{
    Parameters *parameters = parameters_new(model, tape, (Sharding){.world_size = 1});

    g_assert_true(parameters_attach(parameters, device, NULL));
    for (size_t i = 0; i < model->weights->len; i++)
        g_assert_true(parameters_load_weight(parameters, i, &(Origin){0}, NULL));
    return parameters;
}

/* A model with random weights on a device. */
typedef struct {
    Model *model;
    Tape *measured;
    Parameters *parameters;
    PlacedModel placed;
} Subject;

static Subject subject_new(const char *config_text, bool separate_memory)
{
    g_autoptr(json_t) config = resolve(config_text);
    Subject s = {model_new(config)};

    s.placed = (PlacedModel){s.model, (separate_memory ? separate_device_open : cpu_device_open)(1, NULL)};
    s.measured = predictor_measure(s.model, TYPE_F32);
    s.parameters = place_at_random(s.model, s.measured, s.placed.device);
    return s;
}

static void subject_clear(Subject *s)
{
    parameters_free(s->parameters);
    tape_free(s->measured);
    device_close(s->placed.device);
    model_free(s->model);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Subject, subject_clear)

static const float *next_logits(Predictor *predictor, int slot)
{
    do
        g_assert_true(predictor_step(predictor, NULL));
    while (!predictor_logits(predictor, slot));
    return predictor_logits(predictor, slot);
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

static void losses_with_cache(const CacheCase *c, double *losses)
{
    g_auto(Subject) subject = subject_new(c->config, c->separate_memory);
    g_autoptr(Predictor) predictor = predictor_new(&subject.placed, (PredictorSize){1, LONGEST, ADDED}, NULL);
    int32_t ids[LONGEST];

    for (int i = 0; i < LONGEST; i++)
        ids[i] = token_at(i);

    int slot = predictor_admit(predictor, (Prompt){ids, c->prompt}, ids[c->prompt - 1]);

    g_assert_cmpint(predictor_choices(predictor), ==, VOCABULARY);
    for (int i = 0; i < ADDED; i++) {
        losses[i] = loss_of(next_logits(predictor, slot), ids[c->prompt + i]);
        predictor_feed(predictor, slot, ids[c->prompt + i]);
    }
}

static void test_cached_equals_uncached(const void *data)
{
    const CacheCase *c = data;
    g_autoptr(json_t) config = resolve(c->config);
    double cached[ADDED];

    losses_with_cache(c, cached);

    /* In training a row's length counts its last token, which is only a target. */
    json_t *longest_short = json_object_get(config, "original_max_position_embeddings");
    json_integer_set(longest_short, json_integer_value(longest_short) + 1);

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

static void count_multiplications(Device *device)
{
    static Kernels counting;

    counting = cpu_kernels = *device->kernels;
    counting.matmul = count_matmul;
    device->kernels = &counting;
}

static int64_t multiplications_of_last_token(const char *config_text, int prompt, int added)
{
    g_auto(Subject) subject = subject_new(config_text, false);
    g_autoptr(Predictor) predictor = predictor_new(&subject.placed, (PredictorSize){4, LONGEST, LONGEST}, NULL);
    int slot = predictor_admit(predictor, (Prompt){(int32_t[LONGEST]){0}, prompt}, 0);

    count_multiplications(subject.placed.device);
    for (int i = 0; i <= added; i++) {
        multiplications = 0;
        next_logits(predictor, slot);
        predictor_feed(predictor, slot, 0);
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

/* Batches. */

#define PROMPTS 40
#define SHARED_START 20

typedef struct {
    int32_t ids[PROMPTS][LONGEST];
    Completion rows[PROMPTS];
} Prompts;

/* Half begin alike, some are equal, and one is longer than a pass. */
static Prompts *prompts_new(void)
{
    Prompts *p = g_new(Prompts, 1);

    for (int row = 0; row < PROMPTS; row++) {
        int32_t count = row == 7 ? LONGEST - ADDED : 1 + token_at(row % 35);

        for (int i = 0; i < count; i++)
            p->ids[row][i] = token_at(row % 2 && i < SHARED_START ? i : row % 34 * LONGEST + i);
        p->rows[row] = (Completion){{p->ids[row], count, count / 2},
                                    1 + token_at(row) % ADDED,
                                    row,
                                    g_array_new(false, false, sizeof(int32_t))};
    }
    return p;
}

static void prompts_free(Prompts *p)
{
    for (int row = 0; row < PROMPTS; row++)
        g_array_unref(p->rows[row].ids);
    g_free(p);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Prompts, prompts_free)

static GenerationSettings sampling_settings(void)
{
    GenerationSettings settings = {{1.3, true, 1, 0, 1, 5}, .end_tokens = g_array_new(false, false, sizeof(int32_t))};

    g_array_append_vals(settings.end_tokens, ((int32_t[]){3, 11, 40}), 3);
    return settings;
}

static void complete(const Subject *subject, int batch_size, Completion *rows, size_t count)
{
    g_auto(GenerationSettings) settings = sampling_settings();
    g_autoptr(Generator) generator = generator_new(subject->placed, batch_size);

    g_assert_true(generator_complete(generator, &settings, rows, count, (PassWatcher){0}, NULL));
}

/* The draws show a fault in the logits that their maximum would hide. Padding is what a GPU gets. */
static void test_batches_equal_single_texts(const void *config)
{
    g_autoptr(Prompts) alone = prompts_new();
    g_auto(Subject) plain = subject_new(config, false), subject = subject_new(config, true);
    int ended = 0, cached = 0;

    for (int row = 0; row < PROMPTS; row++)
        complete(&plain, 1, &alone->rows[row], 1);
    for (int batch_size = 0; batch_size <= 6; batch_size += 3) {
        g_autoptr(Prompts) together = prompts_new();

        subject.placed.device->plans_shapes[TYPE_F32] = batch_size == 6;
        complete(&subject, batch_size, together->rows, PROMPTS);
        for (const Completion *a = alone->rows, *b = together->rows; a < alone->rows + PROMPTS; a++, b++) {
            g_assert_cmpmem(a->ids->data, a->ids->len * sizeof(int32_t), b->ids->data, b->ids->len * sizeof(int32_t));
            g_assert_cmpint(a->finish, ==, b->finish);
            ended += b->finish == FINISH_END_TOKEN;
            cached += b->cached_tokens >= SHARED_START;
        }
    }
    g_assert_true(ended > 10 && ended < 3 * PROMPTS - 10);
    g_assert_true(subject.model->family->kind->is_causal ? cached > 20 : cached == 0);
}

/* They grow long in the same pass, and are then more than a pass can read. */
static void test_texts_grow_long_together(void)
{
    enum {
        TEXTS = 8,
        SHORT = 200
    };
    g_auto(Subject) subject = subject_new(PHI3(200), false);
    g_autoptr(Prompts) alone = prompts_new(), together = prompts_new();
    int grown = 0;

    for (int row = 0; row < TEXTS; row++) {
        for (int i = 0; i < SHORT; i++)
            alone->ids[row][i] = together->ids[row][i] = token_at(i < SHORT - 9 ? i : row * SHORT + i);
        alone->rows[row].prompt.count = together->rows[row].prompt.count = SHORT - 1;
        alone->rows[row].most_tokens = together->rows[row].most_tokens = ADDED;
        complete(&subject, 1, &alone->rows[row], 1);
    }
    complete(&subject, TEXTS, together->rows, TEXTS);
    for (const Completion *a = alone->rows, *b = together->rows; a < alone->rows + TEXTS; a++, b++) {
        grown += a->ids->len > 3;
        g_assert_cmpmem(a->ids->data, a->ids->len * sizeof(int32_t), b->ids->data, b->ids->len * sizeof(int32_t));
    }
    g_assert_cmpint(grown, >=, 4);
}

static void keep_logits(void *context, size_t index, const float *logits, int32_t count)
{
    memcpy((float *)context + 2 * index, logits, count * sizeof(float));
}

static void test_labels_in_batches(void)
{
    g_autoptr(Prompts) p = prompts_new();
    g_auto(Subject) subject = subject_new(BERT, true);
    g_autoptr(Generator) generator = generator_new(subject.placed, 0);
    Prompt prompts[PROMPTS];
    float together[PROMPTS][2], alone[2];

    for (int row = 0; row < PROMPTS; row++)
        prompts[row] = p->rows[row].prompt;
    subject.placed.device->plans_shapes[TYPE_F32] = true;
    g_assert_true(generator_classify(generator, prompts, PROMPTS, keep_logits, together, NULL));
    g_assert_cmpfloat(fabsf(together[0][0] - together[1][0]), >, 1e-3);
    for (int row = 0; row < PROMPTS; row++) {
        g_assert_true(generator_classify(generator, &prompts[row], 1, keep_logits, alone, NULL));
        g_assert_cmpfloat_with_epsilon(together[row][0], alone[0], 1e-5);
        g_assert_cmpfloat_with_epsilon(together[row][1], alone[1], 1e-5);
    }
}

/* A text costs what it costs alone: nothing is padded, and nothing is computed after its end. */
static void test_batches_waste_nothing(void)
{
    g_autoptr(Prompts) alone = prompts_new(), together = prompts_new();
    g_auto(Subject) subject = subject_new(T5, false);

    count_multiplications(subject.placed.device);
    multiplications = 0;
    for (int row = 0; row < PROMPTS; row++)
        complete(&subject, 1, &alone->rows[row], 1);
    multiplications = -multiplications;
    complete(&subject, 8, together->rows, PROMPTS);
    g_assert_cmpint(multiplications, ==, 0);
}

static bool count_boundary(void *count)
{
    return ++*(int *)count;
}

static bool run_with_hooks(void *model, HeadFunction head, Tape *tape, const Batch *batch, Pass pass, GError **error)
{
    int boundaries = 0;

    pass.hooks = (TapeHooks){count_boundary, &boundaries};
    model_run(model, head, tape, batch, pass);
    g_assert_cmpint(boundaries, ==, tape->schedules[false].segments - 1);
    return true;
}

/* ZeRO counts on it, also where the encoder has nothing to read. */
static void test_every_pass_crosses_every_boundary(void)
{
    g_autoptr(Prompts) p = prompts_new();
    g_auto(Subject) subject = subject_new(T5, false);

    subject.placed.run = run_with_hooks;
    subject.placed.context = subject.model;
    complete(&subject, 0, p->rows, 6);
    g_assert_cmpuint(p->rows[0].ids->len + p->rows[1].ids->len, >, 2);
}

/* Choosing. */

#define CHOICES 5
#define DRAWS 20000

static const float chances[CHOICES] = {0.1F, 0.4F, 0.05F, 0.3F, 0.15F};

static void assert_frequencies(SamplingRules rules, const double *weights)
{
    g_autoptr(TokenSampler) sampler = token_sampler_new(rules, CHOICES, 0);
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
    g_autoptr(TokenSampler) sampler = token_sampler_new((SamplingRules){.repetition_penalty = 2}, 3, 0);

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
    g_test_add_data_func("/generate/batches-equal-single-texts/gpt2", GPT2, test_batches_equal_single_texts);
    g_test_add_data_func("/generate/batches-equal-single-texts/llama", LLAMA, test_batches_equal_single_texts);
    g_test_add_data_func("/generate/batches-equal-single-texts/gemma3", GEMMA3, test_batches_equal_single_texts);
    g_test_add_data_func("/generate/batches-equal-single-texts/t5", T5, test_batches_equal_single_texts);
    g_test_add_data_func("/generate/batches-equal-single-texts/phi3", PHI3(35), test_batches_equal_single_texts);
    g_test_add_func("/generate/texts-grow-long-together", test_texts_grow_long_together);
    g_test_add_func("/generate/labels-in-batches", test_labels_in_batches);
    g_test_add_func("/generate/batches-waste-nothing", test_batches_waste_nothing);
    g_test_add_func("/generate/every-pass-crosses-every-boundary", test_every_pass_crosses_every_boundary);
    g_test_add_func("/generate/sampling", test_sampling);
    g_test_add_func("/generate/repetition-penalty", test_repetition_penalty);
    g_test_add_func("/generate/settings", test_settings);
    return g_test_run();
}
