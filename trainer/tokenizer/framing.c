#include "trainer/tokenizer/framing.h"

int framing_tokens(const SpecialTokenFrame *frame, bool is_pair)
{
    return is_pair ? (int)frame->pair->len - 2 : (int)(frame->before->len + frame->after->len);
}

static bool refuse_types(const char *template, GError **error)
{
    return fail(
        error, SPIN_ERROR_INPUT,
        "post_processor: the type ids of \"%s\" are not supported; a text has type 0, and the end of a pair may "
        "have type 1",
        template);
}

bool framing_check_types(const Tokenizer *tokenizer, bool is_pair, GError **error)
{
    const SpecialTokenFrame *frame = tokenizer_frame(tokenizer);
    int firsts = 0, seconds = 0;
    int64_t type = 0;

    if (!is_pair)
        return !frame->single_has_types || refuse_types("single", error);
    for (guint i = 0; i < frame->pair->len; i++) {
        Slot slot = g_array_index(frame->pair, Slot, i);

        if (slot.id == NO_TOKEN || slot.id >= tokenizer_size(tokenizer))
            return fail(error, SPIN_ERROR_INPUT, "post_processor: \"pair\" uses a token that the tokenizer lacks");
        if (slot.type < type || slot.type > 1)
            return refuse_types("pair", error);
        type = slot.type;
        firsts += slot.id == FIRST_TEXT;
        seconds += slot.id == SECOND_TEXT;
    }
    return (firsts == 1 && seconds == 1) ||
           fail(error, SPIN_ERROR_INPUT, "post_processor: \"pair\" must hold each of the two texts exactly once");
}

bool framing_pair_has_types(const SpecialTokenFrame *frame)
{
    return g_array_index(frame->pair, Slot, frame->pair->len - 1).type > 0;
}

bool encode_framed(Encoder *encoder, const SpecialTokenFrame *frame, Text text, size_t max_length, GArray *ids)
{
    g_array_append_vals(ids, frame->before->data, frame->before->len);

    bool is_whole = encode_text(encoder, text, max_length - framing_tokens(frame, false), ids);

    g_array_append_vals(ids, frame->after->data, frame->after->len);
    return is_whole;
}

/* If both must be cut, an odd token goes to the longer, and between equals to the second. */
static bool cut_longest_first(GArray *first, GArray *second, size_t room)
{
    GArray *shorter = first->len > second->len ? second : first, *longer = shorter == first ? second : first;

    if (first->len + second->len <= room)
        return true;
    g_array_set_size(shorter, MIN(shorter->len, room / 2));
    g_array_set_size(longer, room - shorter->len);
    return false;
}

bool encode_pair(Encoder *encoder, const SpecialTokenFrame *frame, Text first, Text second, size_t max_length,
                 GArray *ids, int *type_zero)
{
    g_autoptr(GArray) first_ids = g_array_new(false, false, sizeof(int32_t));
    g_autoptr(GArray) second_ids = g_array_new(false, false, sizeof(int32_t));
    guint start = ids->len;

    encode_text(encoder, first, SIZE_MAX, first_ids);
    encode_text(encoder, second, SIZE_MAX, second_ids);

    bool is_whole = cut_longest_first(first_ids, second_ids, max_length - framing_tokens(frame, true));

    *type_zero = 0;
    for (guint i = 0; i < frame->pair->len; i++) {
        Slot slot = g_array_index(frame->pair, Slot, i);
        const GArray *text = slot.id == FIRST_TEXT ? first_ids : slot.id == SECOND_TEXT ? second_ids : NULL;

        if (text)
            g_array_append_vals(ids, text->data, text->len);
        else
            g_array_append_val(ids, slot.id);
        if (slot.type == 0)
            *type_zero = (int)(ids->len - start);
    }
    return is_whole;
}
