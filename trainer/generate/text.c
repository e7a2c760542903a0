/* Generates text a token at a time, and decodes it as it comes. */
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
} Generation;

static void generation_clear(Generation *g)
{
    generation_settings_clear(&g->settings);
    g_clear_pointer(&g->decoder, decoder_free);
    g_clear_pointer(&g->prompt, g_array_unref);
    g_array_unref(g->ids);
    g_string_free(g->text, true);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Generation, generation_clear)

/* Checking. */

static bool read_stored_settings(const ModelFolder *folder, const char *path, json_t **stored, GError **error)
{
    if (!model_folder_has(folder, GENERATION_CONFIG))
        return true;
    if (!model_folder_fetch(folder, GENERATION_CONFIG, error) || !(*stored = json_read_file(path, error)))
        return false;
    return json_is_object(*stored) || fail(error, SPIN_ERROR_INPUT, "%s must hold a JSON object", path);
}

static bool read_settings(Generation *g, GError **error)
{
    const ModelFolder *folder = loaded_model_folder_of(g->loaded, GENERATION_CONFIG);
    g_autofree char *path = g_build_filename(folder->path, GENERATION_CONFIG, NULL);
    g_autoptr(json_t) stored = NULL;
    int32_t end_of_text = g->loaded->tokenizer->end_of_text;
    json_t *key;
    size_t index;

    if (!read_stored_settings(folder, path, &stored, error))
        return false;
    if (!generation_settings_read(&g->settings, g->loaded->config, stored, g->request->settings, error)) {
        g_prefix_error(error, "%s: ", stored ? path : folder->label);
        return false;
    }
    if (g->settings.end_tokens->len == 0 && end_of_text != NO_TOKEN)
        g_array_append_val(g->settings.end_tokens, end_of_text);
    json_array_foreach (g->settings.not_honoured, index, key) {
        g_autofree char *note =
            g_strdup_printf(GENERATION_CONFIG " sets %s, which is not honoured; Transformers may give another text",
                            json_string_value(key));

        g->request->on_note(note);
    }
    return true;
}

static bool open_decoder(Generation *g, GError **error)
{
    GBytes *file = g_hash_table_lookup(g->loaded->tokenizer->files, TOKENIZER_FILE);
    g_autoptr(json_t) definition = python_json_of_bytes(file, NULL);

    g->decoder = decoder_new(definition, error);
    if (!g->decoder)
        g_prefix_error(error, "%s: " TOKENIZER_FILE ": ", loaded_model_folder_of(g->loaded, TOKENIZER_FILE)->label);
    return g->decoder != NULL;
}

static bool read_prompt(Generation *g, GError **error)
{
    int32_t first = (int32_t)g->settings.first_token;
    bool has_first = first != UNSET && first < json_get_int(g->loaded->config, "vocab_size");

    g->prompt = prompt_encode(g->loaded, g->request->text, NULL, &(int){0}, error);
    if (!g->prompt)
        return false;
    if (g->is_causal && g->prompt->len == 0 && has_first)
        g_array_append_val(g->prompt, first);
    if (g->prompt->len == 0)
        return fail(error, SPIN_ERROR_INPUT, "the prompt has no tokens, and this model has none to start from");
    return g->is_causal || has_first ||
           fail(error, SPIN_ERROR_INPUT, "%s: decoder_start_token_id is not one of the model's tokens",
                g->loaded->folder.label);
}

static bool set_length(Generation *g, GError **error)
{
    const GenerationSettings *s = &g->settings;
    int64_t given = g->is_causal ? g->prompt->len : 1, room = model_max_length(g->loaded->config) - given;
    int64_t wanted = s->max_new_tokens != UNSET ? s->max_new_tokens
                     : s->max_length != UNSET   ? s->max_length - given
                                                : DEFAULT_NEW_TOKENS;

    g->most_tokens = (int32_t)MIN(wanted, room);
    g->finish_reason = room < wanted ? "model_limit" : "max_new_tokens";
    return wanted > 0 || fail(error, SPIN_ERROR_INPUT,
                              GENERATION_CONFIG " has a max_length of %" PRId64
                                                ", which leaves no room after the prompt; give --max-new-tokens",
                              s->max_length);
}

/* Generating. */

