#include "trainer/generate/predictions.h"

#include <inttypes.h>
#include <math.h>

#include "trainer/generate/answer.h"
#include "trainer/generate/scoreboard.h"
#include "trainer/model/families/labels.h"

/* Rows are sorted and batched within a window. It ends at either of these. */
#define WINDOW_ROWS 4096
#define WINDOW_BYTES (32 << 20)

#define REASONING_START "<think>"
#define REASONING_END "</think>"

/* The rows that one note is about. */
typedef struct {
    int64_t rows;
    char *first_place;
} Remark;

/* After those for each RowState. */
enum {
    REMARK_UNFINISHED = N_ROW_STATES,
    N_REMARKS,
};

typedef struct {
    Responder *responder;
    PredictionListener listener;
    GStrv labels; /* or NULL */
    ProblemType problem;
    Scoreboard *board;
    int64_t rows;
    bool has_pairs, has_references, has_plain_texts, has_conversations, has_reasoning;

    GPtrArray *window; /* of Question */
    size_t window_bytes;
    int64_t rows_before;
    guint reported; /* of the window */

    int64_t prompt_tokens, new_tokens;
    Remark remarks[N_REMARKS];
} Prediction;

static void prediction_clear(Prediction *p)
{
    for (int i = 0; i < N_REMARKS; i++)
        g_free(p->remarks[i].first_place);
    g_ptr_array_unref(p->window);
    scoreboard_free(p->board);
    g_strfreev(p->labels);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Prediction, prediction_clear)

static void remark_on(Remark *remark, const Question *question)
{
    if (remark->rows++ == 0)
        remark->first_place = g_strdup(question->place);
}

/* A model that thinks writes its reasoning before its answer. This moves that out of `turn`, if it has any. */
static json_t *take_reasoning(GString *turn)
{
    const char *end = g_strrstr(turn->str, REASONING_END), *start = turn->str + strspn(turn->str, " \n");
    bool has_start = g_str_has_prefix(start, REASONING_START);

    if (!end && !has_start)
        return json_null();

    const char *answer = end ? end + strlen(REASONING_END) : turn->str + turn->len;

    start += has_start ? strlen(REASONING_START) : 0;

    g_autofree char *reasoning = g_strndup(start, (end ?: answer) - start);

    g_string_erase(turn, 0, answer + strspn(answer, " \n") - turn->str);
    return json_string(g_strstrip(reasoning));
}

static bool is_conversation(const Prediction *p, const Question *question)
{
    return p->responder->kind->is_causal && question->state != ROW_IS_BLANK && !question->continues;
}

static bool survey_question(Question *question, void *context, GError **error)
{
    Prediction *p = context;

    p->rows++;
    p->has_plain_texts |= question->continues;
    p->has_conversations |= is_conversation(p, question);
    p->has_reasoning |=
        is_conversation(p, question) && question->reference && strstr(question->reference->str, REASONING_END);
    p->has_pairs |= question->text_pair != NULL;
    p->has_references |= question->reference != NULL;
    remark_on(&p->remarks[question->state], question);
    question_free(question);
    return true;
}

/* Reporting a row. */

static json_t *text_or_null(const GString *text)
{
    return text ? json_stringn(text->str, text->len) : json_null();
}

static json_t *describe_reference(const Prediction *p, const Question *question)
{
    if (p->problem == PROBLEM_SINGLE_LABEL)
        return text_or_null(question->reference);
    return p->problem == PROBLEM_REGRESSION ? label_scores(p->labels, question->values)
                                            : label_set(p->labels, question->values, nextafterf(0.5F, 0));
}

/* It takes both values. `details` has the last keys. */
static void report_row(Prediction *p, json_t *answer, json_t *details)
{
    const Question *question = p->window->pdata[p->reported++];
    g_autoptr(json_t) row =
        json_pack("{sI so}", "row", (json_int_t)p->rows_before + p->reported, "text", text_or_null(question->text));

    if (p->has_pairs)
        json_object_set_new(row, "text_pair", text_or_null(question->text_pair));
    json_object_set_new(row, "prediction", answer);
    if (p->has_references)
        json_object_set_new(row, "reference", describe_reference(p, question));
    json_object_update_new(row, details);
    p->prompt_tokens += question_is_asked(question) ? question->prompt.ids->len : 0;
    p->listener.on_prediction(row, p->listener.context);
}

