#include "trainer/data/warnings.h"

#include <inttypes.h>

#include "trainer/data/formats/column_names.h"
#include "trainer/tokenizer/framing.h"

#define NO_LABEL_MARKS "a label that is blank, null, \"-\" or -1 counts as none, unless model.config.label2id has it"

enum {
    NOTABLE_PERCENT = 10 /* of rows dropped or cut */
};

/* Lists the reasons below `end`, as in "12 blank, 3 no_target". */
static char *describe_dropped(const RowSummary *summary, DropReason end)
{
    GString *text = g_string_new(NULL);

    for (DropReason reason = 0; reason < end; reason++)
        if (row_summary_dropped(summary, reason))
            g_string_append_printf(text, "%s%" PRId64 " %s", text->len ? ", " : "",
                                   row_summary_dropped(summary, reason), drop_reason_names[reason]);
    return g_string_free(text, false);
}

/* Explains a reason whose name is not enough, or returns NULL. */
static const char *explain_dropped(const RowSummary *summary, const CorpusSettings *settings)
{
    if (row_summary_dropped(summary, DROP_NO_LABEL))
        return NO_LABEL_MARKS;
    if (row_summary_dropped(summary, DROP_NO_TARGET) && settings->kind == ROWS_ANSWERED)
        return "a row has no target if data.target is blank, or if its prompt fills data.max_length";
    return NULL;
}

bool refuse_no_rows(const char *key, const GPtrArray *sources, const RowSummary *summary,
                    const CorpusSettings *settings, GError **error)
{
    const DataSource *first = sources->len ? sources->pdata[0] : NULL;
    g_autofree char *dropped = describe_dropped(summary, N_DROP_REASONS);
    const char *need = settings->kind == ROWS_TEXT ? "a row needs text of at least two tokens"
                       : settings->label           ? "a row needs text and a label"
                                                   : "a row needs text and a target";

    return fail(error, SPIN_ERROR_INPUT, "%s: no rows are left of %s%s (%" PRId64 " read%s%s); %s", key,
                first ? first->path : "an empty list", sources->len > 1 ? " and the other files" : "",
                summary->data.rows_read, *dropped ? ": " : "", dropped,
                row_summary_dropped(summary, DROP_VALIDATION) ? "lower data.validation_fraction, or give more rows"
                                                        : explain_dropped(summary, settings) ?: need);
}

static bool is_notable(int64_t part, int64_t whole)
{
    return part * 100 >= whole * NOTABLE_PERCENT;
}

/* Rows that the spec leaves out get no warning. Even a few without a label get one, since -1 may be a rare class. */
static void note_dropped(GPtrArray *notes, const char *key, const RowSummary *summary, const char *explanation)
{
    g_autofree char *dropped = describe_dropped(summary, FIRST_ASKED_DROP);
    int64_t read = summary->data.rows_read, count = 0;

    for (DropReason reason = 0; reason < FIRST_ASKED_DROP; reason++)
        count += row_summary_dropped(summary, reason);
    if (is_notable(count, read) || row_summary_dropped(summary, DROP_NO_LABEL))
        g_ptr_array_add(notes, g_strdup_printf("%s: %" PRId64 " of %" PRId64 " rows are dropped (%s)%s%s", key, count,
                                               read, dropped, explanation ? "; " : "", explanation ?: ""));
}

static char *describe_cut(const CorpusSettings *settings)
{
    if (settings->target)
        return g_strdup_printf("%d tokens, or their targets at %d; a higher data.max_length or data.max_target_length",
                               settings->max_length, settings->max_target_length);
    return g_strdup_printf("%d tokens; %sa higher data.max_length", settings->max_length,
                           settings->label ? "" : "data.packing or ");
}

void warn_about_rows(GPtrArray *notes, const char *key, const RowSummary *summary, const CorpusSettings *settings)
{
    int64_t kept = summary->data.rows_kept, truncated = summary->data.rows_truncated;
    const char *header = summary->assumed_header;
    g_autofree char *cut = describe_cut(settings);

    note_dropped(notes, key, summary, explain_dropped(summary, settings));
    if (is_notable(truncated, kept))
        g_ptr_array_add(notes,
                        g_strdup_printf("%s: %" PRId64 " of %" PRId64 " rows are cut at %s keeps more of their text",
                                        key, truncated, kept, cut));
    if (settings->target && g_str_equal(key, "data.train") && summary->ended_targets == 0)
        g_ptr_array_add(notes,
                        g_strdup_printf("%s: no target ends with the end token, so nothing teaches the model to "
                                        "stop; Spin adds none, but data.target can be a template that ends with it",
                                        key));
    if (header)
        g_ptr_array_add(
            notes,
            g_strdup_printf("%s: \"%s\" is taken as the name of the only column, not as a row; "
                            "data.text can name the column, and data.column_names is for a file without a header",
                            key, header));
}

/* Catches, for example, GPT-2's end token in a spec that names a Llama. */
static void note_foreign_token(GPtrArray *notes, const char *key, const char *template, const Tokenizer *tokenizer)
{
    if (!template || !strchr(template, '<'))
        return;

    g_autoptr(GRegex) special = g_regex_new("<\\|\\w+\\|>|</s>", 0, 0, NULL);
    g_autoptr(Encoder) encoder = encoder_new(tokenizer);
    g_autoptr(GMatchInfo) match = NULL;

    for (g_regex_match(special, template, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL)) {
        g_autofree char *token = g_match_info_fetch(match, 0);
        g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));

        if (encode_text(encoder, text_of_string(token), 1, ids))
            continue;
        g_ptr_array_add(notes, g_strdup_printf("%s: %s is not a token of this tokenizer, so it is learnt as plain "
                                               "text; write the model's own, or add it in tokenizer.special_tokens",
                                               key, token));
        return;
    }
}

void warn_about_framing(GPtrArray *notes, const CorpusSettings *settings)
{
    note_foreign_token(notes, "data.text", settings->text, settings->tokenizer);
    note_foreign_token(notes, "data.target", settings->target, settings->tokenizer);
    if (settings->text_pair && framing_tokens(tokenizer_frame(settings->tokenizer), true) == 0)
        g_ptr_array_add(notes, g_strdup("the tokenizer puts no token between data.text and data.text_pair; only their "
                                        "type ids can tell them apart"));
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
