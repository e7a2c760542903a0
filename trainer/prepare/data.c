#include "trainer/prepare/data.h"

#include <inttypes.h>
#include <string.h>

#include "trainer/data/corpus_cache.h"
#include "trainer/data/layout.h"
#include "trainer/data/warnings.h"
#include "trainer/model/config.h"
#include "trainer/model/model.h"
#include "trainer/objective/objective.h"
#include "trainer/prepare/label_choice.h"
#include "trainer/tokenizer/framing.h"

#define INPUT_HELD_OUT INPUT_VALIDATION "/validation.rows"

enum {
    DEFAULT_MAX_LENGTH = 1024, /* of plain text, of rows with a class, and of a block */
    MAX_THREADS = 16,          /* beyond this, reading and writing set the pace */
};

typedef struct {
    char *key;          /* in the spec, for messages */
    char *input;        /* the name of its row file; NULL if it only gives held-out rows */
    GPtrArray *entries; /* CorpusEntry, each the start of an Entry */
} DataSet;

typedef struct {
    CorpusEntry corpus;
    DataSpec data; /* Its settings borrow from this. */
} Entry;

struct DataWork {
    const TrainSpec *spec;
    const TokenizerBundle *tokenizer;
    json_t *config;
    ChatFormat *chat;
    LabelChoice labels;      /* Only a classifier uses it. */
    CorpusSettings settings; /* Each entry starts from these. */
    GPtrArray *data_sets;
    const char *blob_folder;
    Prepared *result;
};

static void entry_free(void *data)
{
    CorpusEntry *entry = data;

    g_clear_pointer(&entry->sources, g_ptr_array_unref);
    g_free(entry);
}

static void data_set_free(void *data)
{
    DataSet *set = data;

    g_ptr_array_unref(set->entries);
    g_free(set->input);
    g_free(set->key);
    g_free(set);
}

/* Settings. */

static bool check_length(const char *key, int64_t length, int64_t least, int64_t limit, GError **error)
{
    if (length > limit)
        return fail(error, SPIN_ERROR_INPUT,
                    "%s is %" PRId64 ", but the model has only %" PRId64 " positions; lower it to that", key, length,
                    limit);
    return length >= least ||
           fail(error, SPIN_ERROR_INPUT, "%s is %" PRId64 ", but a row needs at least %" PRId64 " tokens", key, length,
                least);
}

static void choose_settings(DataWork *work)
{
    const DataSpec *data = &work->spec->data;
    int64_t limit = MIN(model_max_length(work->config), G_MAXINT);
    int64_t length = data->max_length == UNSET ? MIN(limit, DEFAULT_MAX_LENGTH) : data->max_length;
    int64_t example_length = data->max_length == UNSET && !data->legacy_rows ? limit : length;

    work->settings = (CorpusSettings){
        .prefers_conversations = tokenizer_bundle_chat_template(work->tokenizer, false) && !data->legacy_rows,
        .tokenizer = work->tokenizer->tokenizer,
        .end_of_text = work->tokenizer->end_of_text,
        .chat = work->chat,
        .score = data->score,
        .add_eos = data->add_eos,
        .max_length = (int)length,
        .max_example_length = (int)example_length,
        .max_target_length = (int)(data->max_target_length == UNSET ? example_length : data->max_target_length),
        .packing = data->packing,
        .legacy_rows = data->legacy_rows,
        .threads = (int)MIN(g_get_num_processors(), MAX_THREADS),
        .split = {.max_rows = MAX(data->max_rows, 0), .seed = data->split_seed},
    };
    if (objective_of(work->spec)->has_labels)
        work->labels = label_choice_new(work->spec, work->config);
}

static bool check_lengths(const DataWork *work, const CorpusSettings *settings, GError **error)
{
    const SpecialTokenFrame *frame = tokenizer_frame(settings->tokenizer);
    int64_t limit = model_max_length(work->config);
    bool is_answered = settings->kind == ROWS_ANSWERED;
    int least = MAX(2, framing_tokens(frame, settings->text_pair) + (settings->text_pair || is_answered ? 2 : 1));

    if (!check_length("data.max_length", settings->max_length, least, limit, error))
        return false;
    if (is_answered && settings->max_target_length > settings->max_example_length)
        return fail(error, SPIN_ERROR_INPUT,
                    "data.max_target_length is %d, but a prompt and its answer together are cut at %d; raise "
                    "data.max_length",
                    settings->max_target_length, settings->max_example_length);
    return !settings->target ||
           check_length("data.max_target_length", settings->max_target_length,
                        (is_answered ? (int)frame->after->len : framing_tokens(frame, false)) + 1, limit, error);
}

