#include "trainer/generate/questions.h"

#include "trainer/data/chunk.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/label_survey.h"
#include "trainer/generate/answer.h"
#include "trainer/generate/question_columns.h"
#include "trainer/model/families/labels.h"
#include "trainer/tokenizer/framing.h"

/* Without `max_length`, training cuts a classifier's rows here at the latest. */
#define LONGEST_LABELLED_ROW 1024
/* It stands in for a missing reference, so that the row is read as any other. */
#define NO_REFERENCE "-"

/* One pass over the files. */
typedef struct {
    const Responder *responder;
    const QuestionFiles *files;
    PromptEncoder *encoder;
    KnownLabels known; /* Only a classifier has names here. */
    QuestionTaker take;
    void *context;
    int64_t rows_left; /* or UNSET */
} Asker;

/* One file of it. */
typedef struct {
    Reading reading;
    Asker *asker;
    const DataFormat *format;
    const DataSpec *data;
    Layout *layout;
    Labels *labels; /* Files may write them in different ways. */
    RowContent content;
    json_t *first_record;
    int64_t records;
} FileReader;

static void string_free(GString *text)
{
    if (text)
        g_string_free(text, true);
}

void question_free(Question *question)
{
    g_free(question->place);
    string_free(question->text);
    string_free(question->text_pair);
    string_free(question->reference);
    g_free(question->values);
    encoded_prompt_clear(&question->prompt);
    g_free(question);
}

static GString *copy_of(const GString *text)
{
    return append_text(g_string_new(NULL), text_in(text));
}

/* References. */

static const RowTemplate *reference_template(const FileReader *r)
{
    return r->layout->templates[r->labels ? USE_LABEL : USE_SECOND];
}

static bool is_empty_cell(const json_t *cell)
{
    const char *text = json_string_value(cell);

    return !cell || json_is_null(cell) || (text && text_is_blank((Text){text, text + json_string_length(cell)}));
}

/* The error for a row that has none lists its columns, and must not list a stand-in among them. */
static bool lacks_text_columns(const FileReader *r, json_t *record)
{
    g_autoptr(GPtrArray) columns = g_ptr_array_new();
    const json_t *cell;

    if (r->layout->templates[USE_TEXT])
        row_template_list_columns(r->layout->templates[USE_TEXT], columns);
    FOR_EACH (char, column, columns)
        if (!record_find_column(record, column, &cell, NULL) || cell)
            return false;
    return columns->len > 0;
}

/* A file need not have references, but a column that the user has named must be there. */
static bool stand_in_for_reference(const FileReader *r, json_t *record)
{
    const DataSpec *stated = r->asker->files->stated;
    g_autoptr(GPtrArray) columns = g_ptr_array_new();

    if (!reference_template(r) || lacks_text_columns(r, record))
        return false;
    row_template_list_columns(reference_template(r), columns);
    FOR_EACH (char, column, columns) {
        const json_t *cell;

        if (!record_find_column(record, column, &cell, NULL) || !is_empty_cell(cell) ||
            (!cell && (stated->target || stated->label || (stated->completion && !r->labels))))
            return false;
    }
    FOR_EACH (char, column, columns)
        json_object_set_new(record, column, json_string(NO_REFERENCE));
    return true;
}

static bool read_label(const FileReader *r, Question *question, GError **error)
{
    const KnownLabels *known = &r->asker->known;
    const GString *cell = r->content.texts[USE_LABEL];
    bool has_class = known->problem == PROBLEM_SINGLE_LABEL;
    g_auto(GStrv) items = NULL;

    if (!labels_read(r->labels, text_in(cell), &items, has_class ? NULL : error)) {
        g_autofree char *shown = shorten_name(cell->str), *listed = join_names(known->names);

        return has_class &&
               fail(
                   error, SPIN_ERROR_INPUT,
                   "the label \"%s\" is not one of the model's (%s); mend the row, or name another column with --label",
                   shown, listed);
    }
    if (!items)
        return true;
    question->reference = has_class ? g_string_new(*items) : copy_of(cell);
    while (has_class && !g_str_equal(*items, known->names[question->label]))
        question->label++;
    if (!has_class)
        labels_spread(r->labels, items, question->values = g_new(float, g_strv_length((GStrv)known->names)));
    return true;
}

