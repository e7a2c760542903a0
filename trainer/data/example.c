#include "trainer/data/example.h"

#include <xxhash.h>

#include "trainer/tokenizer/framing.h"

/* One text on its way to tokens. */
typedef struct {
    guint start; /* in `ids` */
    bool is_whole;
    bool keeps_end; /* If it is too long, its start is cut. */
} Draft;

int take_unknown(Encoder *encoder)
{
    EncoderCounts *counts = encoder_counts(encoder);
    int64_t unknown = counts->unknown_tokens + counts->lost_bytes;

    counts->unknown_tokens = counts->lost_bytes = 0;
    return (int)unknown;
}

static int length_from(const Example *example, guint start)
{
    return (int)(example->ids->len - start);
}

static Draft begin(const Example *example, Text text, size_t max_length)
{
    guint start = example->ids->len;

    return (Draft){start, encode_text(example->encoder, text, max_length, example->ids)};
}

/* A text that stands alone is cut on the side that the tokenizer asks for. */
static Draft begin_alone(const Example *example, Text text, size_t max_length)
{
    Draft draft = begin(example, text, example->frame->cuts_left ? SIZE_MAX : max_length);

    draft.keeps_end = example->frame->cuts_left;
    return draft;
}

static bool has_id(const GArray *ids, guint start, int32_t id)
{
    for (guint i = start; i < ids->len; i++)
        if (g_array_index(ids, int32_t, i) == id)
            return true;
    return false;
}

static bool ends_with(const GArray *ids, int32_t id)
{
    return ids->len > 0 && g_array_index(ids, int32_t, ids->len - 1) == id;
}

/* White space after the end token, such as the line end of a YAML block, is no reason for another. */
static bool has_end_token(const Example *example, guint start, Text text)
{
    int32_t end = example->settings->end_of_text;

    if (!has_id(example->ids, start, end))
        return false;
    if (ends_with(example->ids, end))
        return true;

    g_autoptr(GArray) trimmed = g_array_new(false, false, sizeof(int32_t));
    EncoderCounts counts = *encoder_counts(example->encoder);

    while (text.end > text.begin && g_ascii_isspace(text.end[-1]))
        text.end--;
    encode_text(example->encoder, text, SIZE_MAX, trimmed);
    *encoder_counts(example->encoder) = counts;
    return ends_with(trimmed, end);
}

/* `is_usual` says what `add_eos: auto` does. A text that was cut did not end there. */
static void add_end_token(Example *example, Draft draft, Text text, bool is_usual)
{
    const CorpusSettings *settings = example->settings;
    bool is_wanted =
        settings->add_eos == ADD_EOS_AUTO ? is_usual && !settings->legacy_rows : settings->add_eos == ADD_EOS_TRUE;

    if (!is_wanted || !draft.is_whole || settings->end_of_text == NO_TOKEN ||
        has_id(example->frame->after, 0, settings->end_of_text) || has_end_token(example, draft.start, text))
        return;
    g_array_append_val(example->ids, settings->end_of_text);
    example->changes |= CHANGED_END_TOKEN;
}

static Framed add_frame(Example *example, Draft *draft, size_t max_length)
{
    Framed framed =
        frame_ids(example->frame, FRAME_AROUND, draft->keeps_end ? SIZE_MAX : max_length, example->ids, draft->start);
    size_t length = length_from(example, draft->start);

    if (framed.before + framed.after < framing_tokens(example->frame, false))
        example->changes |= CHANGED_OTHERWISE;
    if (length > max_length)
        g_array_remove_range(example->ids, draft->start + example->frame->before->len, length - max_length);
    draft->is_whole &= framed.is_whole && length <= max_length;
    return framed;
}

bool example_append_text(Example *example, Text text, bool is_framed, bool wants_end)
{
    int max_length = example->settings->max_example_length;
    Draft draft = begin(example, text, max_length);

    add_end_token(example, draft, text, wants_end);
    if (is_framed)
        add_frame(example, &draft, max_length);
    if (length_from(example, draft.start) <= max_length)
        return draft.is_whole;
    g_array_set_size(example->ids, draft.start + max_length);
    return false;
}

static Piece conclude(const Example *example, Draft draft, PieceKind kind, int split)
{
    return (Piece){kind, length_from(example, draft.start), split, .is_cut = !draft.is_whole,
                   .unknown = take_unknown(example->encoder)};
}

static Piece drop(const Example *example, Draft draft, DropReason reason)
{
    g_array_set_size(example->ids, draft.start);
    take_unknown(example->encoder);
    return piece_dropped(reason);
}

