#include "trainer/generate/prompt.h"

#include <inttypes.h>

#include "trainer/model/config.h"
#include "trainer/tokenizer/framing.h"

GArray *prompt_encode(const LoadedModel *loaded, const char *text, const char *text_pair, int *type_zero,
                      GError **error)
{
    const Tokenizer *tokenizer = loaded->tokenizer->tokenizer;
    const SpecialTokenFrame *frame = tokenizer_frame(tokenizer);
    const ModelKind *kind = model_kind(loaded->config);
    int64_t most = model_max_length(loaded->config) - kind->is_causal;
    g_autoptr(Encoder) encoder = encoder_new(tokenizer);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(int32_t));

    if (kind->is_classifier && !framing_check_types(tokenizer, text_pair != NULL, error))
        return NULL;
    if (text_pair) {
        encode_pair(encoder, frame, text_of_string(text), text_of_string(text_pair), G_MAXINT, ids, type_zero);
    } else {
        encode_framed(encoder, frame, text_of_string(text), G_MAXINT, ids);
        if (kind->is_causal)
            g_array_set_size(ids, ids->len - frame->after->len);
        *type_zero = (int)ids->len;
    }
    if (ids->len > most) {
        fail(error, SPIN_ERROR_INPUT, "the prompt has %u tokens, and this model takes at most %" PRId64 "; shorten it",
             ids->len, most);
        return NULL;
    }
    return g_steal_pointer(&ids);
}

json_t *ids_to_json(const GArray *ids)
{
    json_t *list = json_array();

    for (size_t i = 0; i < ids->len; i++)
        json_array_append_new(list, json_integer(g_array_index(ids, int32_t, i)));
    return list;
}
