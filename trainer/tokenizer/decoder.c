#include "trainer/tokenizer/decoder.h"

#include "trainer/tokenizer/decoder_steps.h"
#include "trainer/tokenizer/models/vocabulary.h"
#include "trainer/tokenizer/normalizer.h"

struct Decoder {
    GHashTable *tokens; /* GString by id; none for a special token */
    DecoderSteps *steps;
};

static void token_free(void *token)
{
    g_string_free(token, true);
}

static void set_token(Decoder *decoder, const json_t *id, Text token)
{
    g_hash_table_insert(decoder->tokens, GINT_TO_POINTER(json_integer_value(id)),
                        append_text(g_string_new(NULL), token));
}

static bool read_vocabulary(Decoder *decoder, const json_t *definition, GError **error)
{
    g_autoptr(json_t) vocabulary = vocabulary_read(json_object_get(definition, "model"), error);
    const char *token;
    json_t *id;

    json_object_foreach (vocabulary, token, id)
        set_token(decoder, id, text_of_string(token));
    return vocabulary != NULL;
}

static bool same_text(Text a, Text b)
{
    return text_bytes(a) == text_bytes(b) && memcmp(a.begin, b.begin, text_bytes(a)) == 0;
}

/* One that is sought in normalized text comes back normalized, and if that changes it, no longer counts as special. */
static bool read_added_tokens(Decoder *decoder, const json_t *definition, GError **error)
{
    Normalizer *normalizer = normalizer_new(json_object_get(definition, "normalizer"), error);
    g_auto(NormalizerRoom) room = normalizer_room_new();
    json_t *added;
    size_t index;

    if (!normalizer)
        return false;
    json_array_foreach (json_object_get(definition, "added_tokens"), index, added) {
        const json_t *id = json_object_get(added, "id"), *content = json_object_get(added, "content");
        Text written = {json_string_value(content), json_string_value(content) + json_string_length(content)};
        Text token = json_get_bool(added, "normalized") ? normalize(normalizer, written, false, &room) : written;

        if (json_get_bool(added, "special") && same_text(token, written))
            g_hash_table_remove(decoder->tokens, GINT_TO_POINTER(json_integer_value(id)));
        else
            set_token(decoder, id, token);
    }
    normalizer_free(normalizer);
    return true;
}

Decoder *decoder_new(const json_t *definition, GError **error)
{
    g_autoptr(Decoder) decoder = g_new0(Decoder, 1);

    decoder->tokens = g_hash_table_new_full(NULL, NULL, NULL, token_free);
    decoder->steps = decoder_steps_new(json_object_get(definition, "decoder"), error);
    if (!decoder->steps || !read_vocabulary(decoder, definition, error) ||
        !read_added_tokens(decoder, definition, error))
        return NULL;
    return g_steal_pointer(&decoder);
}

void decoder_free(Decoder *decoder)
{
    g_hash_table_unref(decoder->tokens);
    g_clear_pointer(&decoder->steps, decoder_steps_free);
    g_free(decoder);
}

void decoder_add(Decoder *decoder, int32_t id, GString *text)
{
    const GString *token = g_hash_table_lookup(decoder->tokens, GINT_TO_POINTER(id));

    if (token)
        decoder_steps_add(decoder->steps, text_in(token), text);
}

void decoder_finish(Decoder *decoder, GString *text)
{
    decoder_steps_finish(decoder->steps, text);
}
