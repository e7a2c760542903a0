/* This thread reads chunks, the lanes encode them, and this thread writes them out in the order they were read. */
#include "trainer/data/corpus.h"

#include "trainer/data/chunk.h"
#include "trainer/data/lanes.h"
#include "trainer/data/rows.h"

typedef struct {
    const CorpusSettings *settings;
    Lanes *lanes;
    GPtrArray *templates;       /* kept until the lanes are done with them */
    const RowTemplate *written; /* data.text, or NULL */
    RowWriter *writer;

    GArray *block;             /* int32_t: packed tokens that do not fill a row yet */
    bool has_packed, ends_row; /* whether anything has been packed, and whether the last of it was a row */

    RowCounts counts;
    int64_t rows, tokens;
    int longest_row;
} Corpus;

static void corpus_clear(Corpus *corpus)
{
    for (Chunk *chunk; (chunk = lanes_take(corpus->lanes));)
        chunk_free(chunk);
    lanes_free(corpus->lanes);
    g_ptr_array_unref(corpus->templates);
    row_writer_free(corpus->writer);
    g_array_unref(corpus->block);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Corpus, corpus_clear)

/* Writing. */

static bool write_row(Corpus *corpus, const int32_t *ids, int length, GError **error)
{
    corpus->rows++;
    corpus->tokens += length;
    corpus->longest_row = MAX(corpus->longest_row, length);
    return row_writer_add(corpus->writer, ids, length, error);
}

/* A last block of one token has no target. */
static bool write_block(Corpus *corpus, GError **error)
{
    GArray *block = corpus->block;
    bool written = block->len < 2 || write_row(corpus, (const int32_t *)block->data, (int)block->len, error);

    g_array_set_size(block, 0);
    return written;
}

static bool pack(Corpus *corpus, const int32_t *ids, size_t count, GError **error)
{
    size_t block_length = corpus->settings->max_length;

    for (size_t done = 0; done < count;) {
        size_t run = MIN(count - done, block_length - corpus->block->len);

        g_array_append_vals(corpus->block, ids + done, run);
        done += run;
        if (corpus->block->len == block_length && !write_block(corpus, error))
            return false;
    }
    return true;
}

/* The end token stands between a row and its neighbours. Running text just runs on. */
static bool pack_joined(Corpus *corpus, const int32_t *ids, size_t count, bool is_row, GError **error)
{
    if (count == 0)
        return true;

    bool needs_end = corpus->has_packed && (is_row || corpus->ends_row);

    corpus->has_packed = true;
    corpus->ends_row = is_row;
    return (!needs_end || pack(corpus, &corpus->settings->end_of_text, 1, error)) && pack(corpus, ids, count, error);
}

static bool write_chunk(Corpus *corpus, const Chunk *chunk, GError **error)
{
    const int32_t *ids = (const int32_t *)chunk->ids->data;

    if (!chunk->template)
        return pack_joined(corpus, ids, chunk->ids->len, false, error);
    for (size_t i = 0; i < chunk->lengths->len; i++) {
        int length = g_array_index(chunk->lengths, int, i);

        if (corpus->settings->packing ? !pack_joined(corpus, ids, length, true, error)
                                      : !write_row(corpus, ids, length, error))
            return false;
        ids += length;
    }
    return true;
}

/* Takes the chunk over. */
static bool collect(Corpus *corpus, Chunk *encoded, GError **error)
{
    g_autoptr(Chunk) chunk = encoded;

    if (chunk->error) {
        g_propagate_error(error, g_steal_pointer(&chunk->error));
        return false;
    }
    corpus->counts.read += chunk->counts.read;
    corpus->counts.truncated += chunk->counts.truncated;
    for (DropReason reason = 0; reason < N_DROP_REASONS; reason++)
        corpus->counts.dropped[reason] += chunk->counts.dropped[reason];
    return write_chunk(corpus, chunk, error);
}

static bool collect_all(Corpus *corpus, GError **error)
{
    for (Chunk *chunk; (chunk = lanes_take(corpus->lanes));)
        if (!collect(corpus, chunk, error))
            return false;
    return true;
}

/* Reading. */

/* Reports a fault in reading, unless a chunk in the lanes has an earlier one: which comes first must not be luck. */
static bool fail_in_order(Corpus *corpus, const GError *fault, GError **error)
{
    if (collect_all(corpus, error))
        g_propagate_error(error, g_error_copy(fault));
    return false;
}

/* Takes the chunk's text over. */
static bool submit(Corpus *corpus, const Chunk *chunk, GError **error)
{
    lanes_give(corpus->lanes, g_memdup2(chunk, sizeof *chunk));
    return !lanes_are_full(corpus->lanes) || collect(corpus, lanes_take(corpus->lanes), error);
}

