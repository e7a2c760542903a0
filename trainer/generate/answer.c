#include "trainer/generate/answer.h"

#include <math.h>

#include "trainer/model/config.h"

static json_t *ids_to_json(const int32_t *ids, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

/* Text. */

/* NO_TOKEN ends the text. */
static void decode(AnswerText *answer, int32_t id)
{
    g_autoptr(GString) decoded = g_string_new(NULL);

    if (id == NO_TOKEN)
        decoder_finish(answer->responder->decoder, decoded);
    else
        decoder_add(answer->responder->decoder, id, decoded);

    Text text = text_in(decoded);

    for (; answer->prompt_characters > 0 && text.begin < text.end; answer->prompt_characters--)
        text.begin = g_utf8_next_char(text.begin);
    append_text(answer->text, text);
}

AnswerText answer_text_begin(const Responder *responder, const Completion *row, bool continues)
{
    AnswerText answer = {responder, row, g_string_new(NULL)};
    g_autoptr(GString) alone = g_string_new(NULL);
    int32_t count = continues ? row->prompt.count : 0;

    for (int32_t i = 0; i < count; i++)
        decoder_add(responder->decoder, row->prompt.ids[i], alone);
    decoder_finish(responder->decoder, alone);
    FOR_CHARACTERS (at, text_in(alone))
        answer.prompt_characters++;
    for (int32_t i = 0; i < count; i++)
        decode(&answer, row->prompt.ids[i]);
    return answer;
}

static Text decode_new_ids(AnswerText *answer, bool ends)
{
    const Completion *row = answer->row;
    size_t before = answer->text->len;

    while (answer->decoded_ids < row->ids->len - (row->finish == FINISH_END_TOKEN))
        decode(answer, g_array_index(row->ids, int32_t, answer->decoded_ids++));
    if (ends)
        decode(answer, NO_TOKEN);
    return (Text){answer->text->str + before, answer->text->str + answer->text->len};
}

Text answer_text_catch_up(AnswerText *answer)
{
    return decode_new_ids(answer, false);
}

Text answer_text_finish(AnswerText *answer)
{
    return decode_new_ids(answer, true);
}

void answer_text_clear(AnswerText *answer)
{
    g_string_free(answer->text, true);
}

static json_t *describe_text(const AnswerText *answer)
{
    const Completion *row = answer->row;
    const GenerationSettings *settings = &answer->responder->settings;
    const SamplingRules *rules = &settings->choice;
    json_t *sampling = rules->samples
                           ? json_pack("{s:f, s:I, s:f, s:I}", "temperature", rules->temperature, "top_k",
                                       (json_int_t)rules->top_k, "top_p", rules->top_p, "seed", (json_int_t)rules->seed)
                           : json_null();

    return json_pack("{s:s%, s:o, s:o, s:i, s:s, s:o, s:f, s:O}", "text", answer->text->str, answer->text->len, "ids",
                     ids_to_json((int32_t *)row->ids->data, row->ids->len), "prompt_ids",
                     ids_to_json(row->prompt.ids, row->prompt.count), "cached_tokens", row->cached_tokens,
                     "finish_reason", responder_finish_reason(answer->responder, row), "sampling", sampling,
                     "repetition_penalty", rules->repetition_penalty, "not_honoured", settings->not_honoured);
}

typedef struct {
    AnswerText *answer;
    TextTaker take;
    void *context;
} AnswerStream;

static bool pass_on(void *context, size_t done)
{
    const AnswerStream *stream = context;

    return stream->take(answer_text_catch_up(stream->answer), stream->context);
}

json_t *answer_with_text(Responder *responder, GArray *prompt, bool continues, TextTaker take, void *context,
                         GError **error)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    Completion row = {.number = responder->answers++, .ids = ids};
    Generator *generator =
        responder_plan(responder, prompt, &row, error) ? responder_generator(responder, error) : NULL;

    if (!generator)
        return NULL;

    g_auto(AnswerText) answer = answer_text_begin(responder, &row, continues);

    if (!generator_complete(generator, &responder->settings, &row, 1,
                            (PassWatcher){pass_on, &(AnswerStream){&answer, take, context}}, error))
        return NULL;
    take(answer_text_finish(&answer), context);
    return describe_text(&answer);
}

