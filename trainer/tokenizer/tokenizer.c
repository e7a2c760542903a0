#include "trainer/tokenizer/tokenizer.h"

#include "trainer/tokenizer/added_tokens.h"
#include "trainer/tokenizer/bpe.h"
#include "trainer/tokenizer/byte_level.h"

struct Tokenizer {
    AddedTokens *added;
    bool adds_prefix_space;
    bool splits_words;
    Bpe *model;
    Frame frame;
};

struct Encoder {
    const Tokenizer *tokenizer;
    BpeWorker *worker;
    GString *spaced; /* a piece with its prefix space */
};

/* One call to encode. */
typedef struct {
    GArray *ids;
    size_t stop_above;      /* no more is encoded once `ids` is longer */
    const char *carried_on; /* where the piece begins that an earlier call began, or NULL */
} Output;

static bool read_model(Tokenizer *tokenizer, const json_t *model, GError **error)
{
    /* Early files, GPT-2's among them, name no type. */
    bool is_bpe =
        json_object_get(model, "type") ? component_is(model, "BPE") : json_object_get(model, "merges") != NULL;

    if (!is_bpe)
        return component_refuse(model, "model", "BPE", error);
    tokenizer->model = bpe_new(model, error);
    return tokenizer->model != NULL;
}

static bool read_pre_tokenizer(Tokenizer *tokenizer, const json_t *component, GError **error)
{
    const json_t *sequence = json_object_get(component, "pretokenizers");
    const json_t *step;
    size_t index;

    if (component_is(component, "Sequence")) {
        json_array_foreach (sequence, index, step)
            if (!read_pre_tokenizer(tokenizer, step, error))
                return false;
        return json_array_size(sequence) == 1 ||
               fail(error, SPIN_ERROR_INPUT, "pre_tokenizer: a Sequence must hold exactly one ByteLevel");
    }
    if (!component_is(component, "ByteLevel"))
        return component_refuse(component, "pre_tokenizer", "ByteLevel", error);
    tokenizer->adds_prefix_space = json_get_bool(component, "add_prefix_space");
    tokenizer->splits_words = !json_is_false(json_object_get(component, "use_regex"));
    return component_check_options(component, "pre_tokenizer",
                                   OPTIONS("type", "add_prefix_space", "trim_offsets", "use_regex"), NULL, error);
}

static bool check_normalizer(const json_t *normalizer, GError **error)
{
    const json_t *step;
    size_t index;

    if (!component_is(normalizer, "Sequence"))
        return !normalizer || json_is_null(normalizer) || component_refuse(normalizer, "normalizer", "none", error);
    json_array_foreach (json_object_get(normalizer, "normalizers"), index, step)
        if (!check_normalizer(step, error))
            return false;
    return true;
}

Tokenizer *tokenizer_new(const json_t *definition, GError **error)
{
    g_autoptr(Tokenizer) tokenizer = g_new0(Tokenizer, 1);
    const json_t *model = json_object_get(definition, "model");

    tokenizer->frame.before = g_array_new(false, false, sizeof(int32_t));
    tokenizer->frame.after = g_array_new(false, false, sizeof(int32_t));
    if (!component_check_options(definition, "tokenizer",
                                 OPTIONS("version", "added_tokens", "normalizer", "pre_tokenizer", "model",
                                         "post_processor", "decoder", "truncation", "padding"),
                                 NULL, error) ||
        !read_model(tokenizer, model, error) || !check_normalizer(json_object_get(definition, "normalizer"), error) ||
        !read_pre_tokenizer(tokenizer, json_object_get(definition, "pre_tokenizer"), error) ||
        !post_processor_read(json_object_get(definition, "post_processor"), &tokenizer->frame, error))
        return NULL;
    tokenizer->added =
        added_tokens_new(json_object_get(definition, "added_tokens"), json_object_get(model, "vocab"), error);
    return tokenizer->added ? g_steal_pointer(&tokenizer) : NULL;
}

void tokenizer_free(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_tokens_free(tokenizer->added);
    bpe_free(tokenizer->model);
    g_array_unref(tokenizer->frame.before);
    g_array_unref(tokenizer->frame.after);
    g_free(tokenizer);
}

