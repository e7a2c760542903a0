/*
 * Checks token ids against those that tests/reference/compare_tokenizer.py got from the tokenizers library: the
 * recorded ones or, with the arguments TOKENIZER_FILE CASES_FILE, any. A line of cases is {"variation", "change"}, with
 * keys to replace in the tokenizer from there on, or {"text", "ids"}, which may add either "max_length" and "side", and
 * then "pair" and "types", or "spans" and "overlaps". A variation may say that it "may_be_uncut" or "may_be_refused".
 */
#include <string.h>

#include "trainer/tokenizer/framing.h"

enum {
    SLOWLY_SEEN_BYTES = 128 << 10, /* of each variation; of the rest, many characters are seen at a time */
    MANY_CHARACTERS = 199,
};

static const char *tokenizer_path, *cases_path;
static size_t seen_bytes;

static void encode_whole(const Tokenizer *tokenizer, Encoder *encoder, Text text, GArray *ids)
{
    g_assert_true(encode_text(encoder, text, SIZE_MAX, ids));
    g_assert_true(encoder_check(encoder, NULL));
}

/* Sees one more character at a time, and cuts wherever the tokenizer allows. */
static void encode_in_pieces(const Tokenizer *tokenizer, Encoder *encoder, Text text, GArray *ids)
{
    enum {
        FINE_BYTES = 256,
    };
    Text seen = {text.begin, text.begin};

    while (seen.begin < text.end) {
        /* Faster through a long word, as each look takes time in proportion to what is seen. */
        size_t stride =
            (seen_bytes < SLOWLY_SEEN_BYTES ? 1 : MANY_CHARACTERS) + text_bytes(seen) / FINE_BYTES * FINE_BYTES;

        for (size_t i = 0; i < stride && seen.end < text.end; i++)
            seen.end = g_utf8_next_char(seen.end);

        Text piece = {seen.begin,
                      seen.end == text.end ? text.end : seen.begin + tokenizer_settled_bytes(tokenizer, seen)};

        if (piece.begin == text.begin)
            encode_whole(tokenizer, encoder, piece, ids);
        else
            encode_continuation(encoder, piece, ids);
        seen_bytes += text_bytes(piece);
        seen.begin = piece.end;
    }
}

static Text text_of(const json_t *line, const char *key)
{
    const json_t *text = json_object_get(line, key);

    return (Text){json_string_value(text), json_string_value(text) + json_string_length(text)};
}

static void check_cut_case(const Tokenizer *tokenizer, Encoder *encoder, const json_t *line)
{
    SpecialTokenFrame as_the_library = *tokenizer_frame(tokenizer), *frame = &as_the_library;
    size_t max_length = json_get_int(line, "max_length");
    bool is_pair = json_object_get(line, "pair");
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    g_autoptr(json_t) found = json_pack("{s:[], s:[]}", "ids", "types");
    int type_zero = 0;

    frame->is_always_added = true;
    frame->cuts_left = g_strcmp0(json_get_string(line, "side"), "left") == 0;
    g_assert_true(framing_check_types(tokenizer, is_pair, NULL));
    if (is_pair)
        encode_pair(encoder, frame, text_of(line, "text"), text_of(line, "pair"), max_length, ids, &type_zero);
    else
        encode_framed(encoder, frame, text_of(line, "text"), max_length, ids);
    for (int i = 0; i < (int)ids->len; i++) {
        json_array_append_new(json_object_get(found, "ids"), json_integer(g_array_index(ids, int32_t, i)));
        json_array_append_new(json_object_get(found, "types"), json_integer(i >= type_zero));
    }
    if (!json_equal(json_object_get(found, "ids"), json_object_get(line, "ids")) ||
        (is_pair && !json_equal(json_object_get(found, "types"), json_object_get(line, "types"))))
        g_error("found %.600s for %.1400s", json_to_line(found), json_to_line(line));
}