static GString *content_of(const Conversation *conversation, size_t message)
{
    const json_t *content = json_object_get(json_array_get(conversation->messages, message), "content");

    return g_string_new_len(json_string_value(content), (gssize)json_string_length(content));
}

/* A call of a tool is text only once the template has written it, and is then read as an answer would be. */
static GString *last_turn_as_text(const Asker *a, const Conversation *conversation, GError **error)
{
    size_t last = conversation_length(conversation) - 1;

    if (!json_object_get(json_array_get(conversation->messages, last), "tool_calls"))
        return content_of(conversation, last);

    g_autoptr(GArray) ids = prompt_encode_last_turn(a->encoder, conversation, error);

    if (!ids)
        return NULL;

    g_auto(AnswerText) turn = answer_text_begin(a->responder, &(Completion){.ids = ids}, false);

    answer_text_finish(&turn);
    return g_string_new(g_strstrip(turn.text->str));
}

/* Prompts. */

static bool ask_conversation(const Asker *a, Conversation *conversation, bool has_reference, Question *question,
                             GError **error)
{
    g_autoptr(json_t) system = a->files->system ? json_string(a->files->system) : NULL;

    if (!conversation_set_system(conversation, system, error))
        return false;

    size_t length = conversation_length(conversation);
    size_t given = length - conversation_is_assistant(conversation, length - 1);

    if (given == 0)
        return fail(error, SPIN_ERROR_INPUT, "the conversation has no turn before the assistant's to answer");
    if (has_reference && given < length && !(question->reference = last_turn_as_text(a, conversation, error)))
        return false;

    g_auto(Conversation) asked = conversation_prefix(conversation, given);

    question->text = content_of(conversation, given - 1);
    return prompt_encode_chat(a->encoder, &asked, &question->prompt, error);
}

/* A causal model's prompt is never cut, since its end is what is answered. One token more shows that it is too long. */
static int32_t cut_length(const FileReader *r)
{
    const Responder *responder = r->asker->responder;
    int64_t limit = responder_prompt_limit(responder), stated = r->data->max_length;

    if (responder->kind->is_causal)
        return (int32_t)limit + 1;
    if (stated == UNSET && r->labels && r->asker->files->trained)
        return (int32_t)MIN(limit, LONGEST_LABELLED_ROW);
    return (int32_t)(stated == UNSET ? limit : MIN(limit, stated));
}

static bool has_text(const RowContent *content, TextUse use)
{
    return content->filled[use] == FILLED_TEXT || content->filled[use] == FILLED_PARTLY;
}

static bool ask_texts(FileReader *r, bool has_reference, Question *question, GError **error)
{
    const Asker *a = r->asker;
    RowContent *content = &r->content;
    bool is_answered = r->labels && r->layout->kind == LAYOUT_COMPLETION;
    bool is_pair = r->labels && r->layout->templates[USE_SECOND] && !is_answered;

    /* A reward model reads a prompt and its answer as one text. */
    if (is_answered)
        append_text(content->texts[USE_TEXT], text_in(content->texts[USE_SECOND]));

    Text text = text_in(content->texts[USE_TEXT]), second = text_in(content->texts[USE_SECOND]);

    question->text = copy_of(content->texts[USE_TEXT]);
    question->text_pair = is_pair ? copy_of(content->texts[USE_SECOND]) : NULL;
    if (!has_text(content, USE_TEXT) && !(is_pair && has_text(content, USE_SECOND))) {
        question->state = ROW_IS_BLANK;
        return true;
    }
    if (has_reference && r->labels && !read_label(r, question, error))
        return false;
    if (has_reference && !r->labels && has_text(content, USE_SECOND))
        question->reference = copy_of(content->texts[USE_SECOND]);
    if (a->files->texts_are_messages) {
        conversation_add_text(&content->conversation, "user", text.begin, text_bytes(text));
        g_clear_pointer(&question->text, string_free);
        return ask_conversation(a, &content->conversation, false, question, error);
    }
    question->continues = a->responder->kind->is_causal;
    if (question->continues)
        return prompt_encode_before_word(a->encoder, text, cut_length(r), &question->prompt, error);
    return prompt_encode(a->encoder, text, is_pair ? &second : NULL, cut_length(r), &question->prompt, error);
}

