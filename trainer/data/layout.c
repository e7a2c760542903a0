#include "trainer/data/layout.h"

#include "trainer/data/formats/column_names.h"

#define TEXT_KEY "data.text"

static const char *const message_columns[] = {"messages", "conversations", "conversation", NULL};

void corpus_settings_adopt(CorpusSettings *settings, const DataSpec *data, RowKind kind)
{
    settings->kind = kind;
    settings->text = data->text;
    settings->target = data->target;
    settings->text_pair = data->text_pair;
    settings->label = kind == ROWS_LABELLED ? data->label ?: "label" : NULL;
    settings->messages = data->messages;
    settings->prompt = data->prompt;
    settings->completion = data->completion;
    settings->tools = data->tools;
    settings->chosen = data->chosen;
    settings->rejected = data->rejected;
    settings->field = data->field;
    settings->table = table_spec_stated_field(&data->table) ? &data->table : NULL;
}

/* Choosing the layout. */

typedef struct {
    Reading reading;
    const DataFormat *format;
    json_t *record; /* NULL if the file has no row, or a fault before its second */
} Peek;

static void peek_clear(Peek *peek)
{
    json_decref(peek->record);
    g_strfreev(peek->reading.header);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Peek, peek_clear)

static bool keep_first_row(Reading *reading, Text row, int64_t line, GError **error)
{
    Peek *peek = (Peek *)reading;

    if (text_is_blank(row))
        return true;
    peek->record = peek->format->parse_row(reading, row, &line, NULL);
    return fail(error, SPIN_ERROR_INPUT, "one row is enough");
}

static Peek peek_at(const CorpusSettings *settings, const DataSource *source, const char *const *wanted)
{
    Peek peek = {{source->path, wanted, settings->field, settings->table, keep_first_row}, source->format};
    g_autoptr(GError) ignored = NULL;

    source->format->read(&peek.reading, &ignored);
    return peek;
}

/* A name that two columns could mean is taken for neither. */
static const json_t *cell_of(const json_t *record, const char *name)
{
    const json_t *cell = NULL;

    return record_find_column(record, name, &cell, NULL) ? cell : NULL;
}

/* A lone column of text messages, such as SMS, is no conversation. One that begins as a list is, though broken. */
static const char *find_messages(const json_t *record)
{
    for (const char *const *name = message_columns; *name; name++) {
        const json_t *cell = cell_of(record, *name);

        if (cell && (json_object_size(record) > 1 || !json_is_string(cell) || cell_holds_turns(cell) ||
                     g_str_has_prefix(json_string_value(cell), "[{")))
            return *name;
    }
    return NULL;
}

static bool use_column(Layout *layout, RowTemplate **template, const char *key, const char *written, GError **error)
{
    if (!written)
        return true;
    if (!(*template = row_template_parse(key, written, error)))
        return false;
    row_template_list_columns(*template, layout->wanted);
    return true;
}

/* `column` has the conversations, or a pair's prompts. */
static bool use_chat(Layout *layout, LayoutKind kind, const CorpusSettings *settings, const char *column,
                     GError **error)
{
    static const char *const optional[] = {"tools", "functions", "system", "chat_template_kwargs"};
    RowTemplate **first = &layout->templates[USE_TEXT], **second = &layout->templates[USE_SECOND];

    layout->kind = kind;
    for (size_t i = settings->tools ? 2 : 0; i < G_N_ELEMENTS(optional); i++)
        g_ptr_array_add(layout->wanted, (char *)optional[i]);
    if (!use_column(layout, &layout->tools, "data.tools", settings->tools, error))
        return false;
    if (kind == LAYOUT_MESSAGES)
        return use_column(layout, first, "data.messages", column, error);
    if (kind == LAYOUT_PREFERENCE)
        return use_column(layout, first, "data.prompt", column, error) &&
               use_column(layout, second, "data.chosen", settings->chosen ?: "chosen", error) &&
               use_column(layout, &layout->templates[USE_REJECTED], "data.rejected", settings->rejected ?: "rejected",
                          error);
    if (kind == LAYOUT_COMPLETION)
        return use_column(layout, first, "data.prompt", settings->prompt ?: "prompt", error) &&
               use_column(layout, second, "data.completion", settings->completion ?: "completion", error);
    g_ptr_array_add(layout->wanted, "input");
    g_ptr_array_add(layout->wanted, "history");
    return use_column(layout, first, "data.prompt", "instruction", error) &&
           use_column(layout, second, "data.completion", "output", error);
}

static void use_default_text(Layout *layout, const Peek *peek)
{
    layout->templates[USE_TEXT] = row_template_default(TEXT_KEY, peek->record);
    g_ptr_array_add(layout->wanted, DEFAULT_COLUMN);
    if (peek->reading.is_header_guessed && !row_template_is_column(layout->templates[USE_TEXT], DEFAULT_COLUMN))
        layout->assumed_header = shorten_name(json_object_iter_key(json_object_iter(peek->record)));
}

/* What a file's columns suggest. Without a `column`, they suggest nothing. */
typedef struct {
    LayoutKind kind;
    const char *column;
} Guess;

