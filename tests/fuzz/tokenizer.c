/* A tokenizer.json on the first line, and a text. Encoding it in two pieces, or with a span, must give what encoding it
 * whole does. */
#include "trainer/tokenizer/tokenizer.h"
#include "tests/fuzz/support/input.h"

static void encode_with_span(Encoder *encoder, Text text, const GArray *whole)
{
    ByteSpan span = {text_bytes(text) / 3, text_bytes(text) / 2};
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    g_autoptr(GArray) overlaps = g_array_new(false, false, sizeof(bool));

    g_assert_true(encode_with_spans(encoder, text, &span, 1, G_MAXINT32, ids, overlaps));
    g_assert_cmpmem(ids->data, ids->len * sizeof(int32_t), whole->data, whole->len * sizeof(int32_t));
    g_assert_cmpuint(overlaps->len, ==, ids->len);
}

static void encode(const Tokenizer *tokenizer, Text text)
{
    g_autoptr(Encoder) encoder = encoder_new(tokenizer);
    g_autoptr(GArray) whole = g_array_new(false, false, sizeof(int32_t));
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(int32_t));
    const char *cut = text.begin + tokenizer_settled_bytes(tokenizer, text);

    g_assert_true(encode_text(encoder, text, G_MAXINT32, whole));
    if (!encoder_check(encoder, NULL))
        return;
    for (guint i = 0; i < whole->len; i++)
        g_assert_cmpuint(g_array_index(whole, int32_t, i), <, tokenizer_size(tokenizer));
    g_assert_true(encode_text(encoder, text, 3, pieces) == (whole->len <= 3));
    g_assert_cmpmem(pieces->data, pieces->len * sizeof(int32_t), whole->data, MIN(whole->len, 3) * sizeof(int32_t));
    encode_with_span(encoder, text, whole);
    if (cut == text.begin)
        return;
    encode_text(encoder, (Text){text.begin, cut}, G_MAXINT32, g_array_set_size(pieces, 0));
    encode_continuation(encoder, (Text){cut, text.end}, pieces);
    g_assert_cmpmem(pieces->data, pieces->len * sizeof(int32_t), whole->data, whole->len * sizeof(int32_t));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    Text input = {(const char *)data, (const char *)data + bytes};
    g_autofree char *line = input_take_line(&input);
    g_autoptr(json_t) definition = json_loads(line, 0, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(Tokenizer) tokenizer = definition ? tokenizer_new(definition, &error) : NULL;
    g_autofree char *text = g_utf8_make_valid(input.begin, (gssize)text_bytes(input));

    if (definition && accepted(tokenizer, error))
        encode(tokenizer, (Text){text, text + strlen(text)});
    return 0;
}