static bool show_progress(void *context, size_t done)
{
    const Prediction *p = context;

    p->listener.on_progress(p->rows_before + (int64_t)done, p->rows, p->listener.context);
    return true;
}

/* Labels. */

/* A row that was not asked has no logits. */
static void report_label(Prediction *p, const float *logits)
{
    report_row(p, label_prediction(p->problem, p->labels, logits),
               json_pack("{so*}", "probabilities", label_probabilities(p->problem, p->labels, logits)));
}

static void report_unasked_labels(Prediction *p)
{
    while (p->reported < p->window->len && !question_is_asked(p->window->pdata[p->reported]))
        report_label(p, NULL);
}

static void take_logits(void *context, size_t index, const float *logits, int32_t count)
{
    Prediction *p = context;
    const Question *question = p->window->pdata[p->reported];

    if (question->values)
        scoreboard_add_values(p->board, logits, question->values);
    else if (question->reference)
        scoreboard_add_label(p->board, highest_logit(logits, count), question->label);
    report_label(p, logits);
    report_unasked_labels(p);
    show_progress(p, p->reported);
}

static bool label_window(Prediction *p, GError **error)
{
    g_autofree Prompt *prompts = g_new(Prompt, p->window->len);
    size_t count = 0;

    FOR_EACH (Question, question, p->window)
        if (question_is_asked(question))
            prompts[count++] = prompt_of(&question->prompt);
    report_unasked_labels(p);
    return generator_classify(p->responder->generator, prompts, count, take_logits, p, error);
}

/* Texts. */

static json_t *text_details(const Prediction *p, json_t *reasoning, const char *finish_reason)
{
    return json_pack("{so* ss}", "reasoning", p->has_reasoning ? reasoning ?: json_null() : NULL, "finish_reason",
                     finish_reason);
}

static void report_unasked_text(Prediction *p, const Question *question)
{
    if (question->reference && question->state == ROW_IS_TOO_LONG)
        scoreboard_add_text(p->board, text_of_string(""), text_in(question->reference));
    report_row(p, json_null(), text_details(p, NULL, question->state == ROW_IS_BLANK ? "blank" : "too_long"));
}

static void report_text(Prediction *p, const Question *question, const Completion *row)
{
    g_auto(AnswerText) answer = answer_text_begin(p->responder, row, question->continues);

    answer_text_finish(&answer);
    /* A space that ends the text is left to the answer's first token, and is no part of the answer. */
    if (question->continues && g_str_has_suffix(question->text->str, " ") && answer.text->str[0] == ' ')
        g_string_erase(answer.text, 0, 1);

    json_t *reasoning = p->has_reasoning && is_conversation(p, question) ? take_reasoning(answer.text) : NULL;

    if (question->reference)
        scoreboard_add_text(p->board, text_in(answer.text), text_in(question->reference));
    if (row->finish != FINISH_END_TOKEN)
        remark_on(&p->remarks[REMARK_UNFINISHED], question);
    p->new_tokens += row->ids->len;
    report_row(p, text_or_null(answer.text), text_details(p, reasoning, responder_finish_reason(p->responder, row)));
}

static void completion_clear(void *row)
{
    g_array_unref(((Completion *)row)->ids);
}

static bool complete_window(Prediction *p, GError **error)
{
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(Completion));

    g_array_set_clear_func(rows, completion_clear);
    for (guint i = 0; i < p->window->len; i++) {
        const Question *question = p->window->pdata[i];
        Completion row = question->plan;

        if (!question_is_asked(question))
            continue;
        row.number = p->rows_before + i;
        row.ids = g_array_new(false, false, sizeof(int32_t));
        g_array_append_val(rows, row);
    }

    Completion *row = (Completion *)rows->data;

    if (!generator_complete(p->responder->generator, &p->responder->settings, row, rows->len,
                            (PassWatcher){show_progress, p}, error))
        return false;
    FOR_EACH (Question, question, p->window)
        if (question_is_asked(question))
            report_text(p, question, row++);
        else
            report_unasked_text(p, question);
    return true;
}

/* Windows. */

static bool answer_window(Prediction *p, GError **error)
{
    if (!(p->labels ? label_window : complete_window)(p, error))
        return false;
    p->rows_before += p->window->len;
    p->window_bytes = p->reported = 0;
    g_ptr_array_set_size(p->window, 0);
    return true;
}

static size_t string_bytes(const GString *text)
{
    return text ? text->len : 0;
}