/* A classifier reads the whole conversation, with its last turn. */
static bool rate_conversation(FileReader *r, bool has_reference, Question *question, GError **error)
{
    const Conversation *conversation = &r->content.conversation;
    EncodedPrompt *prompt = &question->prompt;

    question->text = content_of(conversation, conversation_length(conversation) - 1);
    if (!prompt_encode_chat(r->asker->encoder, conversation, prompt, error))
        return false;
    prompt->is_cut = (int32_t)prompt->ids->len > cut_length(r);
    prompt->type_zero = MIN((int32_t)prompt->ids->len, cut_length(r));
    if (tokenizer_frame(r->asker->responder->setup.loaded->tokenizer->tokenizer)->cuts_left)
        g_array_remove_range(prompt->ids, 0, prompt->ids->len - prompt->type_zero);
    g_array_set_size(prompt->ids, prompt->type_zero);
    if (prompt->ids->len == 0)
        return fail(error, SPIN_ERROR_INPUT, "the chat template makes no text of this conversation");
    return !has_reference || read_label(r, question, error);
}

static bool make_question(FileReader *r, json_t *record, Question *question, GError **error)
{
    const Responder *responder = r->asker->responder;
    Conversation *conversation = &r->content.conversation;
    bool has_reference = !stand_in_for_reference(r, record);

    if (!layout_read(r->layout, record, &r->content, error) ||
        !(!conversation->messages ? ask_texts(r, has_reference, question, error)
          : r->labels             ? rate_conversation(r, has_reference, question, error)
                                  : ask_conversation(r->asker, conversation, has_reference, question, error)))
        return false;
    if (question->state == ROW_IS_BLANK)
        return true;
    if (question->prompt.ids->len > responder_prompt_limit(responder) ||
        (question->prompt.is_cut && responder->kind->is_causal)) {
        question->state = ROW_IS_TOO_LONG;
        return true;
    }
    question->state = question->prompt.is_cut ? ROW_IS_CUT : ROW_IS_WHOLE;
    return responder->kind->is_classifier || responder_plan(responder, question->prompt.ids, &question->plan, error);
}

/* Files. */

static bool take_row(Reading *reading, Text row, int64_t line, GError **error)
{
    FileReader *r = (FileReader *)reading;
    Asker *a = r->asker;

    if (text_is_blank(row))
        return true;

    RowOrigin origin = {.line = line, .record = ++r->records};
    g_autoptr(json_t) record = r->format->parse_row(reading, row, &origin.line, error);
    g_autoptr(Question) question = NEW(Question, describe_origin(reading->path, r->format, origin));

    if (!record || !make_question(r, record, question, error)) {
        columns_reword(*error);
        g_prefix_error(error, "%s: ", question->place);
        return false;
    }
    r->first_record = r->first_record ?: json_incref(record);
    return a->take(g_steal_pointer(&question), a->context, error) &&
           (--a->rows_left != 0 || fail(error, SPIN_ERROR_INPUT, "there are enough rows"));
}

static void file_reader_clear(FileReader *r)
{
    g_strfreev(r->reading.header);
    layout_free(r->layout);
    labels_free(r->labels);
    row_content_clear(&r->content);
    json_decref(r->first_record);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FileReader, file_reader_clear)

