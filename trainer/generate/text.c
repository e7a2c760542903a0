#include <inttypes.h>

#include "syncset/base/python_json.h"
#include "trainer/generate/generate.h"
#include "trainer/generate/predictor.h"
#include "trainer/generate/prompt.h"
#include "trainer/generate/settings.h"
#include "trainer/model/config.h"
#include "trainer/tokenizer/decoder.h"

typedef struct {
    const LoadedModel *loaded;
    const TextRequest *request;
    bool is_causal;
    GenerationSettings settings;
    Decoder *decoder;
    GArray *prompt, *ids; /* int32_t */

    int32_t most_tokens;
    const char *finish_reason;
    GString *text;
    long prompt_characters; /* that the decoder has yet to give */
} Writing;

static void writing_clear(Writing *w)
{
    generation_settings_clear(&w->settings);
    g_clear_pointer(&w->decoder, decoder_free);
    g_clear_pointer(&w->prompt, g_array_unref);
    g_array_unref(w->ids);
    g_string_free(w->text, true);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Writing, writing_clear)

/* Checking. */

static bool read_stored_settings(const ModelFolder *folder, const char *path, json_t **stored, GError **error)
{
    if (!model_folder_has(folder, GENERATION_CONFIG))
        return true;
    if (!model_folder_fetch(folder, GENERATION_CONFIG, error) || !(*stored = json_read_file(path, error)))
        return false;
    return json_is_object(*stored) || fail(error, SPIN_ERROR_INPUT, "%s must hold a JSON object", path);
}

static bool read_settings(Writing *w, GError **error)
{
    const ModelFolder *folder = loaded_model_folder_of(w->loaded, GENERATION_CONFIG);
    g_autofree char *path = g_build_filename(folder->path, GENERATION_CONFIG, NULL);
    g_autoptr(json_t) stored = NULL;
    int32_t end_of_text = w->loaded->tokenizer->end_of_text;
    json_t *key;
    size_t index;

    if (!read_stored_settings(folder, path, &stored, error))
        return false;
    if (!generation_settings_read(&w->settings, w->loaded->config, stored, w->request->settings, error)) {
        g_prefix_error(error, "%s: ", stored ? path : folder->label);
        return false;
    }
    if (json_array_size(w->settings.end_tokens) == 0 && end_of_text != NO_TOKEN)
        json_array_append_new(w->settings.end_tokens, json_integer(end_of_text));
    json_array_foreach (w->settings.not_honoured, index, key) {
        g_autofree char *note =
            g_strdup_printf(GENERATION_CONFIG " sets %s, which is not honoured; Transformers may give another text",
                            json_string_value(key));

        w->request->on_note(note);
    }
    return true;
}

static bool open_decoder(Writing *w, GError **error)
{
    GBytes *file = g_hash_table_lookup(w->loaded->tokenizer->files, TOKENIZER_FILE);
    g_autoptr(json_t) definition = python_json_of_bytes(file, NULL);

    w->decoder = decoder_new(definition, error);
    if (!w->decoder)
        g_prefix_error(error, "%s: " TOKENIZER_FILE ": ", loaded_model_folder_of(w->loaded, TOKENIZER_FILE)->label);
    return w->decoder != NULL;
}

static bool read_prompt(Writing *w, GError **error)
{
    int32_t first = (int32_t)w->settings.first_token;
    bool has_first = first != UNSET && first < json_get_int(w->loaded->config, "vocab_size");

    w->prompt = prompt_encode(w->loaded, w->request->text, NULL, &(int){0}, error);
    if (!w->prompt)
        return false;
    if (w->is_causal && w->prompt->len == 0 && has_first)
        g_array_append_val(w->prompt, first);
    if (w->prompt->len == 0)
        return fail(error, SPIN_ERROR_INPUT, "the prompt has no tokens, and this model has none to start from");
    return w->is_causal || has_first ||
           fail(error, SPIN_ERROR_INPUT, "%s: decoder_start_token_id is not one of the model's tokens",
                w->loaded->folder.label);
}

static bool set_length(Writing *w, GError **error)
{
    const GenerationSettings *s = &w->settings;
    int64_t given = w->is_causal ? w->prompt->len : 1, room = model_max_length(w->loaded->config) - given;
    int64_t wanted = s->max_new_tokens != UNSET ? s->max_new_tokens
                     : s->max_length != UNSET   ? s->max_length - given
                                                : DEFAULT_NEW_TOKENS;

    w->most_tokens = (int32_t)MIN(wanted, room);
    w->finish_reason = room < wanted ? "model_limit" : "max_new_tokens";
    return wanted > 0 || fail(error, SPIN_ERROR_INPUT,
                              GENERATION_CONFIG " has a max_length of %" PRId64
                                                ", which leaves no room after the prompt; give --max-new-tokens",
                              s->max_length);
}

