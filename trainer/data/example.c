#include "trainer/data/example.h"

#include "trainer/tokenizer/framing.h"

typedef struct {
    const CorpusSettings *settings;
    const SpecialTokenFrame *frame;
    Encoder *encoder;
    Text text, second;
    GArray *ids;
    guint start; /* of the row, in `ids` */
} Example;

static int length_so_far(const Example *example)
{
    return (int)(example->ids->len - example->start);
}

static bool add_framed(const Example *example, Text text, size_t max_length)
{
    return encode_framed(example->encoder, example->frame, text, max_length, example->ids);
}

static Piece conclude(const Example *example, bool has_target, bool is_whole, int split)
{
    if (has_target)
        return (Piece){is_whole ? PIECE_ROW : PIECE_TRUNCATED_ROW, length_so_far(example), split};
    g_array_set_size(example->ids, example->start);
    return (Piece){PIECE_NO_TARGET};
}

static Piece encode_plain(const Example *example)
{
    bool packing = example->settings->packing;
    bool is_whole = add_framed(example, example->text, packing ? SIZE_MAX : (size_t)example->settings->max_length);

    /* A row's first token is no target, unless packing puts another row before it. */
    return conclude(example, length_so_far(example) >= (packing ? 1 : 2), is_whole, 0);
}

/*
 * The prompt and the answer are one text, so the post-processor's tokens go around both. The answer begins where that
 * text's tokens part from the prompt's own: a token that holds some of each is the answer's.
 */
static Piece encode_answered(const Example *example)
{
    const SpecialTokenFrame *frame = example->frame;
    size_t room = example->settings->max_length - framing_tokens(frame, false);
    g_autoptr(GString) joined = append_text(append_text(g_string_new(NULL), example->text), example->second);
    g_autoptr(GArray) prompt = g_array_new(false, false, sizeof(int32_t));
    g_autoptr(GArray) whole = g_array_new(false, false, sizeof(int32_t));
    guint shared = 0;

    encode_text(example->encoder, example->text, room, prompt);

    bool is_whole = encode_text(example->encoder, text_in(joined), room, whole);

    while (shared < MIN(prompt->len, whole->len) &&
           g_array_index(prompt, int32_t, shared) == g_array_index(whole, int32_t, shared))
        shared++;

    guint kept = MIN(whole->len, shared + example->settings->max_target_length - frame->after->len);
    int split = (int)MAX(frame->before->len + shared, 1);

    g_array_append_vals(example->ids, frame->before->data, frame->before->len);
    g_array_append_vals(example->ids, whole->data, kept);

    bool has_answer = length_so_far(example) > split;

    g_array_append_vals(example->ids, frame->after->data, frame->after->len);
    return conclude(example, has_answer, is_whole && kept == whole->len, split);
}

static Piece encode_translated(const Example *example)
{
    bool is_whole = add_framed(example, example->text, example->settings->max_length);
    int split = length_so_far(example);

    is_whole &= add_framed(example, example->second, example->settings->max_target_length);
    return conclude(example, split > 0 && length_so_far(example) > split, is_whole, split);
}

static Piece encode_labelled(const Example *example)
{
    const CorpusSettings *settings = example->settings;
    int split = 0;
    bool is_whole = settings->text_pair ? encode_pair(example->encoder, example->frame, example->text, example->second,
                                                      settings->max_length, example->ids, &split)
                                        : add_framed(example, example->text, settings->max_length);

    return conclude(example, length_so_far(example) > 0, is_whole,
                    settings->text_pair ? split : length_so_far(example));
}

Piece example_encode(const CorpusSettings *settings, Encoder *encoder, Text text, Text second, GArray *ids)
{
    static Piece (*const by_kind[N_ROW_KINDS])(const Example *) = {
        [ROWS_TEXT] = encode_plain,
        [ROWS_ANSWERED] = encode_answered,
        [ROWS_TRANSLATED] = encode_translated,
        [ROWS_LABELLED] = encode_labelled,
    };

    return by_kind[settings->kind](
        &(Example){settings, tokenizer_frame(settings->tokenizer), encoder, text, second, ids, ids->len});
}