/* Where nothing names the references of plain texts, a column `target` has them, if there is one. */
static void look_for_targets(FileReader *r)
{
    if (r->layout->kind != LAYOUT_TEXTS || reference_template(r) ||
        row_template_is_column(r->layout->templates[USE_TEXT], "target"))
        return;
    r->layout->templates[USE_SECOND] = row_template_parse("data.target", "target", NULL);
    g_ptr_array_insert(r->layout->wanted, (int)r->layout->wanted->len - 1, "target");
}

static Labels *labels_of_file(const CorpusSettings *settings, const DataSource *source)
{
    g_auto(LabelSurvey) survey = {0};
    KnownLabels known = settings->labels;

    if (known.problem == PROBLEM_MULTI_LABEL)
        label_survey_add(&survey, settings, source);
    known.are_values = label_survey_finds_values(&survey, known);
    return known.names ? labels_new(known) : NULL;
}

static bool read_file(Asker *a, const DataSource *source, const DataSpec *data, GError **error)
{
    CorpusSettings settings = columns_settings(data, a->responder->kind);

    settings.labels = a->known;
    settings.prefers_conversations =
        tokenizer_bundle_chat_template(a->responder->setup.loaded->tokenizer, false) && !data->legacy_rows;

    g_auto(FileReader) r = {{source->path, NULL, settings.field, settings.table, take_row},
                            a,
                            source->format,
                            data,
                            layout_new(&settings, source, error),
                            labels_of_file(&settings, source)};
    g_autoptr(GError) fault = NULL;

    if (!r.layout) {
        columns_reword(*error);
        return false;
    }
    look_for_targets(&r);
    r.reading.wanted = (const char *const *)r.layout->wanted->pdata;
    if (!source->format->read(&r.reading, &fault) && a->rows_left != 0)
        return ended_well(&fault, error);
    if (!r.first_record || a->rows_left == 0 || layout_check_columns(r.layout, r.first_record, error))
        return true;
    columns_reword(*error);
    g_prefix_error(error, "%s: ", source->path);
    return false;
}

static bool drop_question(Question *question, void *context, GError **error)
{
    question_free(question);
    return true;
}

/* Returns the first that reads the file's first row, or else the likeliest, which will say what is wrong. */
static const DataSpec *choose_candidate(const Asker *a, const DataSource *source, const GArray *candidates)
{
    for (guint i = 0; candidates->len > 1 && i < candidates->len; i++) {
        g_autoptr(GError) ignored = NULL;
        Asker trial = *a;

        trial.take = drop_question;
        trial.rows_left = 1;
        if (read_file(&trial, source, &g_array_index(candidates, DataSpec, i), &ignored))
            return &g_array_index(candidates, DataSpec, i);
    }
    return &g_array_index(candidates, DataSpec, 0);
}

static bool read_files(Asker *a, GError **error)
{
    g_autoptr(GArray) candidates = columns_candidates(a->files->stated, a->files->trained);

    FOR_EACH (DataSource, source, a->files->sources)
        if (a->rows_left != 0 && !read_file(a, source, choose_candidate(a, source, candidates), error))
            return false;
    return true;
}

bool questions_read(const Responder *responder, const QuestionFiles *files, QuestionTaker take, void *context,
                    GError **error)
{
    const LoadedModel *loaded = responder->setup.loaded;
    g_autoptr(PromptEncoder) encoder =
        prompt_encoder_new(loaded, files->trained ? files->trained->template_date : NULL);
    g_auto(GStrv) names = responder->kind->is_classifier ? label_names_of(loaded->config) : NULL;
    KnownLabels known = {(const char *const *)names, .problem = names ? model_problem_type(loaded->config) : 0};

    return columns_check(files->stated, responder->kind, error) &&
           read_files(&(Asker){responder, files, encoder, known, take, context, files->stated->max_rows}, error);
}
