#include "trainer/data/chunk.h"

#include <inttypes.h>

static void append_all(GArray *ids, const GArray *more)
{
    g_array_append_vals(ids, more->data, more->len);
}

static void encode_stretch(Chunk *chunk, Encoder *encoder, Text text)
{
    const Frame *frame = tokenizer_frame(chunk->settings->tokenizer);

    if (chunk->begins_file) {
        append_all(chunk->ids, frame->before);
        encode_text(encoder, text, SIZE_MAX, chunk->ids);
    } else {
        encode_continuation(encoder, text, chunk->ids);
    }
    if (chunk->ends_file)
        append_all(chunk->ids, frame->after);
}

static void encode_row(Chunk *chunk, Encoder *encoder, Text text)
{
    const CorpusSettings *settings = chunk->settings;
    const Frame *frame = tokenizer_frame(settings->tokenizer);
    size_t room = settings->packing ? SIZE_MAX : settings->max_length - frame->before->len - frame->after->len;
    size_t first = chunk->ids->len;

    append_all(chunk->ids, frame->before);
    chunk->counts.truncated += !encode_text(encoder, text, room, chunk->ids);
    append_all(chunk->ids, frame->after);

    int length = (int)(chunk->ids->len - first);

    /* A row's first token is no target, unless packing puts another row before it. */
    if (length >= (settings->packing ? 1 : 2)) {
        g_array_append_val(chunk->lengths, length);
    } else {
        chunk->counts.dropped[DROP_NO_TARGET]++;
        g_array_set_size(chunk->ids, first);
    }
}

static bool encode_line(Chunk *chunk, Encoder *encoder, Text line, GString *text, GError **error)
{
    Filled filled = FILLED_BLANK;

    if (!text_is_blank(line)) {
        g_autoptr(json_t) record = chunk->source->format->parse_row(line, error);

        if (!record || !row_template_fill(chunk->template, record, text, &filled, error))
            return false;
    }
    if (filled == FILLED_TEXT)
        encode_row(chunk, encoder, (Text){text->str, text->str + text->len});
    else
        chunk->counts.dropped[filled == FILLED_NULL ? DROP_NULL : DROP_BLANK]++;
    chunk->counts.read++;
    return true;
}

static void encode_lines(Chunk *chunk, Encoder *encoder, Text rest)
{
    g_autoptr(GString) text = g_string_new(NULL);

    while (rest.begin < rest.end && !chunk->error)
        if (!encode_line(chunk, encoder, text_take_line(&rest), text, &chunk->error))
            g_prefix_error(&chunk->error, "%s:%" PRId64 ": ", chunk->source->path,
                           chunk->text.first_line + chunk->counts.read);
}

void chunk_encode(void *data, Encoder *encoder)
{
    Chunk *chunk = data;
    const char *begin = chunk->text.data ?: "";

    chunk->ids = g_array_sized_new(false, false, sizeof(int32_t), chunk->text.bytes / 4);
    chunk->lengths = g_array_new(false, false, sizeof(int));
    (chunk->template ? encode_lines : encode_stretch)(chunk, encoder, (Text){begin, begin + chunk->text.bytes});
    g_clear_pointer(&chunk->text.data, g_free);
}

void chunk_free(Chunk *chunk)
{
    if (!chunk)
        return;
    g_clear_pointer(&chunk->ids, g_array_unref);
    g_clear_pointer(&chunk->lengths, g_array_unref);
    g_clear_error(&chunk->error);
    g_free(chunk->text.data);
    g_free(chunk);
}
