/* This thread reads chunks, the workers encode them, and this thread passes them on in the order they were read. */
#include "trainer/data/corpus.h"

#include "syncset/base/blob.h"
#include "syncset/base/files.h"
#include "trainer/data/chunk.h"
#include "trainer/data/worker_pool.h"

enum {
    MAX_BYTES_IN_FLIGHT = 16 << 20 /* only very long rows reach it */
};

typedef struct {
    const CorpusSettings *settings; /* those that the entries share */
    Labels *labels;                 /* or NULL */
    GPtrArray *files;

    WorkerPool *workers;
    size_t bytes_in_flight;
    bool has_failed; /* in a chunk, or in passing one on */

    RowSplitter *splitter; /* NULL if all rows go straight to the main part */
    RowMixer *mixer;       /* NULL without weights */
    RowOutput *outputs[N_PARTS];
    RowCounts *counts; /* the main part's */
    bool has_conversations;
    int changes;
} Corpus;

typedef struct {
    Reading reading;
    Corpus *corpus;
    int entry, source;
    Layout *layout;
    bool starts_block; /* Its running text shares no block with the text before it. */
    Chunk model;       /* of its chunks */
    Chunk *open;       /* that rows are being added to */
    RowOrigin first_origin;
    json_t *first_record;
} File;

static void file_free(void *data)
{
    File *file = data;

    chunk_free(file->open);
    layout_free(file->layout);
    json_decref(file->first_record);
    g_strfreev(file->reading.header);
    g_free(file);
}

static void corpus_clear(Corpus *corpus)
{
    for (Chunk *chunk; (chunk = worker_pool_next_result(corpus->workers));)
        chunk_free(chunk);
    worker_pool_free(corpus->workers);
    g_ptr_array_unref(corpus->files);
    labels_free(corpus->labels);
    row_splitter_free(corpus->splitter);
    row_mixer_free(corpus->mixer);
    for (Part part = 0; part < N_PARTS; part++)
        row_output_free(corpus->outputs[part]);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Corpus, corpus_clear)

/* Results come back from the workers. */

static bool check_columns(const File *file, GError **error)
{
    if (!file->first_record || layout_check_columns(file->layout, file->first_record, error))
        return true;

    g_autofree char *place = describe_origin(file->reading.path, file->model.format, file->first_origin);

    g_prefix_error(error, "%s: ", place);
    return false;
}

/* In a table, the first row shows which columns there are. In JSON, only the last does. */
static bool take_first_record(File *file, const Chunk *chunk, GError **error)
{
    file->first_record = json_incref(chunk->first_record);
    file->first_origin = (RowOrigin){.line = g_array_index(chunk->rows, RawRow, 0).line, .record = 1};
    return !(chunk->format->has_dialect || chunk->format->place == PLACE_ROW) || check_columns(file, error);
}

static Piece piece_of_file(const File *file, const GArray *pieces, size_t index)
{
    Piece piece = g_array_index(pieces, Piece, index);

    piece.entry = file->entry;
    piece.origin.source = file->source;
    return piece;
}

static bool pass_on(Corpus *corpus, const Chunk *chunk, GError **error)
{
    File *file = (File *)chunk->reading;
    const int32_t *ids = (const int32_t *)chunk->ids->data;

    corpus->changes |= chunk->changes;
    corpus->has_conversations |= chunk->has_conversations;
    if (chunk->first_record && !take_first_record(file, chunk, error))
        return false;
    for (size_t i = 0; i < chunk->skipped->len; i++)
        row_output_add(corpus->outputs[PART_MAIN], piece_of_file(file, chunk->skipped, i), NULL, NULL);
    for (size_t i = 0; i < chunk->pieces->len; i++) {
        Piece piece = piece_of_file(file, chunk->pieces, i);

        piece.starts_block = chunk->begins_file && file->starts_block;
        if (corpus->labels && !labels_number(corpus->labels, chunk->label_names->pdata[i], &piece.label, error)) {
            g_prefix_error(error, "%s: ", chunk->reading->path);
            return false;
        }
        if (corpus->splitter ? !row_splitter_add(corpus->splitter, piece, ids, error)
                             : !row_output_add(corpus->outputs[PART_MAIN], piece, ids, error))
            return false;
        ids += piece.length;
    }
    return !chunk->ends_file || check_columns(file, error);
}

