#include "trainer/generate/prompt.h"

#include "trainer/data/chat_format.h"
#include "trainer/model/config.h"
#include "trainer/tokenizer/framing.h"

struct PromptEncoder {
    const LoadedModel *loaded;
    const char *date;
    Encoder *encoder;
    ChatFormat *chat; /* It is made when it is first needed. */
};

PromptEncoder *prompt_encoder_new(const LoadedModel *loaded, const char *date)
{
    return NEW(PromptEncoder, loaded, date, encoder_new(loaded->tokenizer->tokenizer));
}

void prompt_encoder_free(PromptEncoder *encoder)
{
    g_clear_pointer(&encoder->chat, chat_format_free);
    encoder_free(encoder->encoder);
    g_free(encoder);
}

void encoded_prompt_clear(EncodedPrompt *prompt)
{
    g_clear_pointer(&prompt->ids, g_array_unref);
}

static bool check_for_classifier(const LoadedModel *loaded, const EncodedPrompt *prompt, GError **error)
{
    if (prompt->ids->len == 0)
        return fail(error, SPIN_ERROR_INPUT, "the prompt has no tokens");
    return prompt->type_zero == (int32_t)prompt->ids->len || model_token_types(loaded->config) != 1 ||
           fail(error, SPIN_ERROR_INPUT, "this model's type_vocab_size is 1, so it takes no second text");
}

bool prompt_encode(PromptEncoder *e, Text text, const Text *second, int32_t max_length, EncodedPrompt *prompt,
                   GError **error)
{
    const Tokenizer *tokenizer = e->loaded->tokenizer->tokenizer;
    const SpecialTokenFrame *frame = tokenizer_frame(tokenizer);
    const ModelKind *kind = model_kind(e->loaded->config);
    GArray *ids = prompt->ids = g_array_new(false, false, sizeof(int32_t));

    if (kind->is_classifier && !framing_check_types(tokenizer, second != NULL, error))
        return false;
    max_length = MAX(max_length, framing_tokens(frame, second != NULL) + 1);
    if (second) {
        prompt->is_cut = !encode_pair(e->encoder, frame, text, *second, max_length, ids, &prompt->type_zero);
    } else {
        prompt->is_cut = kind->is_causal ? !encode_text(e->encoder, text, max_length, ids)
                                         : !encode_framed(e->encoder, frame, text, max_length, ids);
        prompt->is_cut |= kind->is_causal && !frame_ids(frame, FRAME_BEFORE, max_length, ids, 0).is_whole;
        prompt->type_zero = (int32_t)ids->len;
    }
    return encoder_check(e->encoder, error) && (!kind->is_classifier || check_for_classifier(e->loaded, prompt, error));
}

bool prompt_encode_before_word(PromptEncoder *e, Text text, int32_t max_length, EncodedPrompt *prompt, GError **error)
{
    if (text.begin == text.end || !is_white_space(last_character(text)))
        return prompt_encode(e, text, NULL, max_length, prompt, error);

    g_autoptr(GString) longer = g_string_append_c(append_text(g_string_new(NULL), text), 'a');

    if (!prompt_encode(e, text_in(longer), NULL, max_length, prompt, error))
        return false;
    g_array_set_size(prompt->ids, MAX(prompt->ids->len, 1) - 1);
    return true;
}

const ChatTemplate *prompt_chat_template(PromptEncoder *e, bool has_tools, GError **error)
{
    if (!tokenizer_bundle_chat_template(e->loaded->tokenizer, has_tools)) {
        fail(
            error, SPIN_ERROR_INPUT,
            "%s has no chat template, so it was probably not trained on conversations; --chat-template names a file or "
            "a model that has one, and `spinctl generate` continues plain text",
            e->loaded->folder.label);
        return NULL;
    }
    e->chat = e->chat ?: chat_format_new(e->loaded->tokenizer, e->date);
    return chat_format_template(e->chat, has_tools, error);
}

/* A template writes all the special tokens itself. */
bool prompt_encode_chat(PromptEncoder *e, const Conversation *conversation, EncodedPrompt *prompt, GError **error)
{
    const ChatTemplate *template = prompt_chat_template(e, conversation->tools != NULL, error);
    g_autoptr(GString) text = g_string_new(NULL);

    if (!template ||
        !chat_template_render(template, conversation, !model_kind(e->loaded->config)->is_classifier, text, error))
        return false;
    prompt->ids = g_array_new(false, false, sizeof(int32_t));
    encode_text(e->encoder, text_in(text), SIZE_MAX, prompt->ids);
    return encoder_check(e->encoder, error);
}

GArray *prompt_encode_last_turn(PromptEncoder *e, const Conversation *conversation, GError **error)
{
    const ChatTemplate *template = prompt_chat_template(e, conversation->tools != NULL, error);
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GArray) spans = g_array_new(false, false, sizeof(ScoredSpan));

    if (!template || !chat_template_render_scored(template, conversation, SCORED_LAST_TURN, text, spans, error))
        return NULL;

    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));

    for (const ScoredSpan *span = (ScoredSpan *)spans->data; span < (ScoredSpan *)spans->data + spans->len; span++)
        encode_text(e->encoder, (Text){text->str + span->begin, text->str + span->end}, SIZE_MAX, ids);
    return encoder_check(e->encoder, error) ? g_steal_pointer(&ids) : NULL;
}