static bool check_types(const DataWork *work, const CorpusSettings *settings, GError **error)
{
    const Tokenizer *tokenizer = settings->tokenizer;
    bool is_pair = settings->text_pair;

    if (!framing_check_types(tokenizer, is_pair, error)) {
        g_prefix_error(error, "the tokenizer's ");
        return false;
    }
    return !is_pair || !framing_pair_has_types(tokenizer_frame(tokenizer)) || model_token_types(work->config) != 1 ||
           fail(error, SPIN_ERROR_INPUT,
                "data.text_pair: the tokenizer gives the second text the type 1, but the model's type_vocab_size is 1");
}

/* The files. */

static bool has_weights(const DataSpec *data, json_t *source)
{
    for (size_t i = 0; i < data_entry_count(source); i++)
        if (data_entry(data, source, i).weight != UNSET)
            return data_entry_count(source) > 1;
    return false;
}

/*
 * A classifier on a decoder also takes pairs that the spec does not name. Each side has the tokens that `predict` gives
 * it: no end token is added, and it is cut where any labelled row is.
 */
static bool find_pairs(DataWork *work, Entry *entry, GError **error)
{
    CorpusSettings *settings = &entry->corpus.settings;
    bool is_first = work->data_sets->len == 1 && ((DataSet *)work->data_sets->pdata[0])->entries->len == 1;
    bool has_pairs = settings->kind == ROWS_PAIRED ||
                     (model_family(work->config)->kind->is_causal && !data_stated_column(&entry->data) &&
                      layout_finds_pairs(settings, entry->corpus.sources->pdata[0]));

    if (!is_first && has_pairs != work->labels.has_pairs)
        return fail(error, SPIN_ERROR_INPUT, "%s has %s, unlike the data before it; a job takes one or the other",
                    entry->corpus.name, has_pairs ? "chosen and rejected answers" : "rows with labels");
    if (!has_pairs)
        return true;
    if (!work->spec->args.do_train && !work->spec->data.chosen && !work->spec->data.rejected)
        return fail(error, SPIN_ERROR_INPUT,
                    "%s has chosen and rejected answers; to only evaluate on them, set data.chosen to their column",
                    entry->corpus.name);
    corpus_settings_adopt(settings, &entry->data, ROWS_PAIRED);
    settings->add_eos = ADD_EOS_FALSE;
    settings->max_example_length = settings->max_target_length = settings->max_length;
    return label_choice_take_pairs(&work->labels, error);
}

static bool add_entry(DataWork *work, DataSet *set, const DataEntry *written, double weight, GError **error)
{
    g_autoptr(json_t) patterns =
        json_is_array(written->path) ? json_incref(written->path) : json_pack("[O]", written->path);
    const char *name = written->hub.dataset ?: json_string_value(json_array_get(patterns, 0));
    Entry *entry = NEW(Entry, {name, data_sources_find(patterns, error), weight, work->settings}, written->data);
    CorpusSettings *settings = &entry->corpus.settings;

    g_ptr_array_add(set->entries, entry);
    if (!entry->corpus.sources) {
        g_prefix_error(error, "%s: ", set->key);
        return false;
    }
    corpus_settings_adopt(settings, &entry->data, objective_of(work->spec)->row_kind(&entry->data));
    return (!objective_of(work->spec)->has_labels || find_pairs(work, entry, error)) &&
           (!settings->label || check_types(work, settings, error)) && check_lengths(work, settings, error);
}

static bool add_data_set(DataWork *work, const char *key, const char *input, json_t *source, double held_out_fraction,
                         GError **error)
{
    const DataSpec *data = &work->spec->data;
    DataSet *set = NEW(DataSet, g_strdup(key), g_strdup(input), g_ptr_array_new_with_free_func(entry_free));
    bool is_mixed = has_weights(data, source);

    g_ptr_array_add(work->data_sets, set);
    work->settings.split.held_out_fraction = held_out_fraction;
    for (size_t i = 0; i < data_entry_count(source); i++) {
        DataEntry entry = data_entry(data, source, i);
        double weight = !is_mixed ? 0 : entry.weight == UNSET ? 1 : entry.weight;

        if (entry.weight != 0 && !add_entry(work, set, &entry, weight, error))
            return false;
    }
    return set->entries->len > 0 || fail(error, SPIN_ERROR_INPUT, "%s: no rows are left of an empty list", key);
}

