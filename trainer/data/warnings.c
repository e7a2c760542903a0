#include "trainer/data/warnings.h"

#include <inttypes.h>

#include "trainer/data/formats/column_names.h"
#include "trainer/tokenizer/framing.h"

#define NO_LABEL_MARKS "a label that is blank, null, \"-\" or -1 counts as none, unless model.config.label2id has it"
#define HOW_TO_CHOOSE "to choose, set \"text: text\" or \"messages: messages\" under data"

enum {
    NOTABLE_REPEATS = 10 /* of an entry's rows in an epoch */
};

static void G_GNUC_PRINTF(3, 4) note(GPtrArray *notes, const char *key, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(notes, g_strconcat(key, ": ", text, NULL));
}

/* Returns ", first at a.jsonl:3", or nothing if no row is `what`. */
static char *describe_first(const TokenizedSet *set, const char *what)
{
    const RowOrigin *first = row_summary_first(set->summary, what);
    g_autofree char *place = first ? corpus_describe_row(set->entries, *first) : NULL;

    return place ? g_strconcat(", first at ", place, NULL) : g_strdup("");
}

static bool has_examples(const TokenizedSet *set)
{
    return set->summary->data.target_tokens != UNSET || row_summary_dropped(set->summary, DROP_LONG_PROMPT);
}

static bool is_at_limit(const TokenizedSet *set)
{
    const CorpusSettings *settings = corpus_settings(set->entries);

    return !set->is_length_stated && !settings->legacy_rows && settings->labels.problem != PROBLEM_REGRESSION;
}

static char *explain_dropped(const TokenizedSet *set, DropReason reason)
{
    const CorpusSettings *settings = corpus_settings(set->entries);

    switch (reason) {
    case DROP_BLANK:
        return g_strdup("such a row has only white space in the columns that are used");
    case DROP_NULL:
        return g_strdup("such a row has null in place of its text");
    case DROP_NO_TARGET:
        if (settings->kind == ROWS_PAIRED)
            return g_strdup("such a row lacks an answer, or a prompt; without a column of prompts, both answers must "
                            "begin with theirs");
        return g_strdup(set->summary->has_conversations         ? "such a row has no answer of the assistant to score"
                        : has_examples(set) || settings->target ? "such a row's target is blank"
                                                                : "a row needs text of at least two tokens");
    case DROP_LONG_PROMPT:
        return g_strdup_printf(
            "such a row's prompt leaves no room for its answer in %d tokens, %s", settings->max_example_length,
            is_at_limit(set)                                 ? "which is the model's limit"
            : settings->labels.problem == PROBLEM_REGRESSION ? "so raise data.max_length"
                                                             : "so raise data.max_length or leave it out");
    case DROP_NO_LABEL:
        return g_strdup(NO_LABEL_MARKS);
    case DROP_HEADER:
        return g_strdup("such a row is a title above the header, or repeats the header");
    default:
        return g_strdup("lower data.validation_fraction, or give more rows");
    }
}

static bool refuse_no_rows(const TokenizedSet *set, GError **error)
{
    const CorpusEntry *first = set->entries->pdata[0];
    const DataSource *source = first->sources->len ? first->sources->pdata[0] : NULL;
    g_autoptr(GString) dropped = g_string_new(NULL);
    g_autofree char *cause = g_strdup(first->settings.kind == ROWS_TEXT ? "a row needs text of at least two tokens"
                                      : first->settings.label           ? "a row needs text and a label"
                                                                        : "a row needs text and a target");

    for (DropReason reason = 0; reason < N_DROP_REASONS; reason++) {
        int64_t count = row_summary_dropped(set->summary, reason);

        if (count)
            g_string_append_printf(dropped, "%s%" PRId64 " %s", dropped->len ? ", " : ": ", count,
                                   drop_reason_names[reason]);
        if (count && reason != DROP_BLANK && reason != DROP_HEADER && reason != DROP_MAX_ROWS)
            replace_text(&cause, explain_dropped(set, reason));
    }
    return fail(error, SPIN_ERROR_INPUT, "%s: no rows are left of %s%s (%" PRId64 " read%s); %s", set->key,
                source ? source->path : "an empty list",
                first->sources->len > 1 || set->entries->len > 1 ? " and the other files" : "",
                set->summary->data.rows_read, dropped->str, cause);
}

static char *describe_unknown(const TokenizedSet *set)
{
    const DataSummary *data = &set->summary->data;
    g_autofree char *first = describe_first(set, FIRST_UNKNOWN);

    return g_strdup_printf(tokenizer_unknown_id(corpus_settings(set->entries)->tokenizer) == NO_TOKEN
                               ? "%" PRId64 " bytes beside %" PRId64
                                 " tokens are unknown to the tokenizer and left out%s"
                               : "%" PRId64 " of %" PRId64 " tokens stand for text that is unknown to the tokenizer%s",
                           data->unknown_tokens, data->tokens, first);
}

