/* This thread reads chunks, the workers encode them, and this thread passes them on in the order they were read. */
#include "trainer/data/corpus.h"

#include "trainer/data/chunk.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/worker_pool.h"

#define TEXT_KEY "data.text"

enum {
    MAX_BYTES_IN_FLIGHT = 16 << 20 /* only very long rows reach it */
};

typedef struct {
    const CorpusSettings *settings;
    RowTemplate *written[N_USES]; /* NULL where the spec has none */
    Labels *labels;               /* or NULL */
    GPtrArray *wanted;            /* the columns that are used, and NULL */
    GPtrArray *files;             /* kept until the workers are done with them */

    WorkerPool *workers;
    size_t bytes_in_flight;
    bool has_failed; /* in a chunk, or in passing one on */

    RowSplitter *splitter; /* NULL if all rows go to the main part */
    RowOutput *outputs[N_PARTS];
    RowCounts *counts; /* the main part's */
    char *assumed_header;
} Corpus;

typedef struct {
    Reading reading;
    Corpus *corpus;
    RowTemplate *default_template;
    Chunk model; /* of its chunks */
    Chunk *open; /* that rows are being added to */
} File;

static void file_free(void *data)
{
    File *file = data;

    chunk_free(file->open);
    row_template_free(file->default_template);
    g_strfreev(file->reading.header);
    g_free(file);
}

static void corpus_clear(Corpus *corpus)
{
    for (Chunk *chunk; (chunk = worker_pool_next_result(corpus->workers));)
        chunk_free(chunk);
    worker_pool_free(corpus->workers);
    g_ptr_array_unref(corpus->files);
    g_ptr_array_unref(corpus->wanted);
    for (TextUse use = 0; use < N_USES; use++)
        row_template_free(corpus->written[use]);
    labels_free(corpus->labels);
    row_splitter_free(corpus->splitter);
    for (Part part = 0; part < N_PARTS; part++)
        row_output_free(corpus->outputs[part]);
    g_free(corpus->assumed_header);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Corpus, corpus_clear)

/* Results come back from the workers. */

