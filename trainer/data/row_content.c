/* Reads a row's texts or conversations from the columns that its layout names. */
#include "trainer/data/layout.h"

void row_content_clear(RowContent *content)
{
    for (TextUse use = 0; use < N_USES; use++)
        if (content->texts[use])
            g_string_free(content->texts[use], true);
    conversation_clear(&content->conversation);
    conversation_clear(&content->rejected);
}

bool layout_read_label(const Layout *layout, const json_t *record, GString *text, Filled *filled, GError **error)
{
    const json_t *cell;

    if (!row_template_cell(layout->templates[USE_LABEL], record, &cell, error))
        return false;
    if (!json_is_array(cell) || !layout->takes_label_lists)
        return row_template_fill(layout->templates[USE_LABEL], record, text, filled, error);

    g_autofree char *list = json_to_line(cell);

    g_string_assign(text, list);
    *filled = FILLED_TEXT;
    return true;
}

static bool fill(const Layout *layout, const json_t *record, TextUse use, RowContent *content, GError **error)
{
    if (use == USE_LABEL && layout->templates[use])
        return layout_read_label(layout, record, content->texts[use], &content->filled[use], error);
    return !layout->templates[use] ||
           row_template_fill(layout->templates[use], record, content->texts[use], &content->filled[use], error);
}

static bool in_column(bool is_read, const char *column, GError **error)
{
    if (!is_read)
        g_prefix_error(error, "%s: ", column);
    return is_read;
}

static bool add_turns(const RowTemplate *template, const json_t *cell, Conversation *conversation, GError **error)
{
    return in_column(conversation_add_turns(conversation, cell, error), row_template_first_column(template), error);
}

static void add_text(Conversation *conversation, const RowContent *content, TextUse use)
{
    conversation_add_text(conversation, use == USE_TEXT ? "user" : "assistant", content->texts[use]->str,
                          content->texts[use]->len);
}

/* Such a row stays texts, and is dropped as any other would be. */
static bool lacks_a_text(const RowContent *content)
{
    return content->filled[USE_TEXT] >= FILLED_BLANK || content->filled[USE_SECOND] >= FILLED_BLANK;
}

static bool read_messages(const Layout *layout, const json_t *record, RowContent *content, GError **error)
{
    const json_t *cell;

    if (!row_template_cell(layout->templates[USE_TEXT], record, &cell, error) ||
        !fill(layout, record, USE_LABEL, content, error))
        return false;
    /* This refuses a missing column as any other is refused. A table has no null, only an empty cell. */
    if (!cell || json_is_null(cell) || (json_is_string(cell) && !json_string_length(cell)))
        return fill(layout, record, USE_TEXT, content, error) &&
               (cell || fail(error, SPIN_ERROR_INPUT, "data.messages names a column, and cannot be a template"));
    return add_turns(layout->templates[USE_TEXT], cell, &content->conversation, error);
}

/* In preference data, such as UltraFeedback's, `chosen` begins with the prompt once more. */
static void drop_repeated_prompt(Conversation *conversation)
{
    json_t *turns = conversation->messages;
    size_t count = conversation->prompt_messages;

    for (size_t i = 0; i < count; i++)
        if (!json_equal(json_array_get(turns, i), json_array_get(turns, count + i)))
            return;
    for (size_t i = 0; i < count; i++)
        json_array_remove(turns, 0);
}

/* Sets `turns[use]` to the cell if it holds turns. Otherwise it fills in the text. */
static bool read_text_or_turns(const Layout *layout, const json_t *record, TextUse use, const json_t **turns,
                               RowContent *content, GError **error)
{
    if (layout->templates[use] && !row_template_cell(layout->templates[use], record, &turns[use], error))
        return false;
    if (!json_is_array(turns[use]) && !cell_holds_turns(turns[use]) &&
        !((layout->kind == LAYOUT_PREFERENCE || layout->templates[USE_LABEL]) && json_is_object(turns[use])))
        turns[use] = NULL;
    if (turns[use])
        content->filled[use] = FILLED_TEXT;
    return turns[use] || fill(layout, record, use, content, error);
}