static void check_span_case(Encoder *encoder, const json_t *line)
{
    const json_t *edges = json_object_get(line, "spans");
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    g_autoptr(GArray) overlaps = g_array_new(false, false, sizeof(bool));
    g_autoptr(json_t) found_ids = json_array();
    g_autoptr(GString) found = g_string_new(NULL);
    ByteSpan spans[2];

    for (size_t i = 0; i < G_N_ELEMENTS(spans); i++)
        spans[i] = (ByteSpan){json_integer_value(json_array_get(edges, 2 * i)),
                              json_integer_value(json_array_get(edges, 2 * i + 1))};
    g_assert_true(
        encode_with_spans(encoder, text_of(line, "text"), spans, G_N_ELEMENTS(spans), SIZE_MAX, ids, overlaps));
    g_assert_cmpuint(overlaps->len, ==, ids->len);
    for (guint i = 0; i < ids->len; i++) {
        json_array_append_new(found_ids, json_integer(g_array_index(ids, int32_t, i)));
        g_string_append_c(found, g_array_index(overlaps, bool, i) ? '1' : '0');
    }
    if (!json_equal(found_ids, json_object_get(line, "ids")) ||
        !g_str_equal(found->str, json_get_string(line, "overlaps")))
        g_error("found %.600s for %.1400s", found->str, json_to_line(line));
}

static void check_case(const Tokenizer *tokenizer, Encoder *encoder, const json_t *line,
                       void (*encode)(const Tokenizer *, Encoder *, Text, GArray *))
{
    const SpecialTokenFrame *frame = tokenizer_frame(tokenizer);
    const json_t *text = json_object_get(line, "text"), *expected = json_object_get(line, "ids");
    g_autoptr(GArray) ids = g_array_copy(frame->before);
    size_t same = 0;

    encode(tokenizer, encoder, text_of(line, "text"), ids);
    g_array_append_vals(ids, frame->after->data, frame->after->len);
    while (same < MIN(ids->len, json_array_size(expected)) &&
           g_array_index(ids, int32_t, same) == json_integer_value(json_array_get(expected, same)))
        same++;
    if (same < MAX(ids->len, json_array_size(expected))) {
        g_autofree char *written = json_dumps(text, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);

        g_error("token %zu differs in %.600s, encoded %s", same, written,
                encode == encode_whole ? "whole" : "in pieces");
    }
}

static Tokenizer *vary(const json_t *base, const json_t *line)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) definition = json_copy((json_t *)base);

    g_test_message("%s", json_get_string(line, "variation"));
    json_object_update(definition, json_object_get(line, "change"));

    Tokenizer *tokenizer = tokenizer_new(definition, &error);

    if (error && json_get_bool(line, "may_be_refused")) {
        g_test_message("refused: %s", error->message);
        return NULL;
    }
    g_assert_no_error(error);
    if (json_get_bool(line, "may_be_uncut"))
        return tokenizer;
    /* Or a long text would be refused, and encoding in pieces would prove nothing. */
    g_assert_cmpuint(
        tokenizer_settled_bytes(tokenizer, text_of_string("Plain words, which any tokenizer can cut in two.")), >, 0);
    return tokenizer;
}

static void test_cases(const void *fixture)
{
    const char *folder = g_test_get_filename(G_TEST_DIST, "fixtures", fixture, NULL);
    g_autofree char *tiny = g_build_filename(folder, "tokenizer.json", NULL);
    g_autofree char *recorded = g_build_filename(folder, "cases.jsonl", NULL);
    g_autoptr(json_t) base = json_read_file(tokenizer_path ?: tiny, NULL);
    g_autoptr(Tokenizer) tokenizer = NULL;
    g_autoptr(Encoder) encoder = NULL;
    g_autofree char *content = NULL;
    int checked = 0;

    g_assert_true(g_file_get_contents(cases_path ?: recorded, &content, NULL, NULL));
    for (char *rest = content; rest && *rest;) {
        g_autoptr(json_t) line = json_loads(strsep(&rest, "\n"), JSON_ALLOW_NUL, NULL);

        g_assert_nonnull(line);
        if (json_object_get(line, "variation")) {
            encoder_free(encoder);
            tokenizer_free(tokenizer);
            tokenizer = vary(base, line);
            encoder = tokenizer ? encoder_new(tokenizer) : NULL;
            seen_bytes = 0;
        } else if (!tokenizer) {
            continue;
        } else if (json_object_get(line, "spans")) {
            check_span_case(encoder, line);
            checked++;
        } else if (json_object_get(line, "max_length")) {
            check_cut_case(tokenizer, encoder, line);
            checked++;
        } else {
            check_case(tokenizer, encoder, line, encode_whole);
            check_case(tokenizer, encoder, line, encode_in_pieces);
            checked++;
        }
    }
    g_assert_cmpint(checked, >, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    if (argc == 3) {
        tokenizer_path = argv[1];
        cases_path = argv[2];
    }
    g_test_add_data_func("/tokenizer/cases", "tiny-tokenizer", test_cases);
    if (argc < 3)
        g_test_add_data_func("/tokenizer/split-cases", "split-tokenizer", test_cases);
    return g_test_run();
}
