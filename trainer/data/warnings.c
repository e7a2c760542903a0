#include "trainer/data/warnings.h"

#include <inttypes.h>

#include "trainer/tokenizer/framing.h"

#define NO_LABEL_MARKS "a label that is blank, null, \"-\" or -1 counts as none, unless model.config.label2id has it"

enum {
    NOTABLE_PERCENT = 10 /* of rows dropped or cut */
};

/* Such as "12 blank, 3 no_target". */
static char *describe_dropped(json_t *dropped)
{
    GString *text = g_string_new(NULL);
    const char *reason;
    json_t *count;

    json_object_foreach (dropped, reason, count)
        g_string_append_printf(text, "%s%" JSON_INTEGER_FORMAT " %s", text->len ? ", " : "", json_integer_value(count),
                               reason);
    return g_string_free(text, false);
}

static int64_t count_dropped(const json_t *summary, DropReason reason)
{
    return json_get_int(json_object_get(summary, "rows_dropped"), drop_reason_names[reason]);
}

/* Why rows were dropped, where the name of the reason does not say; or NULL. */
static const char *explain_dropped(const json_t *summary, const CorpusSettings *settings)
{
    if (count_dropped(summary, DROP_NO_LABEL))
        return NO_LABEL_MARKS;
    if (count_dropped(summary, DROP_NO_TARGET) && settings->kind == ROWS_ANSWERED)
        return "a row has no target if data.target is blank, or if its prompt fills data.max_length";
    return NULL;
}

bool refuse_no_rows(const char *key, const GPtrArray *sources, const json_t *summary, const CorpusSettings *settings,
                    GError **error)
{
    const DataSource *first = sources->len ? sources->pdata[0] : NULL;
    g_autofree char *dropped = describe_dropped(json_object_get(summary, "rows_dropped"));
    const char *need = settings->kind == ROWS_TEXT ? "a row needs text of at least two tokens"
                       : settings->label           ? "a row needs text and a label"
                                                   : "a row needs text and a target";

    return fail(error, SPIN_ERROR_INPUT, "%s: no rows are left of %s%s (%" PRId64 " read%s%s); %s", key,
                first ? first->path : "an empty list", sources->len > 1 ? " and the other files" : "",
                json_get_int(summary, "rows_read"), *dropped ? ": " : "", dropped,
                count_dropped(summary, DROP_VALIDATION) ? "lower data.validation_fraction, or give more rows"
                                                        : explain_dropped(summary, settings) ?: need);
}

static bool is_notable(int64_t part, int64_t whole)
{
    return part * 100 >= whole * NOTABLE_PERCENT;
}

/* Rows that the spec itself leaves out are no news. Even a few without a label are: they may be a rare class, -1. */
static void note_dropped(GPtrArray *notes, const char *key, const json_t *summary, const char *explanation)
{
    g_autoptr(json_t) unasked = json_copy(json_object_get(summary, "rows_dropped"));
    int64_t read = json_get_int(summary, "rows_read"), count = read - json_get_int(summary, "rows_kept");

    for (DropReason reason = FIRST_ASKED_DROP; reason < N_DROP_REASONS; reason++) {
        count -= json_get_int(unasked, drop_reason_names[reason]);
        json_object_del(unasked, drop_reason_names[reason]);
    }

    g_autofree char *dropped = describe_dropped(unasked);

    if (is_notable(count, read) || count_dropped(summary, DROP_NO_LABEL))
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

void remark_on_rows(GPtrArray *notes, const char *key, const json_t *summary, const CorpusSettings *settings)
{
    int64_t kept = json_get_int(summary, "rows_kept"), truncated = json_get_int(summary, "rows_truncated");
    const char *header = json_get_string(summary, "assumed_header");
    g_autofree char *cut = describe_cut(settings);

    note_dropped(notes, key, summary, explain_dropped(summary, settings));
    if (is_notable(truncated, kept))
        g_ptr_array_add(notes,
                        g_strdup_printf("%s: %" PRId64 " of %" PRId64 " rows are cut at %s keeps more of their text",
                                        key, truncated, kept, cut));
    if (settings->target && g_str_equal(key, "data.train") && json_get_int(summary, "ended_targets") == 0)
        g_ptr_array_add(notes,
                        g_strdup_printf("%s: no target ends with the end token, so nothing teaches the model to "
                                        "stop; Spin adds none, but data.target can be a template that ends with it",
                                        key));
    if (header)
        g_ptr_array_add(notes, g_strdup_printf("%s: \"%s\" is taken as the name of the only column, not as a row; "
                                               "data.text can name the column",
                                               key, header));
}

/* Such as GPT-2's end token, in a spec that now names a Llama. */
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

void remark_on_framing(GPtrArray *notes, const CorpusSettings *settings)
{
    note_foreign_token(notes, "data.text", settings->text, settings->tokenizer);
    note_foreign_token(notes, "data.target", settings->target, settings->tokenizer);
    if (settings->text_pair && framing_tokens(tokenizer_frame(settings->tokenizer), true) == 0)
        g_ptr_array_add(notes, g_strdup("the tokenizer puts no token between data.text and data.text_pair; only their "
                                        "type ids can tell them apart"));
}

void remark_on_labels(GPtrArray *notes, const char *key, const json_t *names)
{
    g_autofree char *doubt = labels_find_doubt(names);

    if (doubt)
        g_ptr_array_add(notes, g_strdup_printf("%s: %s", key, doubt));
}

bool check_learnt_labels(const char *key, const json_t *summary, int64_t stated_count, GError **error)
{
    const json_t *names = json_object_get(summary, "labels");
    g_autofree char *listed = labels_describe(names);

    if (json_array_size(names) < 2)
        return fail(error, SPIN_ERROR_INPUT, "%s: every row has the label \"%s\", and classifying takes two or more%s",
                    key, listed, count_dropped(summary, DROP_NO_LABEL) ? "; " NO_LABEL_MARKS : "");
    return stated_count <= 0 || stated_count == (int64_t)json_array_size(names) ||
           fail(error, SPIN_ERROR_INPUT,
                "model.config.num_labels is %" PRId64 ", but %s has %zu labels (%s); leave it out, or give all the "
                "labels as model.config.label2id",
                stated_count, key, json_array_size(names), listed);
}