static bool find_data(DataWork *work, GError **error)
{
    const DataSpec *data = &work->spec->data;
    bool do_train = work->spec->args.do_train;
    double fraction = MAX(data->validation_fraction, 0);
    const char *name;
    json_t *source;

    if ((do_train || fraction > 0) &&
        !add_data_set(work, "data.train", do_train ? INPUT_TRAIN : NULL, data->train, fraction, error))
        return false;
    if (data->validation && !add_data_set(work, "data.validation", INPUT_HELD_OUT, data->validation, 0, error))
        return false;
    json_object_foreach (data->validation_sets, name, source) {
        g_autofree char *key = g_strconcat("data.validation_sets.", name, NULL);
        g_autofree char *input = g_strconcat(INPUT_VALIDATION "/", name, ".rows", NULL);

        if (!*name || strchr(name, '/'))
            return fail(error, SPIN_ERROR_INPUT, "%s: the name of a set cannot be empty or hold a \"/\"", key);
        if (!add_data_set(work, key, input, source, 0, error))
            return false;
    }
    return true;
}

static bool check_fields_apply(const DataWork *work, GError **error)
{
    const char *table_field = NULL, *field = NULL;
    bool has_json = false, has_table = false;

    FOR_EACH (DataSet, set, work->data_sets)
        FOR_EACH (Entry, entry, set->entries) {
            table_field = table_field ?: table_spec_stated_field(&entry->data.table);
            field = field ?: entry->data.field;
            FOR_EACH (DataSource, source, entry->corpus.sources) {
                has_json |= source->format->has_fields && entry->data.field;
                has_table |= source->format->has_dialect && entry->corpus.settings.table;
            }
        }
    if (table_field && !has_table)
        return fail(error, SPIN_ERROR_INPUT, "data.%s is for files whose names end in .csv or .tsv, and there is none",
                    table_field);
    return !field || has_json ||
           fail(error, SPIN_ERROR_INPUT,
                "data.field names a list in a .json file, and there is none; data.text names a column");
}

/* Checks what a spec asks of the tokenizer, even if no row would need it. */
static bool check_tokenizer(const DataWork *work, GError **error)
{
    const DataSpec *data = &work->spec->data;

    if (data->add_eos == ADD_EOS_TRUE && work->settings.end_of_text == NO_TOKEN)
        return fail(error, SPIN_ERROR_INPUT,
                    "data.add_eos: the tokenizer has no end token; name one as eos_token in tokenizer.special_tokens");
    return !data->chat_template || chat_format_template(work->chat, false, error);
}

/* The results. */

static void long_row_free(void *row)
{
    g_free(((LongRow *)row)->place);
    g_free(row);
}

static int compare_longest_first(const void *a, const void *b)
{
    int64_t first = (*(const LongRow *const *)a)->tokens, second = (*(const LongRow *const *)b)->tokens;

    return (first < second) - (first > second);
}

static void add_longest_rows(GPtrArray *longest, const TokenizedSet *set)
{
    FOR_EACH (NotedRow, row, set->summary->longest_rows)
        g_ptr_array_add(longest, NEW(LongRow, corpus_describe_row(set->entries, row->origin), row->tokens));
    g_ptr_array_sort(longest, compare_longest_first);
    g_ptr_array_set_size(longest, (int)MIN(longest->len, N_LONGEST_ROWS));
}

static GStrv list_upgrade_steps(const CorpusSettings *settings, int changes)
{
    g_autoptr(GStrvBuilder) steps = g_strv_builder_new();
    g_autofree char *length = g_strdup_printf("max_length: %d", settings->max_length);

    if (changes & CHANGED_OTHERWISE)
        return g_strsplit("legacy_rows: true", ",", 1);
    if (changes & CHANGED_END_TOKEN)
        g_strv_builder_add(steps, "add_eos: false");
    if (changes & CHANGED_LENGTH)
        g_strv_builder_add(steps, length);
    return changes ? g_strv_builder_end(steps) : NULL;
}