static bool pass_on(Corpus *corpus, const Chunk *chunk, GError **error)
{
    const int32_t *ids = (const int32_t *)chunk->ids->data;

    for (DropReason reason = 0; reason < N_DROP_REASONS; reason++)
        corpus->counts->dropped[reason] += chunk->dropped[reason];
    for (size_t i = 0; i < chunk->pieces->len; i++) {
        Piece piece = g_array_index(chunk->pieces, Piece, i);

        if (corpus->labels && !labels_number(corpus->labels, chunk->label_names->pdata[i], &piece.label, error)) {
            g_prefix_error(error, "%s: ", chunk->reading->path);
            return false;
        }
        if (corpus->splitter ? !row_splitter_add(corpus->splitter, piece, ids, error)
                             : !row_output_add(corpus->outputs[PART_MAIN], piece, ids, error))
            return false;
        ids += piece.length;
    }
    return true;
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

/* The file's first row decides. If it is broken, its worker reports that. A lone column of labels or targets is not the
 * text.
 */
static void choose_default_column(File *file, Text row, int64_t line)
{
    bool is_only_text = file->corpus->settings->kind == ROWS_TEXT;
    g_autoptr(json_t) record = is_only_text ? file->model.format->parse_row(&file->reading, row, &line, NULL) : NULL;

    file->model.templates[USE_TEXT] = file->default_template = row_template_default(TEXT_KEY, record);
    if (file->reading.is_header_guessed && !row_template_is_column(file->default_template, DEFAULT_COLUMN) &&
        !file->corpus->assumed_header)
        file->corpus->assumed_header = shorten_name(json_object_iter_key(json_object_iter(record)));
}

static bool take_row(Reading *reading, Text row, int64_t line, GError **error)
{
    File *file = (File *)reading;
    RawRow raw = {text_bytes(row), line};

    file->corpus->counts->read++;
    if (text_is_blank(row)) {
        file->corpus->counts->dropped[DROP_BLANK]++;
        return true;
    }
    if (!file->model.templates[USE_TEXT])
        choose_default_column(file, row, line);
    file->open = file->open ?: chunk_new(&file->model);
    g_string_append_len(file->open->text, row.begin, (gssize)raw.bytes);
    g_array_append_val(file->open->rows, raw);
    return chunk_bytes(file->open) < TEXT_CHUNK_BYTES || submit_open_chunk(file, error);
}

static bool read_rows(File *file, GError **error)
{
    RowCounts *counts = file->corpus->counts;

    for (TextUse use = 0; use < N_USES; use++)
        file->model.templates[use] = file->corpus->written[use];
    if (!file->model.format->read(&file->reading, error))
        return false;
    counts->read += file->reading.header_rows;
    counts->dropped[DROP_HEADER] += file->reading.header_rows;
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

static bool is_tokenized_whole(const Corpus *corpus, const DataSource *source)
{
    return corpus->settings->packing && !source->format->is_table &&
           (!corpus->written[USE_TEXT] || row_template_is_column(corpus->written[USE_TEXT], DEFAULT_COLUMN));
}

static bool read_source(Corpus *corpus, const DataSource *source, GError **error)
{
    File *file = g_new(File, 1);
    g_autoptr(GError) fault = NULL;

    *file = (File){
        .reading = {source->path, (const char *const *)corpus->wanted->pdata, corpus->settings->field,
                    corpus->settings->table, take_row},
        .corpus = corpus,
        .model = {corpus->settings, source->format, &file->reading, .labels = corpus->labels},
    };
    g_ptr_array_add(corpus->files, file);
    if ((is_tokenized_whole(corpus, source) ? read_running_text : read_rows)(file, &fault))
        return true;
    /* A row that was read before the fault may have an earlier one: which is reported must not be luck. */
    if (corpus->has_failed || (submit_open_chunk(file, error) && collect_all(corpus, error)))
        g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

/* The steps of a whole run. */

static bool choose_columns(Corpus *corpus, GError **error)
{
    const CorpusSettings *settings = corpus->settings;
    const char *keys[N_USES] = {TEXT_KEY, settings->target ? "data.target" : "data.text_pair", "data.label"};
    const char *written[N_USES] = {settings->text, settings->target ?: settings->text_pair, settings->label};

    if (!settings->text)
        g_ptr_array_add(corpus->wanted, DEFAULT_COLUMN);
    for (TextUse use = 0; use < N_USES; use++) {
        if (!written[use])
            continue;
        if (!(corpus->written[use] = row_template_parse(keys[use], written[use], error)))
            return false;
        row_template_list_columns(corpus->written[use], corpus->wanted);
    }
    g_ptr_array_add(corpus->wanted, NULL);
    return true;
}

static bool check_joinable(const Corpus *corpus, const DataSource *source, GError **error)
{
    const CorpusSettings *settings = corpus->settings;

    return !settings->packing || is_tokenized_whole(corpus, source) || settings->end_of_text != NO_TOKEN ||
           fail(error, SPIN_ERROR_INPUT,
                "packing joins the rows of %s with the end token, and the tokenizer has none; name one of its tokens "
                "as eos_token in its tokenizer_config.json",
                source->path);
}

static bool open_outputs(Corpus *corpus, const char *const *paths, GError **error)
{
    const CorpusSettings *settings = corpus->settings;
    int block_length = settings->packing ? settings->max_length : 0;

    for (int part = 0; part < split_part_count(&settings->split); part++)
        if (!(corpus->outputs[part] =
                  row_output_new(paths[part], settings->kind, block_length, settings->end_of_text, error)))
            return false;
    corpus->counts = row_output_counts(corpus->outputs[PART_MAIN]);
    if (!split_is_needed(&settings->split))
        return true;
    corpus->splitter = row_splitter_new(&settings->split, block_length, corpus->outputs, paths[PART_MAIN], error);
    return corpus->splitter != NULL;
}

static bool tokenize_all(Corpus *corpus, const GPtrArray *sources, const char *const *paths, GError **error)
{
    if (!choose_columns(corpus, error))
        return false;
    for (size_t i = 0; i < sources->len; i++)
        if (!check_joinable(corpus, sources->pdata[i], error))
            return false;
    if (!open_outputs(corpus, paths, error))
        return false;
    for (size_t i = 0; i < sources->len; i++)
        if (!read_source(corpus, sources->pdata[i], error))
            return false;
    return collect_all(corpus, error) && (!corpus->splitter || row_splitter_finish(corpus->splitter, error));
}

static GPtrArray *finish_outputs(Corpus *corpus, GError **error)
{
    g_autoptr(GPtrArray) summaries = g_ptr_array_new_with_free_func((GDestroyNotify)row_summary_free);

    if (corpus->labels)
        labels_finish(corpus->labels);
    for (int part = 0; part < split_part_count(&corpus->settings->split); part++) {
        RowSummary *summary = row_output_finish(corpus->outputs[part], corpus->labels, error);

        if (!summary)
            return NULL;
        summary->assumed_header = part == PART_MAIN ? g_strdup(corpus->assumed_header) : NULL;
        g_ptr_array_add(summaries, summary);
    }
    return g_steal_pointer(&summaries);
}

GPtrArray *corpus_tokenize(const GPtrArray *sources, const CorpusSettings *settings, const char *const *paths,
                           GError **error)
{
    g_auto(Corpus) corpus = {
        .settings = settings,
        .labels = settings->label ? labels_new(settings->labels) : NULL,
        .wanted = g_ptr_array_new(),
        .files = g_ptr_array_new_with_free_func(file_free),
        .workers = worker_pool_new(settings->tokenizer, settings->threads, chunk_encode),
    };

    return tokenize_all(&corpus, sources, paths, error) ? finish_outputs(&corpus, error) : NULL;
}
