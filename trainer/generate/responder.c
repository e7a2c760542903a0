#include "trainer/generate/responder.h"

#include <inttypes.h>

#include "syncset/base/python_json.h"
#include "trainer/data/end_of_turn.h"
#include "trainer/model/config.h"

static bool read_stored_settings(const ModelFolder *folder, const char *path, json_t **stored, GError **error)
{
    if (!model_folder_has(folder, GENERATION_CONFIG))
        return true;
    if (!model_folder_fetch(folder, GENERATION_CONFIG, error) || !(*stored = json_read_file(path, error)))
        return false;
    return json_is_object(*stored) || fail(error, SPIN_ERROR_INPUT, "%s must hold a JSON object", path);
}

static bool read_settings(Responder *r, GError **error)
{
    const LoadedModel *loaded = r->setup.loaded;
    const ModelFolder *folder = loaded_model_folder_of(loaded, GENERATION_CONFIG);
    g_autofree char *path = g_build_filename(folder->path, GENERATION_CONFIG, NULL);
    g_autoptr(json_t) stored = NULL;
    int32_t end_of_text = loaded->tokenizer->end_of_text;
    json_t *key;
    size_t index;

    if (!read_stored_settings(folder, path, &stored, error))
        return false;
    if (!generation_settings_read(&r->settings, loaded->config, stored, r->setup.overrides, error)) {
        g_prefix_error(error, "%s: ", stored ? path : folder->label);
        return false;
    }
    if (r->settings.end_tokens->len == 0 && end_of_text != NO_TOKEN)
        g_array_append_val(r->settings.end_tokens, end_of_text);
    json_array_foreach (r->settings.not_honoured, index, key) {
        g_autofree char *note =
            g_strdup_printf(GENERATION_CONFIG " sets %s, which is not honoured; Transformers may give another text",
                            json_string_value(key));

        r->setup.on_note(note);
    }
    return true;
}

static bool open_decoder(Responder *r, GError **error)
{
    const LoadedModel *loaded = r->setup.loaded;
    GBytes *file = g_hash_table_lookup(loaded->tokenizer->files, TOKENIZER_FILE);
    g_autoptr(json_t) definition = python_json_of_bytes(file, NULL);

    r->decoder = decoder_new(definition, error);
    if (!r->decoder)
        g_prefix_error(error, "%s: " TOKENIZER_FILE ": ", loaded_model_folder_of(loaded, TOKENIZER_FILE)->label);
    return r->decoder != NULL;
}

static bool has_first_token(const Responder *r)
{
    return r->settings.first_token != UNSET &&
           r->settings.first_token < json_get_int(r->setup.loaded->config, "vocab_size");
}

size_t responder_least_bytes(const LoadedModel *loaded, NumberType compute_type)
{
    g_autoptr(Tape) tape = predictor_measure(loaded->model, compute_type);
    g_autoptr(Parameters) parameters = parameters_new(loaded->model, tape, (Sharding){.world_size = 1});

    return parameters->on_device.bytes + parameters->on_device.bytes / 8;
}

Responder *responder_new(ResponderSetup setup, GError **error)
{
    g_autoptr(Responder) r = NEW(Responder, setup, model_kind(setup.loaded->config));

    if (!r->kind->is_classifier && (!read_settings(r, error) || !open_decoder(r, error)))
        return NULL;
    if (r->kind->is_encoder_decoder && !has_first_token(r)) {
        fail(error, SPIN_ERROR_INPUT, "%s: decoder_start_token_id is not one of the model's tokens",
             setup.loaded->folder.label);
        return NULL;
    }
    return g_steal_pointer(&r);
}

void responder_free(Responder *r)
{
    g_clear_pointer(&r->generator, generator_free);
    g_clear_pointer(&r->parameters, parameters_free);
    g_clear_pointer(&r->measured, tape_free);
    g_clear_pointer(&r->decoder, decoder_free);
    generation_settings_clear(&r->settings);
    g_free(r);
}

void responder_stop_at_end_of_turn(Responder *r)
{
    g_auto(EndOfTurn) end = end_of_turn_find(r->setup.loaded->tokenizer);

    if (end.id != NO_TOKEN)
        g_array_append_val(r->settings.end_tokens, end.id);
}

Generator *responder_generator(Responder *r, GError **error)
{
    const ResponderSetup *setup = &r->setup;

    if (r->generator)
        return r->generator;
    r->measured = r->measured ?: predictor_measure(setup->loaded->model, setup->compute_type);
    r->parameters = loaded_model_place(setup->loaded, r->measured, setup->device, error);
    if (r->parameters)
        r->generator =
            generator_new((PlacedModel){setup->loaded->model, setup->device, setup->compute_type}, setup->batch_size);
    else if (!device_is_host(setup->device))
        g_prefix_error(
            error, "cannot put the model on the GPU (--dtype bf16, --load-in-4bit and --device cpu need less of it): ");
    return r->generator;
}

int64_t responder_prompt_limit(const Responder *r)
{
    return model_max_length(r->setup.loaded->config) - r->kind->is_causal;
}

/* The tokens that come before the answer in its own sequence. */
static int64_t given_tokens(const Responder *r, const Completion *row)
{
    return r->kind->is_causal ? row->prompt.count : 1;
}

static int64_t wanted_tokens(const Responder *r, const Completion *row)
{
    const GenerationSettings *s = &r->settings;

    return s->max_new_tokens != UNSET ? s->max_new_tokens
           : s->max_length != UNSET   ? s->max_length - given_tokens(r, row)
                                      : r->setup.default_new_tokens;
}

bool responder_plan(const Responder *r, GArray *ids, Completion *row, GError **error)
{
    if (ids->len == 0 && r->kind->is_causal && has_first_token(r))
        g_array_append_vals(ids, &(int32_t){(int32_t)r->settings.first_token}, 1);
    if (ids->len == 0)
        return fail(error, SPIN_ERROR_INPUT, "the prompt has no tokens, and this model has none to start from");
    row->prompt = (Prompt){(int32_t *)ids->data, (int32_t)ids->len};
    row->most_tokens =
        (int32_t)MIN(wanted_tokens(r, row), model_max_length(r->setup.loaded->config) - given_tokens(r, row));
    return row->most_tokens > 0 ||
           fail(error, SPIN_ERROR_INPUT,
                GENERATION_CONFIG " has a max_length of %" PRId64
                                  ", which leaves no room after the prompt; give --max-new-tokens",
                r->settings.max_length);
}

const char *responder_finish_reason(const Responder *r, const Completion *row)
{
    return row->finish == FINISH_END_TOKEN            ? "end_token"
           : row->finish == FINISH_INTERRUPTED        ? "interrupted"
           : row->most_tokens < wanted_tokens(r, row) ? "model_limit"
                                                      : "max_new_tokens";
}