/* Takes the chunk over. */
static bool collect(Corpus *corpus, Chunk *encoded, GError **error)
{
    g_autoptr(Chunk) chunk = encoded;

    corpus->bytes_in_flight -= chunk_bytes(chunk);
    corpus->has_failed = !ended_well(&chunk->error, error) || !pass_on(corpus, chunk, error);
    return !corpus->has_failed;
}

static bool collect_all(Corpus *corpus, GError **error)
{
    for (Chunk *chunk; (chunk = worker_pool_next_result(corpus->workers));)
        if (!collect(corpus, chunk, error))
            return false;
    return true;
}

/* Chunks go to the workers. */

/* Takes the chunk over. */
static bool submit(Corpus *corpus, Chunk *chunk, GError **error)
{
    corpus->bytes_in_flight += chunk_bytes(chunk);
    worker_pool_submit(corpus->workers, chunk);
    while (worker_pool_is_full(corpus->workers) || corpus->bytes_in_flight > MAX_BYTES_IN_FLIGHT)
        if (!collect(corpus, worker_pool_next_result(corpus->workers), error))
            return false;
    return true;
}

static bool submit_open_chunk(File *file, GError **error)
{
    if (!file->open)
        return true;
    file->model.rows_before += file->open->rows->len;
    return submit(file->corpus, g_steal_pointer(&file->open), error);
}

static bool take_row(Reading *reading, Text row, int64_t line, GError **error)
{
    File *file = (File *)reading;
    RowCounts *counts = file->corpus->counts;
    RawRow raw = {text_bytes(row), line};

    counts->read++;
    if (text_is_blank(row)) {
        counts->dropped[DROP_BLANK]++;
        counts->blank_lines++;
        return true;
    }
    file->open = file->open ?: chunk_new(&file->model);
    g_string_append_len(file->open->text, row.begin, (gssize)raw.bytes);
    g_array_append_val(file->open->rows, raw);
    return chunk_bytes(file->open) < TEXT_CHUNK_BYTES || submit_open_chunk(file, error);
}

static bool read_rows(File *file, GError **error)
{
    RowCounts *counts = file->corpus->counts;

    if (!file->model.format->read(&file->reading, error))
        return false;
    counts->read += file->reading.header_rows;
    counts->dropped[DROP_HEADER] += file->reading.header_rows;
    file->open = file->open ?: chunk_new(&file->model);
    file->open->ends_file = true;
    return submit_open_chunk(file, error);
}

static size_t settled_tokens_bytes(const void *tokenizer, Text text)
{
    return tokenizer_settled_bytes(tokenizer, text);
}

static bool read_running_text(File *file, GError **error)
{
    Corpus *corpus = file->corpus;
    ChunkRule chunks_of_words = {settled_tokens_bytes, corpus->settings->tokenizer, "a stretch without spaces"};
    g_autoptr(GError) fault = NULL;
    g_autoptr(TextReader) reader = text_reader_open(file->reading.path, &chunks_of_words, &fault);

    file->model.begins_file = true;
    for (TextChunk stretch; reader && text_reader_next(reader, &stretch, &fault); file->model.begins_file = false) {
        Chunk *chunk = chunk_new(&file->model);

        g_string_append_len(chunk->text, stretch.text.begin, (gssize)text_bytes(stretch.text));
        if (!submit(corpus, chunk, error))
            return false;
    }
    if (!ended_well(&fault, error))
        return false;
    if (!corpus->splitter) {
        corpus->counts->read += text_reader_lines(reader);
        corpus->counts->kept += text_reader_lines(reader);
    }
    file->model.ends_file = true;
    return file->model.begins_file || submit(corpus, chunk_new(&file->model), error);
}

static bool is_running_text(const File *file)
{
    return !file->model.layout;
}

