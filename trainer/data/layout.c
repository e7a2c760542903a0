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

/* A lone column of text messages, such as SMS, is no conversation. One that begins as a list is, though broken. */
static const char *find_messages(const json_t *record)
{
    for (const char *const *name = message_columns; *name; name++) {
        const json_t *cell = record_cell(record, *name);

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

    if (messages && cell_holds_turns(record_cell(record, messages)))
        return (Guess){LAYOUT_MESSAGES, messages};
    if (record_cell(record, "prompt") && (!needs_answer || record_cell(record, "completion")))
        return (Guess){LAYOUT_COMPLETION, "prompt"};
    if (record_cell(record, "instruction") && (!needs_answer || record_cell(record, "output")))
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
    bool has_text = record_cell(peek.record, DEFAULT_COLUMN);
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
    const char *prompt = settings->prompt ?: record_cell(peek.record, "prompt") ? "prompt" : NULL;
    const json_t *answer = record_cell(peek.record, chosen);
    bool is_lone_turn = json_is_object(answer) || json_array_size(answer) == 1;

    for (const char *const *name = wanted + 2; !prompt && answer && *name; name++) {
        const json_t *cell = record_cell(peek.record, *name);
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
    layout->has_only_turns = is_dpo && settings->prefers_conversations && prompt && !strchr(prompt, '{') &&
                             record_cell(peek.record, "system");
    return use_chat(layout, LAYOUT_PREFERENCE, settings, prompt, error);
}

bool layout_finds_pairs(const CorpusSettings *settings, const DataSource *source)
{
    g_auto(Peek) peek = peek_at(settings, source, (const char *const[]){"chosen", "rejected", "label", NULL});

    return record_cell(peek.record, "chosen") && record_cell(peek.record, "rejected") &&
           !record_cell(peek.record, "label");
}

bool layout_finds_column(const CorpusSettings *settings, const DataSource *source, const char *name)
{
    g_auto(Peek) peek = peek_at(settings, source, (const char *const[]){name, NULL});

    return record_cell(peek.record, name);
}

/* Returns the column of the conversations that a classifier reads, or NULL if it reads texts. */
static const char *find_rated_messages(const CorpusSettings *settings, const DataSource *source)
{
    if (settings->messages || settings->text || settings->text_pair || settings->prompt || settings->completion ||
        !settings->prefers_conversations || !source->format->is_table)
        return settings->messages;

    g_auto(Peek) peek = peek_at(
        settings, source, (const char *const[]){"messages", "conversations", "conversation", DEFAULT_COLUMN, NULL});

    return record_cell(peek.record, DEFAULT_COLUMN) ? NULL : find_messages(peek.record);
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