static const RowTemplate *keep_template(Corpus *corpus, RowTemplate *template)
{
    g_ptr_array_add(corpus->templates, template);
    return template;
}

/* The default column is chosen by a file's first row. `settled` stays false while there have been only blank lines. */
static const RowTemplate *choose_default_column(Corpus *corpus, const Chunk *chunk, bool *settled)
{
    Text rest = {chunk->text.data, chunk->text.data + chunk->text.bytes};
    g_autoptr(json_t) record = NULL;

    while (!*settled && rest.begin < rest.end) {
        Text line = text_take_line(&rest);

        *settled = !text_is_blank(line);
        if (*settled)
            record = chunk->source->format->parse_row(line, NULL); /* its lane reports a fault */
    }
    return keep_template(corpus, row_template_default(record));
}

static size_t settled_tokens_bytes(const void *tokenizer, Text text)
{
    return tokenizer_settled_bytes(tokenizer, text);
}

static bool is_tokenized_whole(const Corpus *corpus, const DataSource *source)
{
    return corpus->settings->packing && !source->format->is_table &&
           (!corpus->written || row_template_is_column(corpus->written, "text"));
}

static bool read_source(Corpus *corpus, DataSource *source, GError **error)
{
    bool whole = is_tokenized_whole(corpus, source), has_column = whole || corpus->written;
    ChunkRule chunks_of_words = {settled_tokens_bytes, corpus->settings->tokenizer, "a stretch without spaces"};
    Chunk chunk = {corpus->settings, source, .template = whole ? NULL : corpus->written, .begins_file = true};
    g_autoptr(GError) fault = NULL;
    g_autoptr(TextReader) reader = text_reader_open(source->path, whole ? &chunks_of_words : &chunks_of_lines, &fault);

    while (reader && text_reader_next(reader, &chunk.text, &fault) && chunk.text.data) {
        if (!has_column)
            chunk.template = choose_default_column(corpus, &chunk, &has_column);
        if (!submit(corpus, &chunk, error))
            return false;
        chunk.begins_file = false;
    }
    if (fault)
        return fail_in_order(corpus, fault, error);
    source->content = text_reader_content(reader);
    if (!whole || chunk.begins_file)
        return true;
    corpus->counts.read += text_reader_lines(reader);
    chunk.ends_file = true;
    return submit(corpus, &chunk, error);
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

static bool tokenize_all(Corpus *corpus, GPtrArray *sources, const char *path, GError **error)
{
    const char *text = corpus->settings->text;

    if (text && !(corpus->written = keep_template(corpus, row_template_parse(text, error))))
        return false;
    for (size_t i = 0; i < sources->len; i++)
        if (!check_joinable(corpus, sources->pdata[i], error))
            return false;
    corpus->writer = row_writer_new(path, error);
    if (!corpus->writer)
        return false;
    for (size_t i = 0; i < sources->len; i++)
        if (!read_source(corpus, sources->pdata[i], error))
            return false;
    return collect_all(corpus, error) && write_block(corpus, error) && row_writer_finish(corpus->writer, error);
}

static json_t *summarize(const Corpus *corpus)
{
    static const char *const reasons[N_DROP_REASONS] = {
        [DROP_BLANK] = "blank",
        [DROP_NULL] = "null",
        [DROP_NO_TARGET] = "no_target",
    };
    const RowCounts *counts = &corpus->counts;
    json_t *dropped = json_object();
    json_int_t kept = counts->read;

    for (DropReason reason = 0; reason < N_DROP_REASONS; reason++) {
        if (counts->dropped[reason] > 0)
            json_object_set_new(dropped, reasons[reason], json_integer(counts->dropped[reason]));
        kept -= counts->dropped[reason];
    }
    return json_pack("{s:I, s:I, s:o, s:I, s:I, s:I, s:i}", "rows_read", (json_int_t)counts->read, "rows_kept", kept,
                     "rows_dropped", dropped, "rows_truncated", (json_int_t)counts->truncated, "tokens",
                     (json_int_t)corpus->tokens, "rows", (json_int_t)corpus->rows, "longest_row", corpus->longest_row);
}

json_t *corpus_tokenize(GPtrArray *sources, const CorpusSettings *settings, const char *path, GError **error)
{
    g_auto(Corpus) corpus = {
        .settings = settings,
        .lanes = lanes_new(settings->tokenizer, settings->threads, chunk_encode),
        .templates = g_ptr_array_new_with_free_func((GDestroyNotify)row_template_free),
        .block = g_array_new(false, false, sizeof(int32_t)),
    };

    return tokenize_all(&corpus, sources, path, error) ? summarize(&corpus) : NULL;
}