static Piece encode_plain(Example *example, Text text)
{
    const CorpusSettings *settings = example->settings;
    size_t max_length = settings->packing ? SIZE_MAX : (size_t)settings->max_length;
    Draft draft = begin_alone(example, text, max_length);

    if (length_from(example, draft.start) > 0)
        add_end_token(example, draft, text,
                      settings->packing || row_template_has_braces(example->layout->templates[USE_TEXT]));
    add_frame(example, &draft, max_length);
    /* A row's first token is no target, unless it can see the row before it. */
    return length_from(example, draft.start) >= (settings->packing && settings->legacy_rows ? 1 : 2)
               ? conclude(example, draft, PIECE_TEXT, 0)
               : drop(example, draft, DROP_NO_TARGET);
}

static int count_shared(const GArray *prompt, const int32_t *ids, int length)
{
    int shared = 0;

    while (shared < MIN((int)prompt->len, length) && g_array_index(prompt, int32_t, shared) == ids[shared])
        shared++;
    return shared;
}

/*
 * The prompt and the answer are one text, so the post-processor's tokens go around both. The answer begins where that
 * text's tokens part from the prompt's own: a token that holds some of each is the answer's.
 */
static Piece encode_answered(Example *example, Text text, Text answer)
{
    const CorpusSettings *settings = example->settings;
    g_autoptr(GString) joined = append_text(append_text(g_string_new(NULL), text), answer);
    g_autoptr(GArray) prompt = g_array_new(false, false, sizeof(int32_t));

    encode_text(example->encoder, text, settings->max_example_length, prompt);

    int unknown_in_prompt = take_unknown(example->encoder);
    Draft draft = begin(example, text_in(joined), settings->max_example_length);
    int length = length_from(example, draft.start);
    int shared = count_shared(prompt, (const int32_t *)example->ids->data + draft.start, length);
    int64_t room = (int64_t)shared + settings->max_target_length - example->frame->after->len;

    if (length > shared)
        add_end_token(example, draft, text_in(joined), true);
    if (length_from(example, draft.start) > room) {
        g_array_set_size(example->ids, draft.start + room);
        draft.is_whole = false;
    }

    Framed framed = add_frame(example, &draft, settings->max_example_length);
    int split = settings->score == SCORE_ALL ? 1 : MAX(framed.before + shared, 1);

    if (length_from(example, draft.start) - framed.after <= split)
        return drop(example, draft, draft.is_whole ? DROP_NO_TARGET : DROP_LONG_PROMPT);

    Piece piece = conclude(example, draft, PIECE_ROW, split);

    piece.unknown_targets = MAX(piece.unknown - unknown_in_prompt, 0);
    return piece;
}

static Piece encode_translated(Example *example, Text text, Text target)
{
    const CorpusSettings *settings = example->settings;
    Draft draft = {example->ids->len};

    draft.is_whole = encode_framed(example->encoder, example->frame, text, settings->max_example_length, example->ids);

    int split = length_from(example, draft.start), unknown_in_text = take_unknown(example->encoder);
    Draft second = begin_alone(example, target, settings->max_target_length);

    if (length_from(example, second.start) > 0)
        add_end_token(example, second, target, false);
    add_frame(example, &second, settings->max_target_length);
    draft.is_whole &= second.is_whole;
    if (split == 0 || length_from(example, second.start) == 0)
        return drop(example, draft, DROP_NO_TARGET);

    Piece piece = conclude(example, draft, PIECE_ROW, split);

    piece.unknown_targets = piece.unknown;
    piece.unknown += unknown_in_text;
    return piece;
}

static Piece encode_labelled(Example *example, Text text, Text second)
{
    const CorpusSettings *settings = example->settings;
    Draft draft = {example->ids->len};
    int split = 0;

    draft.is_whole =
        settings->text_pair
            ? encode_pair(example->encoder, example->frame, text, second, settings->max_length, example->ids, &split)
            : encode_framed(example->encoder, example->frame, text, settings->max_length, example->ids);

    int length = length_from(example, draft.start);

    return length > 0 ? conclude(example, draft, PIECE_ROW, settings->text_pair ? split : length)
                      : drop(example, draft, DROP_NO_TARGET);
}

static Piece encode_by_kind(Example *example, Text text, Text second)
{
    if (example->settings->kind == ROWS_LABELLED)
        return encode_labelled(example, text, second);
    if (example->settings->kind == ROWS_TRANSLATED)
        return encode_translated(example, text, second);
    return example->layout->templates[USE_SECOND] ? encode_answered(example, text, second)
                                                  : encode_plain(example, text);
}

