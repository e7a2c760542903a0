#include "trainer/prepare/saved_configs.h"

#include <string.h>

#include "trainer/data/end_of_turn.h"
#include "trainer/model/config.h"

#define EOS "eos_token_id"

static bool has_id(json_t *ids, json_int_t id)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (has_id(json_array_get(ids, i), id))
            return true;
    return json_is_integer(ids) && json_integer_value(ids) == id;
}

/* `ids` is one id, a list of them, or anything else for none. */
static void add_ids(json_t *list, json_t *ids)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        add_ids(list, json_array_get(ids, i));
    if (json_is_integer(ids) && !has_id(list, json_integer_value(ids)))
        json_array_append(list, ids);
}

/* A model that starts at random with another model's tokenizer has ids in its files that mean nothing any more. */
static bool has_foreign_ids(const Preparation *work)
{
    return work->stored_config && work->spec.model.init == INIT_RANDOM &&
           !preparation_takes_tokenizer_of_adapter(work) &&
           g_strcmp0(work->tokenizer_source.path, work->model.path) != 0;
}

/* Returns the ids at which generation must stop, or NULL if the files list them already. */
static json_t *choose_ends(const Preparation *work, const json_t *generation, int32_t end_of_turn)
{
    json_t *of_model = json_object_get(work->stored_config ?: work->config, EOS),
           *of_generation = json_object_get(generation, EOS);
    json_t *new_end = json_object_get(work->special_ids, "eos_token");
    int32_t trained[] = {model_kind(work->config)->is_causal ? work->tokenizer->end_of_text : NO_TOKEN, end_of_turn};
    bool replaces = has_foreign_ids(work) || (new_end && !json_is_array(of_model) && !json_is_array(of_generation));
    bool is_listed = !replaces && !new_end;
    g_autoptr(json_t) ends = json_array();

    if (!replaces) {
        add_ids(ends, of_generation);
        add_ids(ends, of_model);
    }
    add_ids(ends, new_end);
    for (size_t i = 0; i < G_N_ELEMENTS(trained); i++) {
        g_autoptr(json_t) end = trained[i] == NO_TOKEN ? NULL : json_integer(trained[i]);

        is_listed &= !end || has_id(generation ? of_generation : of_model, trained[i]);
        add_ids(ends, end);
    }
    return is_listed || json_array_size(ends) == 0
               ? NULL
               : json_incref(json_array_size(ends) == 1 ? json_array_get(ends, 0) : ends);
}

static json_t *settle_ends(const Preparation *work, const json_t *generation, int32_t end_of_turn)
{
    json_t *stated = json_object_get(work->spec.model.config, EOS);

    if (stated && end_of_turn != NO_TOKEN && !has_id(stated, end_of_turn))
        g_ptr_array_add(work->result->notes,
                        g_strdup_printf("model.config." EOS
                                        " lacks %d, the token that ends the assistant's turns, so the model will not "
                                        "stop there; add it, or leave the setting out",
                                        end_of_turn));
    return stated ? json_incref(stated) : choose_ends(work, generation, end_of_turn);
}

/*
 * llama.cpp reads no generation_config.json and stops at the tokenizer's eos_token, so the end of a turn becomes that,
 * unless the spec chose another or the template's text would change.
 */
static int32_t adopt_end_of_turn(Preparation *work)
{
    g_auto(EndOfTurn) end = end_of_turn_find(work->tokenizer);
    json_t *token = json_object_get(tokenizer_bundle_added_token(work->tokenizer, end.id), "content");

    if (token && !json_object_get(work->special_ids, "eos_token") &&
        !tokenizer_bundle_templates_mention(work->tokenizer, "eos_token"))
        tokenizer_bundle_set(work->tokenizer, "eos_token", json_incref(token));
    /* The rows have a note of their own on markers like "<|end|>". */
    if (!token && *end.text && !strstr(end.text, "<|") && work->spec.data.add_eos != ADD_EOS_TRUE) {
        g_autoptr(json_t) text = json_string(end.text);
        g_autofree char *quoted = json_to_line(text);

        g_ptr_array_add(
            work->result->notes,
            g_strdup_printf(
                "the chat template ends the assistant's turn with %s, which is no special token, so the model will not "
                "stop there; make it tokenizer.special_tokens.eos_token, or set data.add_eos to true",
                quoted));
    }
    return end.id;
}

/* Transformers does not fall back on config.json for the ids that this file lacks. */
static json_t *new_generation(const json_t *config)
{
    static const char *const keys[] = {"bos_token_id", EOS, "pad_token_id", "decoder_start_token_id"};
    json_t *generation = json_object();

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        json_object_set(generation, keys[i], json_object_get(config, keys[i]));
    return generation;
}

json_t *saved_configs_settle(Preparation *work, json_t **generation)
{
    int32_t end_of_turn = work->result->has_conversations && !model_kind(work->config)->is_classifier
                              ? adopt_end_of_turn(work)
                              : NO_TOKEN;
    json_t *config = json_copy(work->config);
    g_autoptr(json_t) ids = json_object();

    preparation_adopt_special_ids(work, ids);
    json_object_set_new(ids, EOS, settle_ends(work, *generation, end_of_turn));
    json_object_update(config, ids);
    /* An adapter has no config.json to say so. */
    if (!*generation && !model_kind(config)->is_classifier &&
        (work->result->has_conversations || (work->adapter.config && json_object_size(ids) > 0)))
        *generation = new_generation(config);
    json_object_update(*generation, ids);
    /* llama.cpp's converter reads only this older name. */
    if (g_str_equal(json_get_string(config, "model_type"), "gpt2"))
        json_object_set(config, "n_ctx",
                        json_object_get(work->spec.model.config, "n_ctx") ?: json_object_get(config, "n_positions"));
    return config;
}