static bool add_to_window(Question *question, void *context, GError **error)
{
    Prediction *p = context;

    if (p->has_reasoning && is_conversation(p, question) && question->reference)
        json_decref(take_reasoning(question->reference));
    g_ptr_array_add(p->window, question);
    p->window_bytes += string_bytes(question->text) + string_bytes(question->text_pair) +
                       string_bytes(question->reference) +
                       (question->prompt.ids ? question->prompt.ids->len * sizeof(int32_t) : 0);
    return (p->window->len < WINDOW_ROWS && p->window_bytes < WINDOW_BYTES) || answer_window(p, error);
}

/* The report. */

static void describe_remarks(const Prediction *p, json_t *report, GPtrArray *notes)
{
    static const struct {
        const char *key, *fate;
    } remarks[N_REMARKS] = {
        [ROW_IS_CUT] = {"cut_rows", "cut to the length that the model reads, as in training"},
        [ROW_IS_TOO_LONG] = {"too_long_rows",
                             "longer than the model can read, and given no answer, which counts as wrong"},
        [ROW_IS_BLANK] = {"blank_rows", "without a text, and so neither answered nor scored"},
        [REMARK_UNFINISHED] = {"unfinished_rows", "answered only up to --max-new-tokens or the model's limit"},
    };

    for (int i = ROW_IS_CUT; i < N_REMARKS; i++) {
        const Remark *remark = &p->remarks[i];

        json_object_set_new(report, remarks[i].key, json_integer(remark->rows));
        if (remark->rows > 0)
            g_ptr_array_add(notes,
                            g_strdup_printf("%" PRId64 " of %" PRId64 " rows %s %s; see %s", remark->rows, p->rows,
                                            remark->rows == 1 ? "was" : "were", remarks[i].fate, remark->first_place));
    }
}

static bool may_expect_conversations(const Responder *responder, const DataSpec *trained)
{
    return tokenizer_bundle_chat_template(responder->setup.loaded->tokenizer, false) &&
           !(trained && (trained->text || trained->target || trained->prompt));
}

json_t *predict_files(Responder *responder, const QuestionFiles *files, PredictionListener listener, GPtrArray *notes,
                      GError **error)
{
    GStrv labels = responder->kind->is_classifier ? label_names_of(responder->setup.loaded->config) : NULL;
    ProblemType problem = labels ? model_problem_type(responder->setup.loaded->config) : PROBLEM_SINGLE_LABEL;
    g_auto(Prediction) p = {responder,
                            listener,
                            labels,
                            problem,
                            scoreboard_new(labels, problem),
                            .window = g_ptr_array_new_with_free_func((GDestroyNotify)question_free)};

    if (!questions_read(responder, files, survey_question, &p, error))
        return NULL;
    if (p.rows == p.remarks[ROW_IS_BLANK].rows) {
        fail(error, SPIN_ERROR_INPUT, "%s has no row with a text", ((DataSource *)files->sources->pdata[0])->path);
        return NULL;
    }
    p.has_reasoning |=
        p.has_conversations && tokenizer_bundle_templates_mention(responder->setup.loaded->tokenizer, REASONING_END);
    if (p.has_conversations)
        responder_stop_at_end_of_turn(responder);
    if (p.has_plain_texts && may_expect_conversations(responder, files->trained))
        responder->setup.on_note("the rows are plain texts, so this model continues them without its chat template; "
                                 "--chat asks each as a user's message");
    if (!responder_generator(responder, error))
        return NULL;

    int64_t began_us = g_get_monotonic_time();

    if (!questions_read(responder, files, add_to_window, &p, error) || (p.window->len > 0 && !answer_window(&p, error)))
        return NULL;
    if (p.rows_before != p.rows) {
        fail(error, SPIN_ERROR_INPUT, "the data changed while it was read: it had %" PRId64 " rows, and then %" PRId64,
             p.rows, p.rows_before);
        return NULL;
    }

    json_t *report = json_pack("{sI}", "rows", (json_int_t)p.rows_before);

    scoreboard_describe(p.board, report);
    describe_remarks(&p, report, notes);
    json_object_update_new(report, json_pack("{sI sI sf ss}", "prompt_tokens", (json_int_t)p.prompt_tokens,
                                             "new_tokens", (json_int_t)p.new_tokens, "seconds",
                                             (double)(g_get_monotonic_time() - began_us) / G_USEC_PER_SEC, "device",
                                             responder->setup.device->name ?: "cpu"));
    return report;
}
