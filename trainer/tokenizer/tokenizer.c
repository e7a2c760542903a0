#include "trainer/tokenizer/tokenizer.h"

#include "trainer/tokenizer/added_tokens.h"
#include "trainer/tokenizer/common/marks.h"
#include "trainer/tokenizer/models/word_model.h"
#include "trainer/tokenizer/normalizer.h"
#include "trainer/tokenizer/pre_tokenizer.h"

struct Tokenizer {
    AddedTokens *added;
    Normalizer *normalizer;
    PreTokenizer *pre_tokenizer;
    WordModel model;
    bool loses_bytes;
    SpecialTokenFrame frame;
};

struct Encoder {
    const Tokenizer *tokenizer;
    NormalizerRoom room;
    Splitter *splitter;
    WordCache *cache; /* or NULL */
    EncoderCounts counts;

    /* These belong to the call in progress. */
    GArray *ids;
    size_t first_id;
    GString *token_marks; /* for the ids from `first_id` on, if the text has marks */
    size_t stop_above;    /* no more is encoded once `ids` is longer */
};

static bool read_parts(Tokenizer *tokenizer, const json_t *definition, GError **error)
{
    tokenizer->normalizer = normalizer_new(json_object_get(definition, "normalizer"), error);
    if (!tokenizer->normalizer)
        return false;
    tokenizer->pre_tokenizer = pre_tokenizer_new(json_object_get(definition, "pre_tokenizer"),
                                                 !normalizer_is_empty(tokenizer->normalizer), error);
    if (!tokenizer->pre_tokenizer)
        return false;

    g_autoptr(json_t) vocabulary = word_model_read(&tokenizer->model, json_object_get(definition, "model"),
                                                   pre_tokenizer_is_byte_level(tokenizer->pre_tokenizer), error);

    if (!vocabulary || !post_processor_read(json_object_get(definition, "post_processor"), &tokenizer->frame, error))
        return false;
    tokenizer->loses_bytes = tokenizer->model.bpe && bpe_lost_bytes(tokenizer->model.bpe) > 0;
    tokenizer->added =
        added_tokens_new(json_object_get(definition, "added_tokens"), vocabulary, tokenizer->normalizer, error);
    return tokenizer->added != NULL;
}

Tokenizer *tokenizer_new(const json_t *definition, GError **error)
{
    g_autoptr(Tokenizer) tokenizer = g_new0(Tokenizer, 1);

    tokenizer->frame = frame_new();
    if (!component_check_options(definition, "tokenizer",
                                 OPTIONS("version", "added_tokens", "normalizer", "pre_tokenizer", "model",
                                         "post_processor", "decoder", "truncation", "padding"),
                                 NULL, error) ||
        !read_parts(tokenizer, definition, error))
        return NULL;
    return g_steal_pointer(&tokenizer);
}

void tokenizer_free(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_tokens_free(tokenizer->added);
    normalizer_free(tokenizer->normalizer);
    pre_tokenizer_free(tokenizer->pre_tokenizer);
    word_model_clear(&tokenizer->model);
    frame_clear(&tokenizer->frame);
    g_free(tokenizer);
}

void tokenizer_configure(Tokenizer *tokenizer, EncodingOptions options)
{
    added_tokens_skip_special(tokenizer->added, options.splits_special_tokens);
    tokenizer->frame.cuts_left = options.cuts_left;
}

static int32_t size_with(int32_t size, const GArray *ids)
{
    for (size_t i = 0; i < ids->len; i++)
        size = MAX(size, g_array_index(ids, int32_t, i) + 1);
    return size;
}

int32_t tokenizer_size(const Tokenizer *tokenizer)
{
    int32_t size = MAX(tokenizer->model.size, added_tokens_size(tokenizer->added));

    return size_with(size_with(size, tokenizer->frame.before), tokenizer->frame.after);
}

const SpecialTokenFrame *tokenizer_frame(const Tokenizer *tokenizer)
{
    return &tokenizer->frame;
}

int32_t tokenizer_unknown_id(const Tokenizer *tokenizer)
{
    return tokenizer->model.unknown_id;
}

static bool tokens_end_at(const Tokenizer *tokenizer, Text text, const char *at)
{
    Seam seam;

    /* A text is never cut after a space, which an added token on either side might swallow. */
    if (!normalizer_may_cut(tokenizer->normalizer, text, at, &seam) || is_white_space(seam.before))
        return false;
    if (!normalizer_is_empty(tokenizer->normalizer) && added_tokens_may_reach(tokenizer->added, seam))
        return false;

    Cut cut = pre_tokenizer_cut(tokenizer->pre_tokenizer, &seam);

    return cut == CUT_BETWEEN_WORDS || (cut == CUT_INSIDE_WORD && word_model_never_joins(&tokenizer->model, seam));
}

size_t tokenizer_settled_bytes(const Tokenizer *tokenizer, Text text)
{
    for (const char *at = g_utf8_find_prev_char(text.begin, text.end); at && at > text.begin; at = g_utf8_prev_char(at))
        if (tokens_end_at(tokenizer, text, at) && !added_tokens_may_touch(tokenizer->added, text, at))
            return at - text.begin;
    return 0;
}

static bool is_full(const Encoder *encoder)
{
    return encoder->ids->len > encoder->stop_above;
}

static void mark_new_tokens(Encoder *encoder, bool mark)
{
    marks_fill(encoder->token_marks, encoder->ids->len - encoder->first_id, mark);
}

