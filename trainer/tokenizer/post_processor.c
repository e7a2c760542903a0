#include "trainer/tokenizer/post_processor.h"

#define ROLE "post_processor"

#define SET_PAIR(frame, ...)                                                       \
    g_array_append_vals(g_array_set_size((frame)->pair, 0), (Slot[]){__VA_ARGS__}, \
                        G_N_ELEMENTS(((Slot[]){__VA_ARGS__})))

SpecialTokenFrame frame_new(void)
{
    SpecialTokenFrame frame = {g_array_new(false, false, sizeof(int32_t)), g_array_new(false, false, sizeof(int32_t)),
                               .pair = g_array_new(false, false, sizeof(Slot))};

    SET_PAIR(&frame, {FIRST_TEXT, 0}, {SECOND_TEXT, 1});
    return frame;
}

void frame_clear(SpecialTokenFrame *frame)
{
    g_array_unref(frame->before);
    g_array_unref(frame->after);
    g_array_unref(frame->pair);
}

static bool append_id(GArray *ids, const json_t *value, GError **error)
{
    int32_t id = (int32_t)json_integer_value(value);

    if (!is_token_id(value))
        return fail(error, SPIN_ERROR_INPUT, ROLE ": a special token has no valid id");
    g_array_append_val(ids, id);
    return true;
}

static bool append_special_token(GArray *ids, const json_t *processor, const json_t *piece, GError **error)
{
    const char *name = json_get_string(json_object_get(piece, "SpecialToken"), "id");
    const json_t *token = name ? json_object_get(json_object_get(processor, "special_tokens"), name) : NULL;
    json_t *id;
    size_t index;

    if (!token)
        return fail(error, SPIN_ERROR_INPUT, ROLE ": \"single\" uses a token that \"special_tokens\" lacks");
    json_array_foreach (json_object_get(token, "ids"), index, id)
        if (!append_id(ids, id, error))
            return false;
    return true;
}

static int64_t type_of(const json_t *piece)
{
    return json_get_int(json_object_get(piece, "Sequence") ?: json_object_get(piece, "SpecialToken"), "type_id");
}

static void read_pair(const json_t *processor, SpecialTokenFrame *frame)
{
    json_t *piece;
    size_t index;

    g_array_set_size(frame->pair, 0);
    json_array_foreach (json_object_get(processor, "pair"), index, piece) {
        const char *text = json_get_string(json_object_get(piece, "Sequence"), "id");
        g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));

        if (text)
            g_array_append_val(ids, (int32_t){g_str_equal(text, "A") ? FIRST_TEXT : SECOND_TEXT});
        else if (!append_special_token(ids, processor, piece, NULL))
            g_array_append_val(ids, (int32_t){NO_TOKEN});
        for (guint i = 0; i < ids->len; i++)
            g_array_append_val(frame->pair, ((Slot){g_array_index(ids, int32_t, i), type_of(piece)}));
    }
}

static bool read_template(const json_t *processor, SpecialTokenFrame *frame, GError **error)
{
    int texts = 0;
    json_t *piece;
    size_t index;

    read_pair(processor, frame);
    json_array_foreach (json_object_get(processor, "single"), index, piece) {
        frame->single_has_types |= type_of(piece) != 0;
        if (json_object_get(piece, "Sequence"))
            texts++;
        else if (!append_special_token(texts ? frame->after : frame->before, processor, piece, error))
            return false;
    }
    return texts == 1 || fail(error, SPIN_ERROR_INPUT, ROLE ": \"single\" must hold the text exactly once");
}

static bool read_cls_and_sep(const json_t *processor, SpecialTokenFrame *frame, GError **error)
{
    if (!append_id(frame->before, json_array_get(json_object_get(processor, "cls"), 1), error) ||
        !append_id(frame->after, json_array_get(json_object_get(processor, "sep"), 1), error))
        return false;

    int32_t cls = g_array_index(frame->before, int32_t, 0), sep = g_array_index(frame->after, int32_t, 0);

    if (component_is(processor, "BertProcessing"))
        SET_PAIR(frame, {cls, 0}, {FIRST_TEXT, 0}, {sep, 0}, {SECOND_TEXT, 1}, {sep, 1});
    else
        SET_PAIR(frame, {cls, 0}, {FIRST_TEXT, 0}, {sep, 0}, {sep, 0}, {SECOND_TEXT, 0}, {sep, 0});
    return true;
}

static bool read_sequence(const json_t *sequence, SpecialTokenFrame *frame, GError **error)
{
    json_t *processor;
    size_t index;

    json_array_foreach (json_object_get(sequence, "processors"), index, processor)
        if (!post_processor_read(processor, frame, error))
            return false;
    return true;
}

bool post_processor_read(const json_t *processor, SpecialTokenFrame *frame, GError **error)
{
    if (!processor || json_is_null(processor))
        return true;
    if (component_is(processor, "ByteLevel")) /* moves offsets only */
        return component_check_options(processor, ROLE,
                                       OPTIONS("type", "add_prefix_space", "trim_offsets", "use_regex"), NULL, error);
    if (component_is(processor, "Sequence"))
        return component_check_options(processor, ROLE, OPTIONS("type", "processors"), NULL, error) &&
               read_sequence(processor, frame, error);
    if (frame->before->len + frame->after->len > 0)
        return fail(error, SPIN_ERROR_INPUT, ROLE ": a Sequence that adds tokens more than once is not supported");
    if (component_is(processor, "TemplateProcessing"))
        return component_check_options(processor, ROLE, OPTIONS("type", "single", "pair", "special_tokens"), NULL,
                                       error) &&
               read_template(processor, frame, error);
    if (component_is(processor, "RobertaProcessing") || component_is(processor, "BertProcessing"))
        return component_check_options(
                   processor, ROLE, OPTIONS("type", "cls", "sep", "add_prefix_space", "trim_offsets"), NULL, error) &&
               read_cls_and_sep(processor, frame, error);
    return component_refuse(processor, ROLE,
                            "ByteLevel, TemplateProcessing, RobertaProcessing, BertProcessing, Sequence", error);
}
