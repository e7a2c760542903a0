#include "trainer/prepare/samples.h"

#include "syncset/protocol/input_names.h"
#include "trainer/loop/samples.h"
#include "trainer/model/config.h"
#include "trainer/tokenizer/framing.h"

static void encode_plain(const Preparation *work, Encoder *encoder, Text text, GArray *ids)
{
    encode_text(encoder, text, SIZE_MAX, ids);
    frame_ids(tokenizer_frame(work->tokenizer->tokenizer),
              model_kind(work->config)->is_causal ? FRAME_BEFORE : FRAME_AROUND, SIZE_MAX, ids, 0);
}

/* A text is the user's turn. The log shows the last turn. */
static bool encode_conversation(const Preparation *work, Encoder *encoder, const json_t *given, GArray *ids,
                                char **shown, GError **error)
{
    g_auto(Conversation) conversation = {0};
    g_autoptr(GString) text = g_string_new(NULL);

    if (!model_kind(work->config)->is_causal)
        return fail(error, SPIN_ERROR_INPUT, "messages go with \"task: causal_lm\"; give a text");
    if (json_is_string(given))
        conversation_add_text(&conversation, "user", json_string_value(given), json_string_length(given));
    else if (!conversation_add_turns(&conversation, given, error))
        return false;

    size_t last = conversation_length(&conversation) - 1;
    if (conversation_is_assistant(&conversation, last))
        return fail(error, SPIN_ERROR_INPUT, "it ends with the assistant's turn, which the model is to write");

    const ChatTemplate *template = chat_format_template(data_work_chat(work->data), false, error);
    if (!template || !chat_template_render(template, &conversation, true, text, error))
        return false;
    encode_text(encoder, (Text){text->str, text->str + text->len}, SIZE_MAX, ids);
    *shown = g_strdup(json_get_string(json_array_get(conversation.messages, last), "content") ?: "");
    return true;
}

static bool encode_prompt(const Preparation *work, Encoder *encoder, const json_t *given, SamplePrompt *prompt,
                          GError **error)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));
    const char *plain = json_string_value(given);
    int64_t limit = model_max_length(work->config);

    if (plain && !work->result->has_conversations) {
        encode_plain(work, encoder, (Text){plain, plain + json_string_length(given)}, ids);
        prompt->text = g_strdup(plain);
    } else if (!encode_conversation(work, encoder, given, ids, &prompt->text, error)) {
        return false;
    }
    if (!encoder_check(encoder, error))
        return false;
    if (ids->len == 0 || ids->len >= limit)
        return fail(error, SPIN_ERROR_INPUT, "it has %u tokens, and this model can answer from 1 to %" G_GINT64_FORMAT,
                    ids->len, limit - 1);
    prompt->most_tokens =
        (int)MIN(work->spec.samples.max_new_tokens, limit - (model_kind(work->config)->is_causal ? ids->len : 1));
    prompt->ids = g_array_new(false, false, sizeof(int64_t));
    for (guint i = 0; i < ids->len; i++)
        g_array_append_vals(prompt->ids, &(int64_t){g_array_index(ids, int32_t, i)}, 1);
    return true;
}

bool preparation_store_samples(Preparation *work, GError **error)
{
    const json_t *given = work->spec.samples.prompts;

    if (!given)
        return true;

    g_autoptr(Encoder) encoder = encoder_new(work->tokenizer->tokenizer);
    g_autoptr(GPtrArray) prompts = g_ptr_array_new_with_free_func((GDestroyNotify)sample_prompt_free);
    for (size_t i = 0; i < json_array_size(given); i++) {
        g_ptr_array_add(prompts, codec_new(&sample_prompt_codec));
        if (!encode_prompt(work, encoder, json_array_get(given, i), prompts->pdata[i], error)) {
            g_prefix_error(error, "samples.prompts[%zu]: ", i);
            return false;
        }
    }

    int32_t end_of_text = work->tokenizer->end_of_text;
    g_autoptr(json_t) json =
        sample_prompts_encode(&(SamplePrompts){prompts, end_of_text == NO_TOKEN ? UNSET : end_of_text});
    g_autofree char *text = json_to_line(json);
    Blob blob;

    if (!blob_store_bytes(work->blob_folder, text, strlen(text), &blob, error))
        return false;
    json_object_set_new(work->result->inputs, INPUT_SAMPLES, blob_to_json(&blob));
    return true;
}