static void encode_mixed_word(Encoder *encoder, Text word, const char *marks)
{
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(int32_t));

    word_model_locate(&encoder->tokenizer->model, word, encoder->ids, starts);
    for (guint i = 0; i < starts->len; i++) {
        int32_t begin = g_array_index(starts, int32_t, i);
        int32_t end = i + 1 < starts->len ? g_array_index(starts, int32_t, i + 1) : (int32_t)text_bytes(word);

        /* An unknown token of BPE may come after tokens of later bytes. */
        g_string_append_c(encoder->token_marks, marks_any(marks + begin, MAX(end - begin, 1)));
    }
}

static bool encode_word(Text word, const char *marks, void *data)
{
    Encoder *encoder = data;
    const Tokenizer *tokenizer = encoder->tokenizer;
    size_t first = encoder->ids->len;

    if (tokenizer->loses_bytes && first < encoder->stop_above)
        encoder->counts.lost_bytes += (int64_t)bpe_lost_in(tokenizer->model.bpe, word);
    if (marks && marks_are_mixed(marks, text_bytes(word)))
        encode_mixed_word(encoder, word, marks);
    else
        word_model_encode(&tokenizer->model, encoder->cache, word, encoder->ids);
    if (marks)
        mark_new_tokens(encoder, *marks);
    if (tokenizer->model.unknown_id != NO_TOKEN)
        for (size_t i = first; i < MIN(encoder->ids->len, encoder->stop_above); i++)
            encoder->counts.unknown_tokens += g_array_index(encoder->ids, int32_t, i) == tokenizer->model.unknown_id;
    return !is_full(encoder);
}

Encoder *encoder_new(const Tokenizer *tokenizer)
{
    Encoder *encoder = g_new(Encoder, 1);

    *encoder = (Encoder){tokenizer, normalizer_room_new(), splitter_new(tokenizer->pre_tokenizer, encode_word, encoder),
                         word_model_new_cache(&tokenizer->model)};
    return encoder;
}

void encoder_free(Encoder *encoder)
{
    if (!encoder)
        return;
    normalizer_room_clear(&encoder->room);
    splitter_free(encoder->splitter);
    g_clear_pointer(&encoder->cache, word_cache_free);
    g_free(encoder);
}

static void encode_from_pass(Encoder *encoder, AddedPass pass, Text text, const char *marks, Start start);

/* A piece that has one mark throughout, as most have, is encoded without following its bytes. */
static void encode_piece(Encoder *encoder, AddedPass pass, Text piece, const char *marks, Start start)
{
    bool is_mixed = marks && marks_are_mixed(marks, text_bytes(piece));

    encode_from_pass(encoder, pass, piece, is_mixed ? marks : NULL, start);
    if (marks && !is_mixed)
        mark_new_tokens(encoder, *marks);
}

static void encode_from_pass(Encoder *encoder, AddedPass pass, Text text, const char *marks, Start start)
{
    const Tokenizer *tokenizer = encoder->tokenizer;

    if (pass == N_PASSES) {
        split_into_words(encoder->splitter, text, marks, start);
        return;
    }
    if (pass == PASS_NORMALIZED)
        text = marks ? normalize_marked(tokenizer->normalizer, text, &marks, &encoder->room)
                     : normalize(tokenizer->normalizer, text, start == START_AT_CUT, &encoder->room);
    for (Text rest = text; rest.begin < rest.end && !is_full(encoder); start = START_OF_WORD) {
        Text match = {rest.end, rest.end};
        int32_t id = added_tokens_find(tokenizer->added, pass, rest, &match);

        if (match.begin > rest.begin)
            encode_piece(encoder, pass + 1, (Text){rest.begin, match.begin}, marks_of_part(marks, text, rest), start);
        if (id != NO_TOKEN)
            g_array_append_val(encoder->ids, id);
        if (marks)
            mark_new_tokens(encoder, marks_any(marks_of_part(marks, text, match), text_bytes(match)));
        rest.begin = match.end;
    }
}

static bool encode_up_to(Encoder *encoder, Text text, const char *marks, size_t limit, GArray *ids)
{
    encoder->ids = ids;
    encoder->first_id = ids->len;
    encoder->stop_above = ids->len + MIN(limit, G_MAXUINT);
    encode_from_pass(encoder, PASS_RAW, text, marks, START_OF_TEXT);
    if (!is_full(encoder))
        return true;
    g_array_set_size(ids, encoder->stop_above);
    return false;
}

bool encode_text(Encoder *encoder, Text text, size_t limit, GArray *ids)
{
    return encode_up_to(encoder, text, NULL, limit, ids);
}

void encode_continuation(Encoder *encoder, Text text, GArray *ids)
{
    encoder->ids = ids;
    encoder->stop_above = SIZE_MAX;
    encode_from_pass(encoder, PASS_RAW, text, NULL, START_AT_CUT);
}

bool encode_with_spans(Encoder *encoder, Text text, const ByteSpan *spans, size_t n_spans, size_t limit, GArray *ids,
                       GArray *overlaps)
{
    g_autofree char *marks = g_malloc0(text_bytes(text) + 1);
    g_autoptr(GString) token_marks = g_string_new(NULL);

    for (size_t i = 0; i < n_spans; i++) {
        g_assert(spans[i].begin <= spans[i].end && spans[i].end <= text_bytes(text));
        memset(marks + spans[i].begin, 1, spans[i].end - spans[i].begin);
    }
    encoder->token_marks = token_marks;

    bool is_whole = encode_up_to(encoder, text, marks, limit, ids);

    encoder->token_marks = NULL;
    g_array_append_vals(overlaps, token_marks->str, ids->len - encoder->first_id);
    return is_whole;
}

bool encoder_check(Encoder *encoder, GError **error)
{
    return splitter_check(encoder->splitter, error);
}

EncoderCounts *encoder_counts(Encoder *encoder)
{
    return &encoder->counts;
}
