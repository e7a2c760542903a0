#include "trainer/generate/question_columns.h"

static const char *first_stated(const char *a, const char *a_name, const char *b, const char *b_name)
{
    return a ? a_name : b ? b_name : NULL;
}

bool columns_check(const DataSpec *s, const ModelKind *kind, GError **error)
{
    const char *of_labels = first_stated(s->label, "label", s->text_pair, "text-pair");
    const char *of_texts = first_stated(s->text, "text", s->target, "target");
    const char *of_pairs = first_stated(s->prompt, "prompt", s->completion, "completion");
    const char *of_chats = of_pairs ?: first_stated(s->messages, "messages", s->tools, "tools");

    if (of_labels && !kind->is_classifier)
        return fail(error, SPIN_ERROR_INPUT, "--%s is for a model that gives a label, and this one writes text",
                    of_labels);
    if (s->target && kind->is_classifier)
        return fail(error, SPIN_ERROR_INPUT, "this model gives a label, so it takes --label, not --target");
    if (of_chats && !kind->is_causal && !kind->is_classifier)
        return fail(error, SPIN_ERROR_INPUT, "--%s is for a causal language model; this one takes --text", of_chats);
    if (of_chats && of_texts)
        return fail(error, SPIN_ERROR_INPUT, "--%s and --%s exclude each other", of_texts, of_chats);
    if (of_chats && s->text_pair)
        return fail(error, SPIN_ERROR_INPUT, "--text-pair and --%s exclude each other", of_chats);
    return !s->messages || !of_pairs ||
           fail(error, SPIN_ERROR_INPUT, "--messages and --%s exclude each other", of_pairs);
}

/* A stated column replaces its own field, and those of any other layout. */
static DataSpec lay_over(DataSpec data, const DataSpec *s)
{
    bool has_texts = s->text || s->target, has_pairs = s->prompt || s->completion;

    data.text = s->text ?: s->messages || has_pairs ? NULL : data.text;
    data.target = s->target ?: s->messages || has_pairs ? NULL : data.target;
    data.prompt = s->prompt ?: s->messages || has_texts ? NULL : data.prompt;
    data.completion = s->completion ?: s->messages || has_texts ? NULL : data.completion;
    data.messages = s->messages ?: has_texts || has_pairs ? NULL : data.messages;
    data.text_pair = s->text_pair ?: data.text_pair;
    data.label = s->label ?: data.label;
    data.tools = s->tools ?: data.tools;
    data.field = s->field ?: data.field;
    return data;
}

/* An entry that names no column would take nearly any file, so it comes after those that do. */
static void add_entries(GArray *candidates, const DataSpec *stated, const DataSpec *trained, json_t *source)
{
    for (size_t i = 0; source && i < data_entry_count(source); i++) {
        DataSpec data = lay_over(data_entry(trained, source, i).data, stated);
        guint at = candidates->len;

        while (data_stated_column(&data) && at > 0 && !data_stated_column(&g_array_index(candidates, DataSpec, at - 1)))
            at--;
        g_array_insert_val(candidates, at, data);
    }
}

GArray *columns_candidates(const DataSpec *stated, const DataSpec *trained)
{
    GArray *candidates = g_array_new(false, false, sizeof(DataSpec));
    DataSpec alone = lay_over((DataSpec){.max_length = UNSET, .table = {.quoting = UNSET, .skiprows = UNSET}}, stated);
    const char *name;
    json_t *source;

    if (trained) {
        add_entries(candidates, stated, trained, trained->validation);
        json_object_foreach (trained->validation_sets, name, source)
            add_entries(candidates, stated, trained, source);
        add_entries(candidates, stated, trained, trained->train);
    }
    /* Conversations are the same under any name. Texts are not: a template may have made the prompts. */
    if (candidates->len == 0 || g_array_index(candidates, DataSpec, 0).messages)
        g_array_append_val(candidates, alone);
    return candidates;
}

CorpusSettings columns_settings(const DataSpec *candidate, const ModelKind *kind)
{
    CorpusSettings settings = {.may_lack_answers = true};

    corpus_settings_adopt(&settings, candidate,
                          kind->is_classifier        ? ROWS_LABELLED
                          : kind->is_encoder_decoder ? ROWS_TRANSLATED
                          : candidate->target        ? ROWS_ANSWERED
                                                     : ROWS_TEXT);
    return settings;
}

void columns_reword(GError *error)
{
    g_autoptr(GRegex) fields = g_regex_new(
        "(?<=^| )data\\.(text|target|label|messages|prompt|completion|tools|field)\\b", G_REGEX_RAW, 0, NULL);
    GString *message = g_string_new(error->message);

    g_string_replace(message, " data.text_pair", " --text-pair", 0);
    replace_text(&error->message, g_regex_replace(fields, message->str, -1, 0, "--\\1", 0, NULL));
    g_string_free(message, true);
}