/* A column that is only named like a conversation may be its id, so it comes last, and never beside `text`. */
static Guess guess_from(const CorpusSettings *settings, const json_t *record, bool has_text)
{
    const char *messages = find_messages(record);
    bool needs_answer = has_text || !settings->may_lack_answers;

    if (messages && cell_holds_turns(cell_of(record, messages)))
        return (Guess){LAYOUT_MESSAGES, messages};
    if (cell_of(record, "prompt") && (!needs_answer || cell_of(record, "completion")))
        return (Guess){LAYOUT_COMPLETION, "prompt"};
    if (cell_of(record, "instruction") && (!needs_answer || cell_of(record, "output")))
        return (Guess){LAYOUT_INSTRUCTION, "instruction"};
    return (Guess){LAYOUT_MESSAGES, has_text ? NULL : messages};
}

static Guess guess_chat(const CorpusSettings *settings, const DataSource *source, bool has_text)
{
    static const char *const wanted[] = {"messages",   "conversations", "conversation", "prompt",
                                         "completion", "instruction",   "output",       NULL};
    g_auto(Peek) peek = peek_at(settings, source, wanted);

    return guess_from(settings, peek.record, has_text);
}

/* Beside a conversation, `text` is mostly a copy in another model's format. It serves a model without a template. */
static bool detect(Layout *layout, const CorpusSettings *settings, const DataSource *source, GError **error)
{
    g_auto(Peek) peek = peek_at(settings, source, (const char *const[]){DEFAULT_COLUMN, NULL});
    bool has_text = cell_of(peek.record, DEFAULT_COLUMN);
    /* A peek has the names of the other columns, but perhaps not their cells. A second one may start a program. */
    bool has_only_text = has_text && !guess_from(settings, peek.record, false).column;
    Guess guess = has_only_text ? (Guess){0} : guess_chat(settings, source, has_text);

    layout->column_beside_text = has_text ? guess.column : NULL;
    if (guess.column && (!has_text || settings->prefers_conversations))
        return use_chat(layout, guess.kind, settings, guess.column, error);
    use_default_text(layout, &peek);
    return true;
}

/* "messages: messages" only states the default, so files in the other layouts can still be mixed in. */
static bool use_messages(Layout *layout, const CorpusSettings *settings, const DataSource *source, GError **error)
{
    Guess guess = g_str_equal(settings->messages, *message_columns) ? guess_chat(settings, source, false) : (Guess){0};

    return use_chat(layout, guess.column ? guess.kind : LAYOUT_MESSAGES, settings, guess.column ?: settings->messages,
                    error);
}

/* Without a prompt, answers that leave out their question would be learnt as answers to nothing. */
static bool use_preferences(Layout *layout, const CorpusSettings *settings, const DataSource *source, GError **error)
{
    const char *chosen = settings->chosen ?: "chosen";
    const char *const wanted[] = {chosen,  "system", "prompt",        "question", "instruction",
                                  "input", "query",  "conversations", "messages", NULL};
    g_auto(Peek) peek = peek_at(settings, source, wanted);
    const char *prompt = settings->prompt ?: cell_of(peek.record, "prompt") ? "prompt" : NULL;
    const json_t *answer = cell_of(peek.record, chosen);
    bool is_lone_turn = json_is_object(answer) || json_array_size(answer) == 1;

    for (const char *const *name = wanted + 2; !prompt && answer && *name; name++) {
        const json_t *cell = cell_of(peek.record, *name);
        bool is_left_out = json_is_string(answer) && !cell_holds_turns(answer) && !json_is_null(cell) &&
                           !(json_is_string(cell) && strstr(json_string_value(answer), json_string_value(cell)));

        if (cell && cell != answer && (is_lone_turn || is_left_out))
            return fail(
                error, SPIN_ERROR_INPUT,
                "%s has no column \"prompt\", and its first answer does not hold the text of \"%s\"; if that is "
                "the prompt, set \"prompt: %s\" under data",
                source->path, *name, *name);
    }

    /* A reward model is trained on plain texts as `predict` will give them. */
    bool is_dpo = settings->labels.problem != PROBLEM_REGRESSION;

    /* Only a chat template has a place for a system prompt, as in Orca's pairs, unless data.prompt gives it one. */
    layout->has_only_turns =
        is_dpo && settings->prefers_conversations && prompt && !strchr(prompt, '{') && cell_of(peek.record, "system");
    return use_chat(layout, LAYOUT_PREFERENCE, settings, prompt, error);
}

bool layout_finds_pairs(const CorpusSettings *settings, const DataSource *source)
{
    g_auto(Peek) peek = peek_at(settings, source, (const char *const[]){"chosen", "rejected", "label", NULL});

    return cell_of(peek.record, "chosen") && cell_of(peek.record, "rejected") && !cell_of(peek.record, "label");
}

bool layout_finds_column(const CorpusSettings *settings, const DataSource *source, const char *name)
{
    g_auto(Peek) peek = peek_at(settings, source, (const char *const[]){name, NULL});

    return cell_of(peek.record, name);
}

