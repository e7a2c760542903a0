#include "trainer/loop/samples.h"

#include "syncset/base/files.h"
#include "syncset/protocol/input_names.h"
#include "trainer/inference/generator.h"
#include "trainer/tokenizer/decoder.h"

CODEC(sample_prompt_codec, SamplePrompt,
      MEMBERS(REQUIRED(SamplePrompt, text), REQUIRED(SamplePrompt, ids), REQUIRED(SamplePrompt, most_tokens)));
CODEC(sample_prompts_codec, SamplePrompts,
      MEMBERS(REQUIRED(SamplePrompts, prompts, .of = &sample_prompt_codec), REQUIRED(SamplePrompts, end_of_text)));

struct Samples {
    SamplePrompts *input;
    GenerationSettings settings;
    Decoder *decoder;
};

void samples_free(Samples *samples)
{
    g_clear_pointer(&samples->input, sample_prompts_free);
    generation_settings_clear(&samples->settings);
    g_clear_pointer(&samples->decoder, decoder_free);
    g_free(samples);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Samples, samples_free)

static json_t *read_input(const char *inputs, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(inputs, name, NULL);

    return file_size(path) < 0 ? json_object() : json_read_file(path, error);
}

Samples *samples_open(const char *inputs, const json_t *config, GError **error)
{
    g_autoptr(Samples) samples = g_new0(Samples, 1);
    g_autoptr(json_t) prompts = read_input(inputs, INPUT_SAMPLES, error);
    g_autoptr(json_t) stored = prompts ? read_input(inputs, INPUT_ASSETS "/generation_config.json", error) : NULL;
    g_autoptr(json_t) tokenizer = stored ? read_input(inputs, INPUT_TOKENIZER, error) : NULL;
    g_autoptr(json_t) greedy = json_pack("{s:b}", "do_sample", false);

    if (!tokenizer || !(samples->input = sample_prompts_decode(prompts, error)) ||
        !(samples->decoder = decoder_new(tokenizer, error)) ||
        !generation_settings_read(&samples->settings, config, stored, greedy, error)) {
        g_prefix_error(error, "train.samples: ");
        return NULL;
    }
    if (samples->settings.end_tokens->len == 0 && samples->input->end_of_text != UNSET)
        g_array_append_vals(samples->settings.end_tokens, &(int32_t){(int32_t)samples->input->end_of_text}, 1);
    return g_steal_pointer(&samples);
}

int64_t samples_cache_bytes(const SamplePrompts *input, const Model *model, const TrainArgs *args)
{
    bool is_causal = model->kind->is_causal;
    NumberType type = args->bf16 || args->fp16 ? TYPE_BF16 : TYPE_F32; /* Only its size counts. */
    PredictorSize size = {(int)input->prompts->len};

    FOR_EACH (SamplePrompt, prompt, input->prompts) {
        size.text = MAX(size.text, (int32_t)prompt->ids->len + (is_causal ? prompt->most_tokens - 1 : 0));
        size.answer = MAX(size.answer, is_causal ? 0 : prompt->most_tokens);
    }
    /* The generator leaves a single text room to grow. */
    if (size.slots == 1 && is_causal)
        size.text = 1 << g_bit_storage(size.text - 1);
    return (int64_t)predictor_cache_bytes(&(PlacedModel){model, .compute_type = type}, size);
}

/* Tells all ranks whether rank 0 has another pass, and whether to stop. */
static bool agree_on_pass(Trainer *rank, bool has_pass, GError **error)
{
    SampleVotes *votes = &rank->sample_votes;

    *votes = (SampleVotes){has_pass, rank->setup->order() == ORDER_STOP};
    if (!rank_all_reduce(rank, (double *)votes, sizeof *votes / sizeof(double), error))
        return false;
    rank->stopping |= votes->stops > 0;
    return true;
}

static bool serve_passes(Trainer *rank, GError **error)
{
    while (agree_on_pass(rank, false, error)) {
        if (rank->sample_votes.passes == 0)
            return true;
        if (!rank_run_inference(rank, NULL, NULL, NULL, (Pass){0}, error))
            return false;
    }
    return false;
}

/* A fault of the gang is kept apart from one of the answers, which must not end the training. */
typedef struct {
    Trainer *rank;
    GError *fault;
} Answering;

static bool run_pass(void *context, HeadFunction head, Tape *tape, const Batch *batch, Pass pass, GError **error)
{
    Answering *answering = context;

    return agree_on_pass(answering->rank, true, &answering->fault) &&
           rank_run_inference(answering->rank, head, tape, batch, pass, &answering->fault);
}

static bool goes_on(void *rank, size_t done)
{
    return !((Trainer *)rank)->stopping;
}

/* As a JSON string, a text takes one line and cannot control the terminal. */
static char *quote(const char *text, size_t bytes)
{
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)bytes);
    g_autoptr(json_t) string = json_string(valid);

    return json_dumps(string, JSON_ENCODE_ANY);
}

static void say_answer(const Trainer *rank, const SamplePrompt *prompt, const Completion *row)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (guint i = 0; i + (row->finish == FINISH_END_TOKEN) < row->ids->len; i++)
        decoder_add(rank->samples->decoder, g_array_index(row->ids, int32_t, i), text);
    decoder_finish(rank->samples->decoder, text);

    g_autofree char *asked = quote(prompt->text, strlen(prompt->text)), *answer = quote(text->str, text->len);
    say("step %" G_GINT64_FORMAT ": sample %s -> %s%s", rank->state.step, asked, answer,
        row->finish == FINISH_LENGTH ? " (cut)" : "");
}

static Completion completion_of(const SamplePrompt *prompt)
{
    int32_t *ids = g_new(int32_t, prompt->ids->len);

    for (guint i = 0; i < prompt->ids->len; i++)
        ids[i] = (int32_t)g_array_index(prompt->ids, int64_t, i);
    return (Completion){
        {ids, (int32_t)prompt->ids->len}, prompt->most_tokens, .ids = g_array_new(false, false, sizeof(int32_t))};
}

static bool answer_prompts(Trainer *rank, GError **error)
{
    const GPtrArray *prompts = rank->samples->input->prompts;
    Answering answering = {rank};
    g_autoptr(Generator) generator = generator_new(
        (PlacedModel){rank->model, rank->device, rank->tape->compute_type, run_pass, &answering}, (int)prompts->len);
    g_autofree Completion *rows = g_new(Completion, prompts->len);
    g_autoptr(GError) problem = NULL;

    for (guint i = 0; i < prompts->len; i++)
        rows[i] = completion_of(prompts->pdata[i]);
    generator_complete(generator, &rank->samples->settings, rows, prompts->len, (PassWatcher){goes_on, rank}, &problem);
    for (guint i = 0; i < prompts->len; i++) {
        if (rows[i].finish != FINISH_INTERRUPTED)
            say_answer(rank, prompts->pdata[i], &rows[i]);
        g_free((int32_t *)rows[i].prompt.ids);
        g_array_unref(rows[i].ids);
    }
    if (problem)
        say("step %" G_GINT64_FORMAT ": the samples cannot be answered: %s", rank->state.step, problem->message);
    if (!answering.fault)
        return agree_on_pass(rank, false, error);
    g_propagate_error(error, answering.fault);
    return false;
}

bool samples_answer(Trainer *rank, GError **error)
{
    if (!rank->setup->spec->samples.prompts || rank->stopping)
        return true;
    return rank->samples ? answer_prompts(rank, error) : serve_passes(rank, error);
}