/* Beside turns, a plain prompt is the user's turn, and a plain answer the assistant's. */
static bool join_turns(const Layout *layout, const json_t *const *turns, const RowContent *content, TextUse answer,
                       Conversation *conversation, GError **error)
{
    const TextUse uses[] = {USE_TEXT, answer};

    for (size_t i = layout->templates[USE_TEXT] ? 0 : 1; i < G_N_ELEMENTS(uses); i++) {
        /* ShareGPT's pairs have each answer as one turn, outside a list. */
        g_autoptr(json_t) list = json_is_object(turns[uses[i]]) ? json_pack("[O]", turns[uses[i]]) : NULL;

        conversation->prompt_messages = conversation_length(conversation);
        if (!turns[uses[i]])
            add_text(conversation, content, uses[i]);
        else if (!add_turns(layout->templates[uses[i]], list ?: turns[uses[i]], conversation, error))
            return false;
    }
    drop_repeated_prompt(conversation);
    return true;
}

static void forget_turns(Conversation *conversation)
{
    conversation_clear(conversation);
    *conversation = (Conversation){0};
}

/*
 * An answer may be a whole conversation, of which a plain prompt only quotes one turn. Returns the number of turns up
 * to and with that one. Otherwise it returns 0 and leaves the conversation empty, and the caller reports the answer's
 * faults.
 */
static size_t take_whole_answer(const json_t *const *turns, const RowContent *content, TextUse answer,
                                Conversation *conversation)
{
    if (turns[USE_TEXT] || !turns[answer])
        return 0;

    g_autofree char *quote = g_strstrip(g_strdup(content->texts[USE_TEXT]->str));

    if (conversation_add_turns(conversation, turns[answer], NULL))
        for (size_t i = 0; i < conversation_length(conversation) && !conversation_is_assistant(conversation, 0); i++)
            if (strstr(json_get_string(json_array_get(conversation->messages, i), "content") ?: "", quote))
                return i + 1;
    forget_turns(conversation);
    return 0;
}

static bool read_completion(const Layout *layout, const json_t *record, RowContent *content, GError **error)
{
    const json_t *turns[N_USES] = {0};

    if (!read_text_or_turns(layout, record, USE_TEXT, turns, content, error) ||
        !read_text_or_turns(layout, record, USE_SECOND, turns, content, error) ||
        !fill(layout, record, USE_LABEL, content, error))
        return false;
    if ((!turns[USE_TEXT] && !turns[USE_SECOND]) || lacks_a_text(content))
        return true;
    content->conversation.prompt_messages = take_whole_answer(turns, content, USE_SECOND, &content->conversation);
    return content->conversation.prompt_messages > 0 ||
           join_turns(layout, turns, content, USE_SECOND, &content->conversation, error);
}

static bool take_whole_answers(const json_t *const *turns, RowContent *content)
{
    if (take_whole_answer(turns, content, USE_SECOND, &content->conversation) &&
        take_whole_answer(turns, content, USE_REJECTED, &content->rejected))
        return true;
    forget_turns(&content->conversation);
    return false;
}

/* An answer may be blank, which is often why it was rejected. */
static bool read_preference(const Layout *layout, const json_t *record, RowContent *content, GError **error)
{
    const json_t *turns[N_USES] = {0};
    const Filled *filled = content->filled;

    for (TextUse use = 0; use < N_USES; use++)
        if (!read_text_or_turns(layout, record, use, turns, content, error))
            return false;
    if ((!layout->has_only_turns && !turns[USE_TEXT] && !turns[USE_SECOND] && !turns[USE_REJECTED]) ||
        (layout->templates[USE_TEXT] && filled[USE_TEXT] >= FILLED_BLANK) || filled[USE_SECOND] == FILLED_NULL ||
        filled[USE_REJECTED] == FILLED_NULL || take_whole_answers(turns, content))
        return true;
    return join_turns(layout, turns, content, USE_SECOND, &content->conversation, error) &&
           join_turns(layout, turns, content, USE_REJECTED, &content->rejected, error);
}