/* A long text must not hide that its short target is unknown. */
bool check_rows(const TokenizedSet *set, double max_unknown, GError **error)
{
    const RowSummary *summary = set->summary;

    if (summary->rows == 0)
        return refuse_no_rows(set, error);

    double of_all = (double)summary->data.unknown_tokens / (double)summary->data.tokens;
    double of_targets = (double)summary->unknown_targets / (double)MAX(summary->data.target_tokens, 1);
    double share = MIN(MAX(of_all, of_targets), 1);
    g_autofree char *unknown = describe_unknown(set);

    return share <= max_unknown ||
           fail(error, SPIN_ERROR_INPUT,
                "%s: %s. That is %.0f%% of %s, which the model can neither read nor write; use a model whose tokenizer "
                "covers this language, or raise data.max_unknown from %g to train on it as it is",
                set->key, unknown, 100 * share, of_targets > of_all ? "the targets" : "the text", max_unknown);
}

/* Blank lines, and rows that the spec leaves out, are no loss. */
static void note_dropped(GPtrArray *notes, const TokenizedSet *set)
{
    for (DropReason reason = 0; reason < FIRST_ASKED_DROP; reason++) {
        int64_t count =
            row_summary_dropped(set->summary, reason) - (reason == DROP_BLANK ? set->summary->blank_lines : 0);
        g_autofree char *first = describe_first(set, drop_reason_names[reason]), *cause = explain_dropped(set, reason);

        if (count > 0)
            note(notes, set->key, "%" PRId64 " of %" PRId64 " rows are dropped (%s)%s; %s", count,
                 set->summary->data.rows_read - set->summary->blank_lines, drop_reason_names[reason], first, cause);
    }
}

static char *describe_cut(const TokenizedSet *set, const char **advice)
{
    const CorpusSettings *settings = corpus_settings(set->entries);
    const char *side = tokenizer_frame(settings->tokenizer)->cuts_left ? ", keeping their ends" : "";
    bool limits_targets = settings->max_target_length < settings->max_example_length;

    if (!has_examples(set)) {
        *advice = settings->label ? "a higher data.max_length" : "data.packing or a higher data.max_length";
        return g_strdup_printf("at %d tokens%s", settings->max_length, side);
    }
    if (limits_targets && set->summary->longest_row < settings->max_length) {
        *advice = "a higher data.max_target_length";
        return g_strdup_printf("at %d tokens of their target", settings->max_target_length);
    }

    GString *text = g_string_new(NULL);

    g_string_printf(text, "at %d tokens%s", settings->max_example_length,
                    is_at_limit(set) ? " (the model's limit)" : "");
    *advice = is_at_limit(set) ? "splitting them" : "a higher data.max_length";
    if (set->summary->has_plain_text && settings->max_length < settings->max_example_length && !settings->packing) {
        g_string_append_printf(text, ", or plain text at %d", settings->max_length);
        *advice = "data.packing or data.max_length";
    }
    if (limits_targets) {
        g_string_append_printf(text, ", or their targets at %d", settings->max_target_length);
        *advice = "a higher data.max_length or data.max_target_length";
    }
    return g_string_free(g_string_append(text, settings->kind == ROWS_TRANSLATED ? side : ""), false);
}

static void note_cut(GPtrArray *notes, const TokenizedSet *set)
{
    const DataSummary *data = &set->summary->data;
    const char *advice;
    g_autofree char *first = describe_first(set, FIRST_CUT), *cut = describe_cut(set, &advice);

    if (data->rows_truncated > 0)
        note(notes, set->key, "%" PRId64 " of %" PRId64 " rows are cut %s%s; %s keeps more of their text",
             data->rows_truncated, data->rows_kept, cut, first, advice);
}

static void note_lacking(GPtrArray *notes, const TokenizedSet *set)
{
    g_autofree char *first = describe_first(set, FIRST_LACKING);

    if (set->summary->lacking_rows > 0)
        note(notes, set->key,
             "the chat template leaves out the reasoning, or the text beside a tool call, of %" PRId64 " of %" PRId64
             " rows%s; put it in the content of a turn without calls, or name another template in data.chat_template",
             set->summary->lacking_rows, set->summary->data.rows_kept, first);
}

static void note_missing_end(GPtrArray *notes, const TokenizedSet *set)
{
    const CorpusSettings *settings = corpus_settings(set->entries);
    const RowSummary *summary = set->summary;

    if (g_str_equal(set->key, "data.train") && has_examples(set) && !summary->has_conversations &&
        (settings->kind == ROWS_TRANSLATED || settings->end_of_text == NO_TOKEN) && settings->add_eos == ADD_EOS_AUTO &&
        !settings->legacy_rows && summary->ended_rows == 0 && summary->data.rows_truncated < summary->data.rows_kept)
        note(notes, set->key, "no target ends with the end token, so nothing teaches the model to stop; %s",
             settings->end_of_text == NO_TOKEN ? "name one as eos_token in tokenizer.special_tokens"
                                               : "\"add_eos: true\" under data adds it");
}