static bool read_file(File *file, GError **error)
{
    g_autoptr(GError) fault = NULL;

    if ((is_running_text(file) ? read_running_text : read_rows)(file, &fault))
        return true;
    /* A row that was read before the fault may have an earlier one: which is reported must not be luck. */
    if (file->corpus->has_failed || (submit_open_chunk(file, error) && collect_all(file->corpus, error)))
        g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

/* The steps of a whole run. */

static bool add_file(Corpus *corpus, const CorpusEntry *entry, int index, const DataSource *source, GError **error)
{
    const CorpusSettings *settings = &entry->settings;
    Layout *layout = layout_new(settings, source, error);

    if (!layout)
        return false;

    File *file = g_new(File, 1);
    bool runs_on = settings->packing && !source->format->is_table && !layout->templates[USE_SECOND] &&
                   layout->kind == LAYOUT_TEXTS && row_template_is_column(layout->templates[USE_TEXT], DEFAULT_COLUMN);

    *file = (File){
        .reading = {source->path, (const char *const *)layout->wanted->pdata, settings->field, settings->table,
                    take_row},
        .corpus = corpus,
        .entry = index,
        .source = (int)corpus->files->len,
        .layout = layout,
        .starts_block = entry->weight > 0,
        .model = {settings, source->format, &file->reading, runs_on ? NULL : layout, corpus->labels},
    };
    g_ptr_array_add(corpus->files, file);
    return true;
}

/* Copies of a running text are cut into the same blocks only if each file starts a block. */
static bool align_copies(Corpus *corpus, GError **error)
{
    g_autoptr(GHashTable) checksums = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool has_copies = false;
    Blob content;

    if (corpus->files->len < 2 || corpus->settings->split.held_out_fraction == 0 || corpus->settings->legacy_rows)
        return true;
    FOR_EACH (File, file, corpus->files) {
        if (!is_running_text(file) || file_size(file->reading.path) == 0)
            continue;
        if (!blob_of_file(file->reading.path, &content, error))
            return false;
        has_copies |= !g_hash_table_add(checksums, g_strdup(content.checksum.hex));
    }
    FOR_EACH (File, file, corpus->files)
        file->starts_block |= has_copies;
    corpus->changes |= has_copies ? CHANGED_OTHERWISE : 0;
    return true;
}

static bool needs_marks(const Corpus *corpus, const File *file)
{
    const CorpusSettings *settings = file->model.settings;

    if (settings->kind == ROWS_PAIRED || settings->kind == ROWS_LABELLED)
        return false;
    if (file->layout->kind != LAYOUT_TEXTS || settings->kind != corpus->settings->kind)
        return true;
    return settings->packing &&
           (settings->target || corpus->mixer || !(is_running_text(file) || settings->legacy_rows));
}

/* Rows that an older format can hold stay in it, so that their checksum does. */
static bool choose_kind(Corpus *corpus, RowKind *kind, GError **error)
{
    const CorpusSettings *settings = corpus->settings;

    *kind = corpus->labels && settings->labels.problem != PROBLEM_SINGLE_LABEL ? ROWS_VALUED : settings->kind;
    FOR_EACH (File, file, corpus->files)
        *kind = needs_marks(corpus, file) ? ROWS_MASKED : *kind;
    if (!settings->packing)
        return true;
    corpus->changes |= *kind == ROWS_MASKED ? CHANGED_OTHERWISE : 0;
    FOR_EACH (File, file, corpus->files)
        if (*kind == ROWS_TEXT && !is_running_text(file) && settings->end_of_text == NO_TOKEN)
            return fail(error, SPIN_ERROR_INPUT,
                        "packing joins the rows of %s with the end token, and the tokenizer has none; name one as "
                        "eos_token in tokenizer.special_tokens",
                        file->reading.path);
    return true;
}

static bool open_outputs(Corpus *corpus, const char *const *paths, GError **error)
{
    const CorpusSettings *settings = corpus->settings;
    Packing packing = {.block_length = settings->packing ? settings->max_length : 0,
                       .end_of_text = settings->end_of_text};
    SplitRules rules = settings->split;

    rules.parts_copies = settings->legacy_rows;
    if (!choose_kind(corpus, &packing.kind, error) ||
        (packing.kind == ROWS_VALUED && !labels_open_spool(corpus->labels, paths[PART_MAIN], error)))
        return false;
    for (int part = 0; part < split_part_count(&rules); part++)
        if (!(corpus->outputs[part] = row_output_new(paths[part], packing, error)))
            return false;
    corpus->counts = row_output_counts(corpus->outputs[PART_MAIN]);
    if (!split_is_needed(&rules) && !corpus->mixer)
        return true;
    corpus->splitter =
        row_splitter_new(&rules, packing.block_length, corpus->outputs, corpus->mixer, paths[PART_MAIN], error);
    return corpus->splitter != NULL;
}

static bool add_entries(Corpus *corpus, const GPtrArray *entries, const char *beside, GError **error)
{
    for (int i = 0; i < (int)entries->len; i++) {
        const CorpusEntry *entry = entries->pdata[i];

        if (entry->weight > 0 && !corpus->mixer)
            corpus->mixer = row_mixer_new(entry->settings.split.max_rows, entry->settings.split.seed, beside);
        if (corpus->mixer && !row_mixer_add_entry(corpus->mixer, entry->name, entry->weight, error))
            return false;
        FOR_EACH (DataSource, source, entry->sources)
            if (!add_file(corpus, entry, i, source, error))
                return false;
    }
    return true;
}

static bool read_files(Corpus *corpus, GError **error)
{
    FOR_EACH (File, file, corpus->files)
        if (!read_file(file, error))
            return false;
    return collect_all(corpus, error) && (!corpus->splitter || row_splitter_finish(corpus->splitter, error));
}

static void describe_files(const Corpus *corpus, RowSummary *summary)
{
    FOR_EACH (File, file, corpus->files) {
        summary->assumed_header = summary->assumed_header ?: g_strdup(file->layout->assumed_header);
        summary->column_beside_text = summary->column_beside_text ?: g_strdup(file->layout->column_beside_text);
    }
    summary->has_conversations = corpus->has_conversations;
    summary->changes = corpus->changes;
    if ((corpus->splitter && row_splitter_has_copies(corpus->splitter)) ||
        (summary->column_beside_text && corpus->settings->prefers_conversations))
        summary->changes |= CHANGED_OTHERWISE;
    if (corpus->mixer)
        row_mixer_describe(corpus->mixer, summary->data.mix);
}

static GPtrArray *finish_outputs(Corpus *corpus, GError **error)
{
    g_autoptr(GPtrArray) summaries = g_ptr_array_new_with_free_func((GDestroyNotify)row_summary_free);

    if (corpus->labels && !labels_finish(corpus->labels, error))
        return NULL;
    for (int part = 0; part < split_part_count(&corpus->settings->split); part++) {
        RowSummary *summary = row_output_finish(corpus->outputs[part], corpus->labels, error);

        if (!summary)
            return NULL;
        g_ptr_array_add(summaries, summary);
    }
    describe_files(corpus, summaries->pdata[PART_MAIN]);
    return g_steal_pointer(&summaries);
}

GPtrArray *corpus_tokenize(const GPtrArray *entries, const char *const *paths, GError **error)
{
    const CorpusSettings *settings = corpus_settings(entries);
    g_auto(Corpus) corpus = {
        .settings = settings,
        .labels = settings->label ? labels_new(settings->labels) : NULL,
        .files = g_ptr_array_new_with_free_func(file_free),
        .workers = worker_pool_new(settings->tokenizer, settings->threads, chunk_encode),
    };

    if (!add_entries(&corpus, entries, paths[PART_MAIN], error) || !align_copies(&corpus, error) ||
        !open_outputs(&corpus, paths, error) || !read_files(&corpus, error))
        return NULL;
    return finish_outputs(&corpus, error);
}

char *corpus_describe_row(const GPtrArray *entries, RowOrigin origin)
{
    int index = 0;

    FOR_EACH (CorpusEntry, entry, entries)
        FOR_EACH (DataSource, source, entry->sources)
            if (index++ == origin.source)
                return describe_origin(source->path, source->format, origin);
    return g_strdup("a file");
}