static int32_t size_with(int32_t size, const GArray *ids)
{
    for (size_t i = 0; i < ids->len; i++)
        size = MAX(size, g_array_index(ids, int32_t, i) + 1);
    return size;
}

int32_t tokenizer_size(const Tokenizer *tokenizer)
{
    int32_t size = MAX(bpe_size(tokenizer->model), added_tokens_size(tokenizer->added));

    return size_with(size_with(size, tokenizer->frame.before), tokenizer->frame.after);
}

const Frame *tokenizer_frame(const Tokenizer *tokenizer)
{
    return &tokenizer->frame;
}

int tokenizer_lost_bytes(const Tokenizer *tokenizer)
{
    return bpe_lost_bytes(tokenizer->model);
}

static bool tokens_end_at(const Tokenizer *tokenizer, const char *at)
{
    if (tokenizer->splits_words)
        return byte_level_always_splits(at);
    /* Not after a space, which an added token on either side might swallow. */
    return bpe_never_joins(tokenizer->model, at[-1], at[0]) && !is_white_space(g_utf8_get_char(g_utf8_prev_char(at)));
}

size_t tokenizer_settled_bytes(const Tokenizer *tokenizer, Text text)
{
    for (const char *at = g_utf8_find_prev_char(text.begin, text.end); at && at > text.begin; at = g_utf8_prev_char(at))
        if (tokens_end_at(tokenizer, at) && !added_tokens_may_touch(tokenizer->added, text, at))
            return at - text.begin;
    return 0;
}

Encoder *encoder_new(const Tokenizer *tokenizer)
{
    Encoder *encoder = g_new(Encoder, 1);

    *encoder = (Encoder){tokenizer, bpe_worker_new(tokenizer->model), g_string_new(NULL)};
    return encoder;
}

void encoder_free(Encoder *encoder)
{
    if (!encoder)
        return;
    bpe_worker_free(encoder->worker);
    g_string_free(encoder->spaced, true);
    g_free(encoder);
}

static bool is_full(const Output *output)
{
    return output->ids->len > output->stop_above;
}

/* A piece is the text between two added tokens. */
static void encode_piece(Encoder *encoder, Text piece, const Output *output)
{
    const Tokenizer *tokenizer = encoder->tokenizer;

    if (tokenizer->adds_prefix_space && *piece.begin != ' ' && piece.begin != output->carried_on) {
        g_string_append_len(g_string_assign(encoder->spaced, " "), piece.begin, (gssize)text_bytes(piece));
        piece = (Text){encoder->spaced->str, encoder->spaced->str + encoder->spaced->len};
    }
    while (piece.begin < piece.end && !is_full(output)) {
        Text word = {piece.begin, tokenizer->splits_words ? byte_level_word_end(piece) : piece.end};

        bpe_encode(encoder->worker, word, output->ids);
        piece.begin = word.end;
    }
}

static void encode_from_pass(Encoder *encoder, AddedPass pass, Text text, const Output *output)
{
    if (pass == N_PASSES) {
        encode_piece(encoder, text, output);
        return;
    }
    while (text.begin < text.end && !is_full(output)) {
        Text match = {text.end, text.end};
        int32_t id = added_tokens_find(encoder->tokenizer->added, pass, text, &match);

        if (match.begin > text.begin)
            encode_from_pass(encoder, pass + 1, (Text){text.begin, match.begin}, output);
        if (id != NO_TOKEN)
            g_array_append_val(output->ids, id);
        text.begin = match.end;
    }
}

bool encode_text(Encoder *encoder, Text text, size_t limit, GArray *ids)
{
    Output output = {.ids = ids, .stop_above = ids->len + MIN(limit, G_MAXUINT)};

    encode_from_pass(encoder, PASS_RAW, text, &output);
    if (!is_full(&output))
        return true;
    g_array_set_size(ids, output.stop_above);
    return false;
}

void encode_continuation(Encoder *encoder, Text text, GArray *ids)
{
    Output output = {.ids = ids, .stop_above = SIZE_MAX, .carried_on = text.begin};

    encode_from_pass(encoder, PASS_RAW, text, &output);
}