/* Writing. */

static void add_text(Writing *w, const GString *decoded)
{
    Text text = text_in(decoded);

    for (; w->prompt_characters > 0 && text.begin < text.end; w->prompt_characters--)
        text.begin = g_utf8_next_char(text.begin);
    append_text(w->text, text);
    if (w->request->on_text && text.begin < text.end)
        w->request->on_text(text);
}

/* NO_TOKEN ends the text. */
static void decode(Writing *w, int32_t id)
{
    g_autoptr(GString) decoded = g_string_new(NULL);

    if (id == NO_TOKEN)
        decoder_finish(w->decoder, decoded);
    else
        decoder_add(w->decoder, id, decoded);
    add_text(w, decoded);
}

/* A continuation is what the whole text has beyond the prompt's: decoded alone, it might lose its first space. */
static void go_on_from_prompt(Writing *w, Chooser *chooser)
{
    const int32_t *ids = (int32_t *)w->prompt->data;
    g_autoptr(GString) alone = g_string_new(NULL);

    for (size_t i = 0; i < w->prompt->len; i++)
        decoder_add(w->decoder, ids[i], alone);
    decoder_finish(w->decoder, alone);
    FOR_CHARACTERS (at, text_in(alone))
        w->prompt_characters++;
    for (size_t i = 0; i < w->prompt->len; i++) {
        decode(w, ids[i]);
        chooser_note(chooser, ids[i]);
    }
}

static bool is_end_token(const Writing *w, int32_t id)
{
    for (size_t i = 0; i < json_array_size(w->settings.end_tokens); i++)
        if (json_integer_value(json_array_get(w->settings.end_tokens, i)) == id)
            return true;
    return false;
}

static bool write_tokens(Writing *w, Predictor *predictor, GError **error)
{
    g_autoptr(Chooser) chooser = chooser_new(w->settings.choice, predictor_choices(predictor));
    int32_t id = (int32_t)w->settings.first_token;

    if (w->is_causal)
        go_on_from_prompt(w, chooser);
    else
        chooser_note(chooser, id);
    for (int32_t i = 0; i < w->most_tokens; i++) {
        const float *logits = (i == 0 ? predictor_read_prompt : predictor_read_token)(predictor, id, error);

        if (!logits)
            return false;
        id = chooser_choose(chooser, logits);
        g_array_append_val(w->ids, id);
        if (is_end_token(w, id)) {
            w->finish_reason = "end_token";
            break;
        }
        decode(w, id);
    }
    decode(w, NO_TOKEN);
    return true;
}

static json_t *describe(const Writing *w)
{
    const ChoiceRules *rules = &w->settings.choice;
    json_t *sampling = rules->samples
                           ? json_pack("{s:f, s:I, s:f, s:I}", "temperature", rules->temperature, "top_k",
                                       (json_int_t)rules->top_k, "top_p", rules->top_p, "seed", (json_int_t)rules->seed)
                           : json_null();

    return json_pack("{s:s%, s:o, s:o, s:s, s:o, s:f, s:O}", "text", w->text->str, w->text->len, "ids",
                     ids_to_json(w->ids), "prompt_ids", ids_to_json(w->prompt), "finish_reason", w->finish_reason,
                     "sampling", sampling, "repetition_penalty", rules->repetition_penalty, "not_honoured",
                     w->settings.not_honoured);
}

json_t *generate_text(const LoadedModel *loaded, Device *device, const TextRequest *request, GError **error)
{
    g_auto(Writing) w = {loaded, request, model_kind(loaded->config)->is_causal,
                         .ids = g_array_new(false, false, sizeof(int32_t)), .text = g_string_new(NULL)};

    if (!read_settings(&w, error) || !open_decoder(&w, error) || !read_prompt(&w, error) || !set_length(&w, error))
        return NULL;

    Prompt prompt = {(int32_t *)w.prompt->data, .count = (int32_t)w.prompt->len};
    g_autoptr(Predictor) predictor = predictor_new(loaded->model, prompt, w.most_tokens - 1);
    g_autoptr(Parameters) parameters = loaded_model_place(loaded, predictor_tape(predictor), device, error);

    return parameters && predictor_attach(predictor, device, error) && write_tokens(&w, predictor, error) ? describe(&w)
                                                                                                          : NULL;
}