Piece example_encode_texts(Example *example, Text text, Text second)
{
    const CorpusSettings *settings = example->settings;
    Piece piece = encode_by_kind(example, text, second);
    EncoderCounts *counts = encoder_counts(example->encoder);

    if (counts->spared_tokens)
        example->changes |= CHANGED_OTHERWISE;
    counts->spared_tokens = 0;
    if (piece.kind == PIECE_ROW &&
        row_extent(settings->kind, (Row){NULL, piece.length, piece.split}) > settings->max_length)
        example->changes |= CHANGED_LENGTH;
    return piece;
}

/* Conversations. */

static bool has_turn_to_score(const Conversation *conversation)
{
    for (size_t i = 0; i < conversation_length(conversation); i++)
        if (conversation_may_score(conversation, i))
            return true;
    return false;
}

static ScoredTurns turns_to_score(const Example *example)
{
    ScoreChoice score = example->settings->score;

    if (score == SCORE_ALL || (score == SCORE_UNPROMPTED && example->layout->kind == LAYOUT_MESSAGES))
        return SCORED_WHOLE_TEXT;
    return score == SCORE_LAST ? SCORED_LAST_TURN : SCORED_ASSISTANT_TURNS;
}

/* Returns whether any token but the first is scored. */
static bool mark_unscored(int32_t *ids, const GArray *scored)
{
    bool has_target = false;

    for (guint i = 0; i < scored->len; i++) {
        if (g_array_index(scored, bool, i))
            has_target |= i > 0;
        else
            ids[i] |= UNSCORED_BIT;
    }
    return has_target;
}

/* The template writes all special tokens, so the post-processor's are left out, as in apply_chat_template. */
static Piece encode_rendered(Example *example, const ChatTemplate *template, Text text, const GArray *spans)
{
    G_STATIC_ASSERT(sizeof(ScoredSpan) == sizeof(ByteSpan));
    int max_length = example->settings->max_example_length;
    g_autoptr(GArray) scored = g_array_new(false, false, sizeof(bool));
    Draft draft = {example->ids->len};

    draft.is_whole = encode_with_spans(example->encoder, text, (const ByteSpan *)spans->data, spans->len, max_length,
                                       example->ids, scored);
    /* After a turn that is not scored, an end token would teach nothing. */
    if (spans->len &&
        text_is_blank((Text){text.begin + g_array_index(spans, ScoredSpan, spans->len - 1).end, text.end}))
        add_end_token(example, draft, text, !chat_template_ends_turns(template));
    if (length_from(example, draft.start) > max_length) {
        g_array_set_size(example->ids, draft.start + max_length);
        draft.is_whole = false;
    }
    return mark_unscored((int32_t *)example->ids->data + draft.start, scored)
               ? conclude(example, draft, PIECE_ROW, 0)
               : drop(example, draft, draft.is_whole ? DROP_NO_TARGET : DROP_LONG_PROMPT);
}

/* A classifier reads a conversation whole, and scores none of its tokens. */
static Piece encode_rated(Example *example, Text text)
{
    Draft draft = begin_alone(example, text, example->settings->max_length);
    int excess = MAX(length_from(example, draft.start) - example->settings->max_length, 0);
    int length = length_from(example, draft.start) - excess;

    g_array_remove_range(example->ids, draft.start, excess);
    draft.is_whole &= excess == 0;
    return length > 0 ? conclude(example, draft, PIECE_ROW, length) : drop(example, draft, DROP_NO_TARGET);
}

bool example_encode_conversation(Example *example, const Conversation *conversation, Piece *piece, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GArray) spans = g_array_new(false, false, sizeof(ScoredSpan));
    const ChatTemplate *template = chat_format_template(example->settings->chat, conversation->tools != NULL, error);
    bool is_rated = example->settings->kind == ROWS_LABELLED;
    ScoredTurns turns = is_rated ? SCORED_WHOLE_TEXT : turns_to_score(example);

    if (!template)
        return false;
    if (turns != SCORED_WHOLE_TEXT && !has_turn_to_score(conversation)) {
        g_autofree char *turns_text = json_to_line(conversation->messages);

        *piece = piece_dropped(DROP_NO_TARGET);
        piece->hash = XXH3_64bits(turns_text, strlen(turns_text));
        return true;
    }
    if (!chat_template_render_scored(template, conversation, turns, text, spans, error))
        return false;
    *piece = is_rated ? encode_rated(example, text_in(text)) : encode_rendered(example, template, text_in(text), spans);
    piece->hash = XXH3_64bits(text->str, text->len);
    piece->lacks_text = chat_template_omits_text(template, conversation);
    return true;
}
