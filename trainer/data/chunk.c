#include "trainer/data/chunk.h"

#include <inttypes.h>

Chunk *chunk_new(const Chunk *model)
{
    Chunk *chunk = g_memdup2(model, sizeof *model);

    chunk->text = g_string_new(NULL);
    chunk->rows = g_array_new(false, false, sizeof(RawRow));
    chunk->ids = g_array_sized_new(false, false, sizeof(int32_t), 1);
    chunk->pieces = g_array_new(false, false, sizeof(Piece));
    chunk->label_names = g_ptr_array_new_with_free_func(g_free);
    return chunk;
}

void chunk_free(Chunk *chunk)
{
    if (!chunk)
        return;
    g_string_free(chunk->text, true);
    g_array_unref(chunk->rows);
    g_array_unref(chunk->ids);
    g_array_unref(chunk->pieces);
    g_ptr_array_unref(chunk->label_names);
    g_clear_error(&chunk->error);
    g_free(chunk);
}

size_t chunk_bytes(const Chunk *chunk)
{
    return chunk->text->len + chunk->rows->len * sizeof(RawRow);
}

static void append_all(GArray *ids, const GArray *more)
{
    g_array_append_vals(ids, more->data, more->len);
}

static void encode_stretch(Chunk *chunk, Encoder *encoder)
{
    const SpecialTokenFrame *frame = tokenizer_frame(chunk->settings->tokenizer);
    Text text = {chunk->text->str, chunk->text->str + chunk->text->len};

    if (chunk->begins_file) {
        append_all(chunk->ids, frame->before);
        encode_text(encoder, text, SIZE_MAX, chunk->ids);
    } else {
        encode_continuation(encoder, text, chunk->ids);
    }
    if (chunk->ends_file)
        append_all(chunk->ids, frame->after);

    Piece piece = {PIECE_STRETCH, (int)chunk->ids->len};

    g_array_append_val(chunk->pieces, piece);
}

/* A row with a label needs text in only one of a pair. */
static bool is_blank(const Chunk *chunk, const Filled *filled)
{
    return filled[USE_TEXT] == FILLED_BLANK && (!chunk->labels || filled[USE_SECOND] == FILLED_BLANK);
}

static bool drop(Chunk *chunk, DropReason reason)
{
    chunk->dropped[reason]++;
    return true;
}

static bool encode_row(Chunk *chunk, Encoder *encoder, Text row, int64_t *line, GString *const *texts)
{
    g_autoptr(json_t) record = chunk->format->parse_row(chunk->reading, row, line, &chunk->error);
    Filled filled[N_USES] = {FILLED_BLANK, FILLED_BLANK, FILLED_BLANK};
    char *label = NULL;

    if (!record)
        return false;
    for (TextUse use = 0; use < N_USES; use++)
        if (chunk->templates[use] &&
            !row_template_fill(chunk->templates[use], record, texts[use], &filled[use], &chunk->error))
            return false;
    if (filled[USE_TEXT] == FILLED_NULL || filled[USE_SECOND] == FILLED_NULL)
        return drop(chunk, DROP_NULL);
    if (is_blank(chunk, filled))
        return drop(chunk, DROP_BLANK);
    if (filled[USE_LABEL] == FILLED_TEXT &&
        !labels_read(chunk->labels, text_in(texts[USE_LABEL]), &label, &chunk->error))
        return false;
    if (chunk->labels && !label)
        return drop(chunk, DROP_NO_LABEL);
    if (label)
        g_ptr_array_add(chunk->label_names, label);

    Piece piece = chunk->settings->target && filled[USE_SECOND] == FILLED_BLANK
                      ? (Piece){PIECE_NO_TARGET}
                      : example_encode(chunk->settings, encoder, text_in(texts[USE_TEXT]), text_in(texts[USE_SECOND]),
                                       chunk->ids);

    g_array_append_val(chunk->pieces, piece);
    return true;
}

static void say_where(Chunk *chunk, int64_t line, int64_t record)
{
    if (chunk->format->place == PLACE_LINE_AND_RECORD)
        g_prefix_error(&chunk->error, "record %" PRId64 ": ", record);
    g_prefix_error(&chunk->error, "%s:%s%" PRId64 ": ", chunk->reading->path,
                   chunk->format->place == PLACE_ROW ? " row " : "", line);
}

static void encode_rows(Chunk *chunk, Encoder *encoder)
{
    g_autoptr(GString) text = g_string_new(NULL), second = g_string_new(NULL), label = g_string_new(NULL);
    GString *const texts[N_USES] = {text, second, label};
    const char *begin = chunk->text->str;

    for (guint i = 0; i < chunk->rows->len && !chunk->error; i++) {
        RawRow row = g_array_index(chunk->rows, RawRow, i);

        if (!encode_row(chunk, encoder, (Text){begin, begin + row.bytes}, &row.line, texts))
            say_where(chunk, row.line, chunk->rows_before + i + 1);
        begin += row.bytes;
    }
}

void chunk_encode(void *chunk, Encoder *encoder)
{
    (((Chunk *)chunk)->templates[USE_TEXT] ? encode_rows : encode_stretch)(chunk, encoder);
}