static bool add_history(Conversation *conversation, const json_t *cell, GError **error)
{
    g_autoptr(json_t) parsed = json_is_string(cell) ? json_loads(json_string_value(cell), 0, NULL) : NULL;
    const json_t *rounds = parsed ?: cell;
    bool is_sound =
        !cell || json_is_null(cell) || json_is_array(rounds) || (json_is_string(cell) && !json_string_length(cell));

    for (size_t i = 0; is_sound && i < json_array_size(rounds); i++) {
        const char *question, *answer;

        is_sound = json_unpack(json_array_get(rounds, i), "[ss!]", &question, &answer) == 0;
        if (is_sound) {
            conversation_add_text(conversation, "user", question, strlen(question));
            conversation_add_text(conversation, "assistant", answer, strlen(answer));
        }
    }
    return is_sound || fail(error, SPIN_ERROR_INPUT, "history: expected a list of pairs, as in [[\"Hi\", \"Hello\"]]");
}

static bool read_instruction(const Layout *layout, const json_t *record, RowContent *content, GError **error)
{
    const json_t *input = record_cell(record, "input");
    GString *question = content->texts[USE_TEXT];

    if (!fill(layout, record, USE_TEXT, content, error) || !fill(layout, record, USE_SECOND, content, error))
        return false;
    if (json_is_array(input) || json_is_object(input))
        return fail(error, SPIN_ERROR_INPUT, "the column \"input\" is not text");
    if (json_is_string(input) ? json_string_length(input) > 0 : input && !json_is_null(input))
        append_cell(g_string_append(question, question->len ? "\n" : ""), input);
    if (!text_is_blank(text_in(question)))
        content->filled[USE_TEXT] = FILLED_TEXT;
    if (lacks_a_text(content))
        return true;
    if (!add_history(&content->conversation, record_cell(record, "history"), error))
        return false;
    add_text(&content->conversation, content, USE_TEXT);
    add_text(&content->conversation, content, USE_SECOND);
    return true;
}

static bool read_texts(const Layout *layout, const json_t *record, RowContent *content, GError **error)
{
    for (TextUse use = 0; use < N_USES; use++)
        if (!fill(layout, record, use, content, error))
            return false;
    return true;
}

static bool complete_conversation(const Layout *layout, const json_t *record, Conversation *conversation,
                                  GError **error)
{
    /* OpenAI's older files have `functions`. */
    const char *column = layout->tools                  ? row_template_first_column(layout->tools)
                         : record_cell(record, "tools") ? "tools"
                                                        : "functions";
    const json_t *tools = layout->tools ? NULL : record_cell(record, column);

    return (!layout->tools || row_template_cell(layout->tools, record, &tools, error)) &&
           in_column(conversation_set_tools(conversation, tools, error), column, error) &&
           in_column(conversation_set_system(conversation, record_cell(record, "system"), error), "system", error) &&
           in_column(conversation_set_variables(conversation, record_cell(record, "chat_template_kwargs"), error),
                     "chat_template_kwargs", error);
}

bool layout_read(const Layout *layout, const json_t *record, RowContent *content, GError **error)
{
    static bool (*const readers[])(const Layout *, const json_t *, RowContent *, GError **) = {
        [LAYOUT_TEXTS] = read_texts,           [LAYOUT_MESSAGES] = read_messages,
        [LAYOUT_COMPLETION] = read_completion, [LAYOUT_INSTRUCTION] = read_instruction,
        [LAYOUT_PREFERENCE] = read_preference,
    };

    forget_turns(&content->conversation);
    forget_turns(&content->rejected);
    for (TextUse use = 0; use < N_USES; use++) {
        content->texts[use] = g_string_truncate(content->texts[use] ?: g_string_new(NULL), 0);
        content->filled[use] = FILLED_BLANK;
    }
    return readers[layout->kind](layout, record, content, error) &&
           (!content->conversation.messages || complete_conversation(layout, record, &content->conversation, error)) &&
           (!content->rejected.messages || complete_conversation(layout, record, &content->rejected, error));
}
