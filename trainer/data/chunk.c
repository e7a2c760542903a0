#include "trainer/data/chunk.h"

#include <inttypes.h>
#include <xxhash.h>

#include "trainer/data/preferences.h"
#include "trainer/tokenizer/framing.h"

Chunk *chunk_new(const Chunk *model)
{
    Chunk *chunk = g_memdup2(model, sizeof *model);

    chunk->text = g_string_new(NULL);
    chunk->rows = g_array_new(false, false, sizeof(RawRow));
    chunk->ids = g_array_sized_new(false, false, sizeof(int32_t), 1);
    chunk->pieces = g_array_new(false, false, sizeof(Piece));
    chunk->skipped = g_array_new(false, false, sizeof(Piece));
    chunk->label_names = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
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
    g_array_unref(chunk->skipped);
    json_decref(chunk->first_record);
    g_ptr_array_unref(chunk->label_names);
    g_clear_error(&chunk->error);
    g_free(chunk);
}

size_t chunk_bytes(const Chunk *chunk)
{
    return chunk->text->len + chunk->rows->len * sizeof(RawRow);
}

static void encode_stretch(Chunk *chunk, Example *example)
{
    FrameSides sides = (chunk->begins_file ? FRAME_BEFORE : 0) | (chunk->ends_file ? FRAME_AFTER : 0);
    const SpecialTokenFrame *frame = example->frame;

    if (chunk->begins_file)
        encode_text(example->encoder, text_in(chunk->text), SIZE_MAX, chunk->ids);
    else
        encode_continuation(example->encoder, text_in(chunk->text), chunk->ids);
    if (!encoder_check(example->encoder, &chunk->error))
        g_prefix_error(&chunk->error, "%s: ", chunk->reading->path);

    Framed framed = frame_ids(frame, sides, SIZE_MAX, chunk->ids, 0);
    Piece piece = {PIECE_STRETCH, (int)chunk->ids->len, .unknown = take_unknown(example->encoder)};

    if ((chunk->begins_file && framed.before < (int)frame->before->len) ||
        (chunk->ends_file && framed.after < (int)frame->after->len))
        example->changes |= CHANGED_OTHERWISE;
    g_array_append_val(chunk->pieces, piece);
}

static bool skip(Chunk *chunk, DropReason reason, RowOrigin origin)
{
    Piece piece = {PIECE_DROPPED, .reason = reason, .origin = origin};

    g_array_append_val(chunk->skipped, piece);
    return true;
}

static bool keep(Chunk *chunk, Piece piece, RowOrigin origin)
{
    piece.origin = origin;
    g_array_append_val(chunk->pieces, piece);
    return true;
}

static bool has_text_that_is(const RowContent *content, Filled filled)
{
    return content->filled[USE_TEXT] == filled || content->filled[USE_SECOND] == filled;
}

/* Python's NaN is read as null, and a score that is missing so may be a fault of what computed it. */
static bool read_label(Chunk *chunk, const RowContent *content, bool *has_label)
{
    Filled filled = content->filled[USE_LABEL];
    GStrv label = NULL;

    if (chunk->settings->labels.problem == PROBLEM_REGRESSION && (filled == FILLED_NULL || filled == FILLED_PARTLY))
        return fail(&chunk->error, SPIN_ERROR_INPUT,
                    "the label is NaN, null or absent; give the row a number, or remove it");
    if (filled == FILLED_TEXT && !labels_read(chunk->labels, text_in(content->texts[USE_LABEL]), &label, &chunk->error))
        return false;
    if (label)
        g_ptr_array_add(chunk->label_names, label);
    *has_label = label != NULL;
    return true;
}