static void add_text(Generation *g, const GString *decoded)
{
    Text text = text_in(decoded);

    for (; g->prompt_characters > 0 && text.begin < text.end; g->prompt_characters--)
        text.begin = g_utf8_next_char(text.begin);
    append_text(g->text, text);
    if (g->request->on_text && text.begin < text.end)
        g->request->on_text(text);
}

/* NO_TOKEN ends the text. */
static void decode(Generation *g, int32_t id)
{
    g_autoptr(GString) decoded = g_string_new(NULL);

    if (id == NO_TOKEN)
        decoder_finish(g->decoder, decoded);
    else
        decoder_add(g->decoder, id, decoded);
    add_text(g, decoded);
}

/* A continuation is what the whole text has beyond the prompt's: decoded alone, it might lose its first space. */
static void go_on_from_prompt(Generation *g, TokenSampler *sampler)
{
    const int32_t *ids = (int32_t *)g->prompt->data;
    g_autoptr(GString) alone = g_string_new(NULL);

    for (size_t i = 0; i < g->prompt->len; i++)
        decoder_add(g->decoder, ids[i], alone);
    decoder_finish(g->decoder, alone);
    FOR_CHARACTERS (at, text_in(alone))
        g->prompt_characters++;
    for (size_t i = 0; i < g->prompt->len; i++) {
        decode(g, ids[i]);
        token_sampler_note(sampler, ids[i]);
    }
}

static bool is_end_token(const Generation *g, int32_t id)
{
    for (size_t i = 0; i < g->settings.end_tokens->len; i++)
        if (g_array_index(g->settings.end_tokens, int32_t, i) == id)
            return true;
    return false;
}

static bool write_tokens(Generation *g, Predictor *predictor, GError **error)
{
    g_autoptr(TokenSampler) sampler = token_sampler_new(g->settings.choice, predictor_choices(predictor));
    int32_t id = (int32_t)g->settings.first_token;

    if (g->is_causal)
        go_on_from_prompt(g, sampler);
    else
        token_sampler_note(sampler, id);
    for (int32_t i = 0; i < g->most_tokens; i++) {
        const float *logits = (i == 0 ? predictor_read_prompt : predictor_read_token)(predictor, id, error);

        if (!logits)
            return false;
        id = token_sampler_next(sampler, logits);
        g_array_append_val(g->ids, id);
        if (is_end_token(g, id)) {
            g->finish_reason = "end_token";
            break;
        }
        decode(g, id);
    }
    decode(g, NO_TOKEN);
    return true;
}

static json_t *describe(const Generation *g)
{
    const SamplingRules *rules = &g->settings.choice;
    json_t *sampling = rules->samples
                           ? json_pack("{s:f, s:I, s:f, s:I}", "temperature", rules->temperature, "top_k",
                                       (json_int_t)rules->top_k, "top_p", rules->top_p, "seed", (json_int_t)rules->seed)
                           : json_null();

    return json_pack("{s:s%, s:o, s:o, s:s, s:o, s:f, s:O}", "text", g->text->str, g->text->len, "ids",
                     ids_to_json(g->ids), "prompt_ids", ids_to_json(g->prompt), "finish_reason", g->finish_reason,
                     "sampling", sampling, "repetition_penalty", rules->repetition_penalty, "not_honoured",
                     g->settings.not_honoured);
}

json_t *generate_text(const LoadedModel *loaded, Device *device, const TextRequest *request, GError **error)
{
    g_auto(Generation) g = {loaded, request, model_kind(loaded->config)->is_causal,
                            .ids = g_array_new(false, false, sizeof(int32_t)), .text = g_string_new(NULL)};

    if (!read_settings(&g, error) || !open_decoder(&g, error) || !read_prompt(&g, error) || !set_length(&g, error))
        return NULL;

    Prompt prompt = {(int32_t *)g.prompt->data, .count = (int32_t)g.prompt->len};
    g_autoptr(Predictor) predictor = predictor_new(loaded->model, prompt, g.most_tokens - 1);
    g_autoptr(Parameters) parameters = loaded_model_place(loaded, predictor_tape(predictor), device, error);

    return parameters && predictor_attach(predictor, device, error) && write_tokens(&g, predictor, error) ? describe(&g)
                                                                                                          : NULL;
}