void warn_about_rows(GPtrArray *notes, const TokenizedSet *set)
{
    const RowSummary *summary = set->summary;
    g_autofree char *unknown = describe_unknown(set);

    note_dropped(notes, set);
    note_cut(notes, set);
    note_lacking(notes, set);
    note_missing_end(notes, set);
    if (summary->data.unknown_tokens)
        note(notes, set->key, "%s", unknown);
    FOR_EACH (MixShare, share, summary->data.mix)
        if (share->rows_in_epoch >= NOTABLE_REPEATS * share->rows)
            note(notes, set->key,
                 "to fill its share, the %" PRId64 " rows of %s come %" PRId64 " times in each epoch; a lower weight "
                 "repeats them less",
                 share->rows, share->name, share->rows_in_epoch / share->rows);
    if (summary->assumed_header)
        note(notes, set->key,
             "\"%s\" is taken as the name of the only column, not as a row; data.text can name the column, and "
             "data.column_names is for a file without a header",
             summary->assumed_header);
    if (summary->column_beside_text)
        note(notes, set->key,
             corpus_settings(set->entries)->prefers_conversations
                 ? "the column \"%s\" is read, and \"text\" is not; " HOW_TO_CHOOSE
                 : "the column \"text\" is read, and \"%s\" is not; " HOW_TO_CHOOSE,
             summary->column_beside_text);
}

/* Catches, for example, GPT-2's end token in a spec that names a Llama. */
static void note_foreign_tokens(GPtrArray *notes, const char *key, const char *text, const Tokenizer *tokenizer)
{
    if (!text || !strchr(text, '<'))
        return;

    g_autoptr(GRegex) special = g_regex_new("<\\|\\w+\\|>|</s>|<\\w+_of_turn>", 0, 0, NULL);
    g_autoptr(Encoder) encoder = encoder_new(tokenizer);
    g_autoptr(GMatchInfo) match = NULL;
    g_autoptr(GString) foreign = g_string_new(NULL);
    int count = 0;

    for (g_regex_match(special, text, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *token = g_match_info_fetch(match, 0);
        g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));

        if (!encode_text(encoder, text_of_string(token), 1, ids) && !strstr(foreign->str, token))
            g_string_append_printf(foreign, "%s%s", count++ ? ", " : "", token);
    }
    if (count > 0)
        note(notes, key,
             count == 1
                 ? "%s is not a token of this tokenizer, so it is learnt as plain text; write the model's own, or "
                   "add it in tokenizer.special_tokens"
                 : "%s are not tokens of this tokenizer, so they are learnt as plain text; write the model's "
                   "own, or add them in tokenizer.special_tokens",
             foreign->str);
}

void warn_about_framing(GPtrArray *notes, const CorpusSettings *settings)
{
    note_foreign_tokens(notes, "data.text", settings->text, settings->tokenizer);
    note_foreign_tokens(notes, "data.target", settings->target, settings->tokenizer);
    note_foreign_tokens(notes, "data.prompt", settings->prompt, settings->tokenizer);
    note_foreign_tokens(notes, "data.completion", settings->completion, settings->tokenizer);
    note_foreign_tokens(notes, "data.chosen", settings->chosen, settings->tokenizer);
    note_foreign_tokens(notes, "data.rejected", settings->rejected, settings->tokenizer);
    if (settings->text_pair && framing_tokens(tokenizer_frame(settings->tokenizer), true) == 0)
        g_ptr_array_add(notes, g_strdup("the tokenizer puts no token between data.text and data.text_pair; only a "
                                        "model that has token types, as BERT does, can tell them apart"));
}

/* A template's source also names tokens that it seldom writes, so this looks at what it makes of one round. */
void warn_about_chat_template(GPtrArray *notes, const CorpusSettings *settings)
{
    note_foreign_tokens(notes, "the chat template", chat_format_sample(settings->chat), settings->tokenizer);
}

void warn_about_labels(GPtrArray *notes, const char *key, const char *const *names)
{
    g_autofree char *typo = labels_find_likely_typo(names);

    if (typo)
        g_ptr_array_add(notes, g_strdup_printf("%s: %s", key, typo));
}

bool check_learnt_labels(const char *key, const RowSummary *summary, int64_t stated_count, GError **error)
{
    g_autofree char *listed = join_names((const char *const *)summary->data.labels);
    guint count = g_strv_length(summary->data.labels);

    if (count < 2)
        return fail(error, SPIN_ERROR_INPUT, "%s: every row has the label \"%s\", and classifying takes two or more%s",
                    key, listed, row_summary_dropped(summary, DROP_NO_LABEL) ? "; " NO_LABEL_MARKS : "");
    return stated_count <= 0 || stated_count == count ||
           fail(error, SPIN_ERROR_INPUT,
                "model.config.num_labels is %" PRId64 ", but %s has %u labels (%s); leave it out, or give all the "
                "labels as model.config.label2id",
                stated_count, key, count, listed);
}