static bool encode_texts(Chunk *chunk, Example *example, const RowContent *content, RowOrigin origin)
{
    const Filled *filled = content->filled;
    const GString *text = content->texts[USE_TEXT], *second = content->texts[USE_SECOND];
    bool has_gap = has_text_that_is(content, FILLED_PARTLY);
    bool has_label = false;

    if (has_text_that_is(content, FILLED_NULL) || (has_gap && chunk->settings->legacy_rows))
        return skip(chunk, DROP_NULL, origin);
    /* A row with a label needs text in only one of a pair. */
    if (filled[USE_TEXT] == FILLED_BLANK && (!chunk->labels || filled[USE_SECOND] == FILLED_BLANK))
        return skip(chunk, DROP_BLANK, origin);
    if (chunk->labels && !read_label(chunk, content, &has_label))
        return false;
    if (chunk->labels && !has_label)
        return skip(chunk, DROP_NO_LABEL, origin);
    example->changes |= has_gap ? CHANGED_OTHERWISE : 0;

    Piece piece = !has_label && chunk->layout->templates[USE_SECOND] && filled[USE_SECOND] == FILLED_BLANK
                      ? piece_dropped(DROP_NO_TARGET)
                      : example_encode_texts(example, text_in(text), text_in(second));

    /* The label is left out: a text that is in validation must not be trained on under any label. */
    piece.hash = XXH3_64bits_withSeed(second->str, second->len, XXH3_64bits(text->str, text->len));
    return keep(chunk, piece, origin);
}

static bool encode_preference(Chunk *chunk, Example *example, const RowContent *content, RowOrigin origin)
{
    Piece piece;

    if (has_text_that_is(content, FILLED_NULL) || content->filled[USE_REJECTED] == FILLED_NULL)
        return skip(chunk, DROP_NULL, origin);
    if (content->filled[USE_TEXT] == FILLED_BLANK &&
        (chunk->layout->templates[USE_TEXT] || content->filled[USE_SECOND] == FILLED_BLANK))
        return skip(chunk, DROP_BLANK, origin);
    chunk->has_conversations |= content->conversation.messages != NULL;
    return preference_encode(example, content, &piece, &chunk->error) && keep(chunk, piece, origin);
}

static bool encode_row(Chunk *chunk, Example *example, Text row, RowOrigin *origin, RowContent *content)
{
    g_autoptr(json_t) record = chunk->format->parse_row(chunk->reading, row, &origin->line, &chunk->error);
    bool has_label = false;
    Piece piece;

    if (!record || !layout_read(chunk->layout, record, content, &chunk->error))
        return false;
    if (origin->record == 1)
        chunk->first_record = json_incref(record);
    if (chunk->layout->kind == LAYOUT_PREFERENCE)
        return encode_preference(chunk, example, content, *origin);
    if (!content->conversation.messages)
        return encode_texts(chunk, example, content, *origin);
    if (chunk->labels && !read_label(chunk, content, &has_label))
        return false;
    if (chunk->labels && !has_label)
        return skip(chunk, DROP_NO_LABEL, *origin);
    chunk->has_conversations = true;
    return example_encode_conversation(example, &content->conversation, &piece, &chunk->error) &&
           keep(chunk, piece, *origin);
}

char *describe_origin(const char *path, const DataFormat *format, RowOrigin origin)
{
    if (origin.line == 0)
        return g_strdup(path);
    if (format->place == PLACE_LINE_AND_RECORD)
        return g_strdup_printf("%s:%" PRId64 ": record %" PRId64, path, origin.line, origin.record);
    return g_strdup_printf("%s:%s%" PRId64, path, format->place == PLACE_ROW ? " row " : "", origin.line);
}

static void encode_rows(Chunk *chunk, Example *example)
{
    g_auto(RowContent) content = {0};
    const char *begin = chunk->text->str;

    for (guint i = 0; i < chunk->rows->len && !chunk->error; i++) {
        RawRow row = g_array_index(chunk->rows, RawRow, i);
        RowOrigin origin = {.line = row.line, .record = chunk->rows_before + i + 1};

        if (!encode_row(chunk, example, (Text){begin, begin + row.bytes}, &origin, &content) ||
            !encoder_check(example->encoder, &chunk->error)) {
            g_autofree char *place = describe_origin(chunk->reading->path, chunk->format, origin);

            g_prefix_error(&chunk->error, "%s: ", place);
        }
        begin += row.bytes;
    }
}

void chunk_encode(void *data, Encoder *encoder)
{
    Chunk *chunk = data;
    SpecialTokenFrame frame = *tokenizer_frame(chunk->settings->tokenizer);
    Example example = {chunk->settings, chunk->layout, &frame, encoder, chunk->ids};

    frame.is_always_added = chunk->settings->legacy_rows;
    (chunk->layout ? encode_rows : encode_stretch)(chunk, &example);
    /* After another error, a fault of the tokenizer's may be left, which is not the next chunk's. */
    encoder_check(encoder, NULL);
    chunk->changes = example.changes;
}