static bool add_rows(DataWork *work, const char *key, const char *input, const DataSet *set, const StoredRows *stored,
                     GError **error)
{
    Prepared *result = work->result;
    const RowSummary *summary = stored->summary;
    TokenizedSet tokenized = {key, set->entries, summary, work->spec->data.max_length != UNSET};

    if (!check_rows(&tokenized, work->spec->data.max_unknown, error))
        return false;
    warn_about_rows(result->notes, &tokenized);
    json_object_set_new(result->inputs, input, stored_rows_file_entry(stored));
    result->longest_row = MAX(result->longest_row, summary->longest_row);
    add_longest_rows(result->longest_rows, &tokenized);
    if (g_str_equal(input, INPUT_TRAIN)) {
        result->rows = summary->rows;
        data_summary_free(result->data);
        result->data = codec_copy(&data_summary_codec, &summary->data);
        result->data->target_tokens = work->labels.has_pairs ? UNSET : result->data->target_tokens;
        result->upgrade_steps = list_upgrade_steps(
            &work->settings, summary->changes | (work->tokenizer->departs_from_file ? CHANGED_OTHERWISE : 0));
    } else {
        g_autofree char *name = g_path_get_basename(input);

        *strrchr(name, '.') = '\0';
        json_object_set_new(result->validation_rows, name, json_integer(summary->rows));
    }
    return true;
}

static StoredRows *store_rows(DataWork *work, const DataSet *set, GError **error)
{
    g_autoptr(GError) fault = NULL;
    StoredRows *stored;

    do {
        label_choice_instruct(&work->labels, set->entries);
        stored = corpus_store(set->entries, &work->tokenizer->checksum, work->blob_folder, &fault);
    } while (!stored && label_choice_reconsider(&work->labels, set->entries, &fault));
    if (!stored)
        g_propagate_error(error, g_steal_pointer(&fault));
    return stored;
}

static bool store_data_set(DataWork *work, const DataSet *set, GError **error)
{
    g_autoptr(StoredRows) stored = store_rows(work, set, error);

    if (!stored)
        return false;

    GPtrArray *mix = stored->summary->data.mix;

    /* The cache knows files by their content, so it may have them under other names. */
    for (guint i = 0; i < MIN(mix->len, set->entries->len); i++)
        replace_text(&((MixShare *)mix->pdata[i])->name, g_strdup(((CorpusEntry *)set->entries->pdata[i])->name));
    work->result->has_conversations |= stored->summary->has_conversations;
    if (stored->held_out)
        stored->held_out->summary->has_conversations = stored->summary->has_conversations;
    return (!set->input || add_rows(work, set->key, set->input, set, stored, error)) &&
           (!stored->held_out ||
            add_rows(work, "data.validation_fraction", INPUT_HELD_OUT, set, stored->held_out, error)) &&
           (!objective_of(work->spec)->has_labels ||
            label_choice_adopt(&work->labels, set->key, stored->summary, work->result->notes, error));
}

/* Entries often share their templates, and each note is worth reading once. */
static void warn_about_entries(const DataWork *work, GPtrArray *notes)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);

    FOR_EACH (DataSet, set, work->data_sets) {
        FOR_EACH (CorpusEntry, entry, set->entries) {
            warn_about_framing(found, &entry->settings);
            if (work->labels.has_pairs && layout_finds_column(&entry->settings, entry->sources->pdata[0], "margin"))
                g_ptr_array_add(found, g_strdup("the column \"margin\" is not read, so every pair has a margin of 0"));
        }
    }
    FOR_EACH (char, note, found)
        if (!g_ptr_array_find_with_equal_func(notes, note, g_str_equal, NULL))
            g_ptr_array_add(notes, g_strdup(note));
}

DataWork *data_work_new(const TrainSpec *spec, const TokenizerBundle *tokenizer, json_t *config, GError **error)
{
    DataWork *work = NEW(DataWork, spec, tokenizer, config, chat_format_new(tokenizer, spec->data.template_date),
                         .data_sets = g_ptr_array_new_with_free_func(data_set_free));

    choose_settings(work);
    if (check_tokenizer(work, error) && find_data(work, error) && check_fields_apply(work, error))
        return work;
    data_work_free(work);
    return NULL;
}

bool data_work_store(DataWork *work, const char *blob_folder, Prepared *result, GError **error)
{
    work->blob_folder = blob_folder;
    work->result = result;
    result->longest_rows = g_ptr_array_new_with_free_func(long_row_free);
    warn_about_entries(work, result->notes);
    FOR_EACH (DataSet, set, work->data_sets)
        if (!store_data_set(work, set, error))
            return false;
    if (result->has_conversations) {
        warn_about_chat_template(result->notes, &work->settings);
        result->data->template_date = g_strdup(chat_format_date(work->chat));
    }
    return true;
}

const ChatFormat *data_work_chat(const DataWork *work)
{
    return work->chat;
}

void data_work_free(DataWork *work)
{
    if (!work)
        return;
    g_ptr_array_unref(work->data_sets);
    chat_format_free(work->chat);
    label_choice_clear(&work->labels);
    g_free(work);
}
