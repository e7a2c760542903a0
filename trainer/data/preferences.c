#include "trainer/data/preferences.h"

#include <xxhash.h>

#include "trainer/tokenizer/framing.h"

/* What is tokenized: the prompt alone, and the prompt with each answer. */
typedef struct {
    GString *prompt, *chosen, *rejected;
    bool is_framed; /* A chat template writes all special tokens itself. */
    bool wants_end;
} PairTexts;

static void pair_texts_clear(PairTexts *texts)
{
    g_string_free(texts->prompt, true);
    g_string_free(texts->chosen, true);
    g_string_free(texts->rejected, true);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PairTexts, pair_texts_clear)

/* Each answer keeps at least a character, and the space before its first word. */
static size_t count_shared_bytes(const GString *chosen, const GString *rejected)
{
    size_t shorter = MIN(chosen->len, rejected->len), bytes = 0;

    while (bytes + 1 < shorter && chosen->str[bytes] == rejected->str[bytes])
        bytes++;

    bool differs = chosen->str[bytes] != rejected->str[bytes];

    while (bytes > 0 && (chosen->str[bytes] & 0xc0) == 0x80)
        bytes--;
    return bytes - (differs && bytes > 0 && chosen->str[bytes - 1] == ' ');
}

static void join_texts(const Example *example, const RowContent *content, PairTexts *texts)
{
    const GString *prompt = content->texts[USE_TEXT], *chosen = content->texts[USE_SECOND];

    append_text(append_text(texts->chosen, text_in(prompt)), text_in(chosen));
    append_text(append_text(texts->rejected, text_in(prompt)), text_in(content->texts[USE_REJECTED]));
    g_string_append_len(
        texts->prompt, texts->chosen->str,
        (gssize)(example->layout->templates[USE_TEXT] ? prompt->len : count_shared_bytes(chosen, texts->rejected)));
    texts->is_framed = texts->wants_end = true;
}

static size_t count_prompt_messages(const Conversation *chosen, const Conversation *rejected)
{
    size_t shorter = MIN(conversation_length(chosen), conversation_length(rejected)), count = 0;

    if (chosen->prompt_messages > 0)
        return chosen->prompt_messages;
    while (count + 1 < shorter &&
           json_equal(json_array_get(chosen->messages, count), json_array_get(rejected->messages, count)))
        count++;
    return count;
}

static bool has_answer(const Conversation *conversation, size_t first)
{
    for (size_t i = first; i < conversation_length(conversation); i++)
        if (conversation_is_assistant(conversation, i))
            return true;
    return false;
}

/* Leaves the texts empty unless the row has a prompt and two answers. */
static bool render_texts(const Example *example, const RowContent *content, PairTexts *texts, bool *lacks_text,
                         GError **error)
{
    const Conversation *chosen = &content->conversation, *rejected = &content->rejected;
    const ChatTemplate *template = chat_format_template(example->settings->chat, chosen->tools != NULL, error);
    size_t count = count_prompt_messages(chosen, rejected);

    if (!template || count == 0 || !has_answer(chosen, count) || !has_answer(rejected, count))
        return template != NULL;

    g_auto(Conversation) prompt = conversation_prefix(chosen, count);

    texts->wants_end = !chat_template_ends_turns(template);
    *lacks_text = chat_template_omits_text(template, chosen) || chat_template_omits_text(template, rejected);
    return chat_template_render(template, &prompt, true, texts->prompt, error) &&
           chat_template_render(template, chosen, false, texts->chosen, error) &&
           chat_template_render(template, rejected, false, texts->rejected, error);
}

/* The answers begin where either's tokens part from the prompt's own: a token that holds some of each is theirs. */
static int count_prompt_tokens(const GArray *prompt, Row row)
{
    int most = MIN((int)prompt->len, MIN(row.second, row.length - row.second)), count = 0;

    while (count < most && row.ids[count] == g_array_index(prompt, int32_t, count) &&
           row.ids[count] == row.ids[row.second + count])
        count++;
    return count;
}

static Piece encode_texts(Example *example, const PairTexts *texts)
{
    GArray *ids = example->ids;
    g_autoptr(GArray) prompt = g_array_new(false, false, sizeof(int32_t));
    guint start = ids->len;

    encode_text(example->encoder, text_in(texts->prompt), example->settings->max_example_length, prompt);
    if (texts->is_framed)
        frame_ids(example->frame, FRAME_BEFORE, SIZE_MAX, prompt, 0);

    int unknown_in_prompt = take_unknown(example->encoder);
    bool is_whole = example_append_text(example, text_in(texts->chosen), texts->is_framed, texts->wants_end);
    Row row = {.second = (int)(ids->len - start)};

    is_whole &= example_append_text(example, text_in(texts->rejected), texts->is_framed, texts->wants_end);
    row.ids = (const int32_t *)ids->data + start;
    row.length = (int)(ids->len - start);
    row.split = count_prompt_tokens(prompt, row);

    int unknown = take_unknown(example->encoder), shorter = MIN(row.second, row.length - row.second);
    bool is_cut_to_same = !is_whole && 2 * row.second == row.length &&
                          !memcmp(row.ids, row.ids + row.second, row.second * sizeof *row.ids);

    /* A reward model scores each side whole, so it can do with an answer that has no token of its own. */
    if (example->settings->labels.problem == PROBLEM_REGRESSION)
        row.split = MIN(row.split, shorter - 1);
    if (row.split > 0 && row.split < shorter && !is_cut_to_same)
        return (Piece){PIECE_ROW,
                       row.length,
                       row.split,
                       .second = row.second,
                       .is_cut = !is_whole,
                       .unknown = unknown,
                       .unknown_targets = MAX(unknown - 2 * unknown_in_prompt, 0)};
    g_array_set_size(ids, start);
    return piece_dropped(row.split > 0 && !is_whole ? DROP_LONG_PROMPT : DROP_NO_TARGET);
}

bool preference_encode(Example *example, const RowContent *content, Piece *piece, GError **error)
{
    g_auto(PairTexts) texts = {g_string_new(NULL), g_string_new(NULL), g_string_new(NULL)};
    bool lacks_text = false;

    if (!content->conversation.messages)
        join_texts(example, content, &texts);
    else if (!render_texts(example, content, &texts, &lacks_text, error))
        return false;
    *piece = encode_texts(example, &texts);
    piece->lacks_text = lacks_text;
    /* A sum, since a pair that is in validation must not be trained on the other way round. */
    piece->hash =
        XXH3_64bits(texts.chosen->str, texts.chosen->len) + XXH3_64bits(texts.rejected->str, texts.rejected->len);
    return true;
}