/* Labels. */

GStrv label_names_of(const json_t *config)
{
    GStrv names = model_label_names(config);
    int count = (int)model_label_count(config) ?: 2;

    if (names)
        return names;
    names = g_new0(char *, count + 1);
    for (int i = 0; i < count; i++)
        names[i] = g_strdup_printf("LABEL_%d", i);
    return names;
}

static int32_t count_names(char *const *names)
{
    return (int32_t)g_strv_length((GStrv)names);
}

static json_t *by_label(char *const *names, const double *numbers)
{
    json_t *object = json_object();

    for (int32_t i = 0; names[i]; i++)
        json_object_set_new(object, names[i], numbers ? json_real(numbers[i]) : json_null());
    return object;
}

json_t *label_probabilities(ProblemType problem, char *const *names, const float *logits)
{
    if (problem == PROBLEM_REGRESSION || !logits)
        return problem == PROBLEM_REGRESSION ? NULL : by_label(names, NULL);

    int32_t count = count_names(names);
    double highest = logits[highest_logit(logits, count)], total = 0;
    g_autofree double *chances = g_new0(double, count);

    for (int32_t i = 0; i < count; i++)
        total += exp(logits[i] - highest);
    for (int32_t i = 0; i < count; i++)
        chances[i] =
            problem == PROBLEM_MULTI_LABEL ? 1 / (1 + exp(-(double)logits[i])) : exp(logits[i] - highest) / total;
    return by_label(names, chances);
}

/* A score of 3.8 is to be written so, and not as the double that its float is. */
static double with_fewest_digits(float value)
{
    static const char *const formats[] = {"%.6g", "%.7g", "%.8g"};
    char text[G_ASCII_DTOSTR_BUF_SIZE];

    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        double shorter = g_ascii_strtod(g_ascii_formatd(text, sizeof text, formats[i], value), NULL);

        if ((float)shorter == value)
            return shorter;
    }
    return value;
}

json_t *label_scores(char *const *names, const float *values)
{
    g_autofree double *scores = values ? g_new0(double, count_names(names)) : NULL;

    for (int32_t i = 0; scores && names[i]; i++)
        scores[i] = with_fewest_digits(values[i]);
    return names[1] ? by_label(names, scores) : scores ? json_real(*scores) : json_null();
}

json_t *label_set(char *const *names, const float *values, float threshold)
{
    json_t *set = values ? json_array() : json_null();

    for (int32_t i = 0; values && names[i]; i++)
        if (values[i] > threshold)
            json_array_append_new(set, json_string(names[i]));
    return set;
}

json_t *label_prediction(ProblemType problem, char *const *names, const float *logits)
{
    if (problem == PROBLEM_SINGLE_LABEL)
        return logits ? json_string(names[highest_logit(logits, count_names(names))]) : json_null();
    return problem == PROBLEM_REGRESSION ? label_scores(names, logits) : label_set(names, logits, 0);
}

typedef struct {
    ProblemType problem;
    char **names;
    json_t *described;
} LabelAnswer;

static void describe_label(void *context, size_t index, const float *logits, int32_t count)
{
    static const char *const keys[] = {
        [PROBLEM_SINGLE_LABEL] = "label", [PROBLEM_MULTI_LABEL] = "labels", [PROBLEM_REGRESSION] = "score"};
    LabelAnswer *answer = context;
    ProblemType problem = answer->problem;

    answer->described =
        json_pack("{s:o, s:o*, s:o*}", keys[problem], label_prediction(problem, answer->names, logits), "label_id",
                  problem == PROBLEM_SINGLE_LABEL ? json_integer(highest_logit(logits, count)) : NULL, "probabilities",
                  label_probabilities(problem, answer->names, logits));
}

json_t *answer_with_label(Responder *responder, Prompt prompt, GError **error)
{
    g_auto(GStrv) names = label_names_of(responder->setup.loaded->config);
    Generator *generator = responder_generator(responder, error);
    LabelAnswer answer = {model_problem_type(responder->setup.loaded->config), names};

    if (!generator || !generator_classify(generator, &prompt, 1, describe_label, &answer, error))
        return NULL;
    json_object_set_new(answer.described, "prompt_ids", ids_to_json(prompt.ids, prompt.count));
    return answer.described;
}