/* Returns the column of the conversations that a classifier reads, or NULL if it reads texts. */
static const char *find_rated_messages(const CorpusSettings *settings, const DataSource *source)
{
    if (settings->messages || settings->text || settings->text_pair || settings->prompt || settings->completion ||
        !settings->prefers_conversations || !source->format->is_table)
        return settings->messages;

    g_auto(Peek) peek = peek_at(
        settings, source, (const char *const[]){"messages", "conversations", "conversation", DEFAULT_COLUMN, NULL});

    return cell_of(peek.record, DEFAULT_COLUMN) ? NULL : find_messages(peek.record);
}

/* A lone column of labels or targets is not the text, so only plain rows go by the first row. */
static bool choose(Layout *layout, const CorpusSettings *settings, const DataSource *source, GError **error)
{
    RowTemplate **templates = layout->templates;
    const char *rated = settings->label ? find_rated_messages(settings, source) : NULL;

    if (settings->kind == ROWS_PAIRED)
        return use_preferences(layout, settings, source, error);
    if (rated)
        return use_chat(layout, LAYOUT_MESSAGES, settings, rated, error) &&
               use_column(layout, &templates[USE_LABEL], "data.label", settings->label, error);
    if (settings->messages)
        return use_messages(layout, settings, source, error);
    if (settings->prompt || settings->completion)
        return use_chat(layout, LAYOUT_COMPLETION, settings, NULL, error) &&
               use_column(layout, &templates[USE_LABEL], "data.label", settings->label, error);
    if (!settings->text && settings->kind == ROWS_TEXT && source->format->is_table)
        return detect(layout, settings, source, error);
    return use_column(layout, &templates[USE_TEXT], TEXT_KEY, settings->text ?: DEFAULT_COLUMN, error) &&
           use_column(layout, &templates[USE_SECOND], settings->target ? "data.target" : "data.text_pair",
                      settings->target ?: settings->text_pair, error) &&
           use_column(layout, &templates[USE_LABEL], "data.label", settings->label, error);
}

Layout *layout_new(const CorpusSettings *settings, const DataSource *source, GError **error)
{
    g_autoptr(Layout) layout =
        NEW(Layout, .wanted = g_ptr_array_new(), .takes_label_lists = settings->labels.problem != PROBLEM_SINGLE_LABEL);

    if (!choose(layout, settings, source, error))
        return NULL;
    g_ptr_array_add(layout->wanted, NULL);
    return g_steal_pointer(&layout);
}

void layout_free(Layout *layout)
{
    if (!layout)
        return;
    for (TextUse use = 0; use < N_USES; use++)
        row_template_free(layout->templates[use]);
    row_template_free(layout->tools);
    g_ptr_array_unref(layout->wanted);
    g_free(layout->assumed_header);
    g_free(layout);
}

bool layout_check_columns(const Layout *layout, const json_t *record, GError **error)
{
    for (TextUse use = 0; use < N_USES; use++)
        if (layout->templates[use] && !row_template_check_seen(layout->templates[use], record, error))
            return false;
    return !layout->tools || row_template_check_seen(layout->tools, record, error);
}

/* Reading a row. */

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
    const json_t *input = cell_of(record, "input");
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
    if (!add_history(&content->conversation, cell_of(record, "history"), error))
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
    const char *column = layout->tools              ? row_template_first_column(layout->tools)
                         : cell_of(record, "tools") ? "tools"
                                                    : "functions";
    const json_t *tools = layout->tools ? NULL : cell_of(record, column);

    return (!layout->tools || row_template_cell(layout->tools, record, &tools, error)) &&
           in_column(conversation_set_tools(conversation, tools, error), column, error) &&
           in_column(conversation_set_system(conversation, cell_of(record, "system"), error), "system", error) &&
           in_column(conversation_set_variables(conversation, cell_of(record, "chat_template_kwargs"), error),
                     "chat_template_kwargs", error);
}

bool layout_read(const Layout *layout, const json_t *record, RowContent *content, GError **error)
{
    static bool (*const readers[])(const Layout *, const json_t *, RowContent *, GError **) = {
        [LAYOUT_TEXTS] = read_texts,           [LAYOUT_MESSAGES] = read_messages,
        [LAYOUT_COMPLETION] = read_completion, [LAYOUT_INSTRUCTION] = read_instruction,
        [LAYOUT_PREFERENCE] = read_preference,
    };

    conversation_clear(&content->conversation);
    conversation_clear(&content->rejected);
    content->conversation = content->rejected = (Conversation){0};
    for (TextUse use = 0; use < N_USES; use++) {
        content->texts[use] = g_string_truncate(content->texts[use] ?: g_string_new(NULL), 0);
        content->filled[use] = FILLED_BLANK;
    }
    return readers[layout->kind](layout, record, content, error) &&
           (!content->conversation.messages || complete_conversation(layout, record, &content->conversation, error)) &&
           (!content->rejected.messages || complete_conversation(layout, record, &content->rejected, error));
}
