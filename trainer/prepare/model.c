/* Finds the model, its tokenizer and its weights, and settles its configuration. */
#include <inttypes.h>
#include <stdlib.h>

#include "syncset/base/files.h"
#include "trainer/export/tokenizer_folder.h"
#include "trainer/model/config.h"
#include "trainer/model/families/labels.h"
#include "trainer/model/model.h"
#include "trainer/model/pretrained.h"
#include "trainer/prepare/preparation.h"

static bool find_model(Preparation *work, GError **error)
{
    ModelSpec *model = &work->spec.model;

    if (!model->from && model->revision)
        return fail(error, SPIN_ERROR_INPUT, "model.revision needs model.from");
    if (model->from && !model_folder_open(&work->model, work->hub, "model", model->from, model->revision, error))
        return false;
    if (model->from && model_folder_has(&work->model, ADAPTER_WEIGHTS) &&
        !model_folder_has(&work->model, CHECKPOINT_MODEL_CONFIG))
        return fail(error, SPIN_ERROR_INPUT, "model.from: %s holds an adapter; name it in model.adapter",
                    work->model.label);
    return adapter_work_open(&work->adapter, work->hub, model, &work->model, error);
}

/* It has the tokens that were added for the adapter. */
bool preparation_takes_tokenizer_of_adapter(const Preparation *work)
{
    const ModelFolder *files = &work->adapter.start.files;

    return !work->spec.tokenizer.from && !work->spec.tokenizer.revision && files->path &&
           model_folder_has(files, TOKENIZER_FILE);
}

static bool find_tokenizer(Preparation *work, GError **error)
{
    const TokenizerSpec *tokenizer = &work->spec.tokenizer;
    const char *from = tokenizer->from ?: work->spec.model.from;
    ModelFolder *source = &work->tokenizer_source;

    if (preparation_takes_tokenizer_of_adapter(work))
        *source = work->adapter.start.files;
    else if (!from || g_strcmp0(tokenizer->from, TOKENIZER_BYTES) == 0)
        return !tokenizer->revision || fail(error, SPIN_ERROR_INPUT, "tokenizer.revision goes with an id on the Hub");
    else if (!tokenizer->revision && g_strcmp0(from, work->spec.model.from) == 0)
        *source = work->model;
    else if (!model_folder_open(source, work->hub, "tokenizer", from, tokenizer->revision, error))
        return false;
    if (source->repo && !tokenizer_folder_has_one(source))
        return fail(error, SPIN_ERROR_INPUT, "%s has no " TOKENIZER_FILE "; set tokenizer.from to a model that has one",
                    source->label);
    return true;
}

/* Only tokens that are added to tokenizer.json's may lack an embedding: any others show a tokenizer of another model.
 */
static bool check_tokenizer_fits(const Preparation *work, const json_t *stored, GError **error)
{
    int64_t tokens = work->tokenizer->written_size, embedded = json_get_int(stored, "vocab_size");

    return work->spec.model.init != INIT_PRETRAINED || embedded <= 0 || tokens <= embedded ||
           preparation_takes_tokenizer_of_adapter(work) ||
           fail(error, SPIN_ERROR_INPUT,
                "the tokenizer (%s) has %" PRId64 " tokens, but the weights in %s have a vocab_size of %" PRId64
                "; use the model's own tokenizer, or set model.init to random",
                work->tokenizer_source.label ?: TOKENIZER_BYTES, tokens, work->model.label, embedded);
}

/* The spec's tokens come first, so that their ids do not depend on the template. */
static bool add_tokens_and_template(Preparation *work, GError **error)
{
    const json_t *special_tokens = work->spec.tokenizer.special_tokens;
    const char *template = work->spec.data.chat_template;

    if (json_object_size(special_tokens) > 0 &&
        !(work->special_ids = tokenizer_bundle_add_special(work->tokenizer, special_tokens, error)))
        return false;
    if (!template || (tokenizer_borrow_chat_template(work->tokenizer, work->hub, template, error) &&
                      tokenizer_borrow_chat_tokens(work->tokenizer, work->hub, template, error)))
        return true;
    g_prefix_error(error, "data.chat_template: ");
    return false;
}

static const char *model_type_of(const Preparation *work, const json_t *stored)
{
    return json_get_string(work->spec.model.config, "model_type") ?: json_get_string(stored, "model_type");
}

static bool open_tokenizer(Preparation *work, const json_t *stored, GError **error)
{
    TokenizerUse use = {model_type_of(work, stored), work->spec.data.legacy_rows, json_get_int(stored, "vocab_size")};

    work->tokenizer = work->tokenizer_source.path ? tokenizer_folder_open_for(&work->tokenizer_source, use, error)
                                                  : tokenizer_bundle_open_for(TOKENIZER_BYTES, use, error);
    if (!work->tokenizer || !check_tokenizer_fits(work, stored, error))
        return false;
    FOR_EACH (char, note, work->tokenizer->notes)
        g_ptr_array_add(work->result->notes, g_strdup(note));
    work->first_added_token = work->tokenizer->written_size;
    return add_tokens_and_template(work, error);
}

void preparation_adopt_special_ids(const Preparation *work, json_t *config)
{
    static const char *const roles[] = {"bos_token", "eos_token", "pad_token"};
    /* RoBERTa counts its positions from its padding id, which must therefore stay, whatever the tokenizer pads with. */
    size_t count = G_N_ELEMENTS(roles) - (model_first_position(work->config) > 0);

    for (size_t i = 0; i < count; i++) {
        g_autofree char *key = g_strconcat(roles[i], "_id", NULL);

        json_object_set(config, key,
                        json_object_get(work->spec.model.config, key) ?: json_object_get(work->special_ids, roles[i]));
    }
}

/* An adapter's record comes first, wherever its base is now. Sets `stored` to NULL if there is only the spec's. */
static bool read_stored_config(const Preparation *work, json_t **stored, GError **error)
{
    const AdapterWork *adapter = &work->adapter;

    return (!work->model.path && !adapter_recorded_config(&adapter->start)) ||
           (*stored = adapter_folder_config(&adapter->start, &work->model, adapter->start_weights, error));
}

/*
 * Transformers gives a model the inputs that its tokenizer names. Pairs need their type ids, but a classifier without
 * token types would refuse them, or as GPT-2 does, take them for tokens.
 */
static void name_model_inputs(Preparation *work)
{
    bool has_types = model_token_types(work->config) > 0;

    if (has_types ? data_has_pairs(&work->spec.data) : objective_of(&work->spec)->has_labels)
        tokenizer_bundle_set(work->tokenizer, "model_input_names",
                             json_pack("[ss*s]", "input_ids", has_types ? "token_type_ids" : NULL, "attention_mask"));
}

/* Returns NULL if the configuration is accepted, whatever the tokenizer. */
static GError *fault_of_config(const Preparation *work, const json_t *stored, const json_t *overrides)
{
    GError *fault = NULL;

    json_decref(model_config_resolve_for(work->spec.task, stored, overrides, &(Vocabulary){1, UNSET}, &fault));
    return fault;
}

/* Whether the model itself is refused, for its type or as it is stored. Any other fault is a mistake in the spec. */
static bool is_refused_itself(const Preparation *work, const json_t *stored, const GError *fault)
{
    const char *type = model_type_of(work, stored);
    g_autoptr(GError) as_stored = stored ? fault_of_config(work, stored, NULL) : NULL;

    return fault && type && (!family_find(type) || (as_stored && g_str_equal(as_stored->message, fault->message)));
}

/* The manual is installed beside the schemas. */
static bool refuse_config(const Preparation *work, const json_t *stored, const GError *fault, GError **error)
{
    g_autofree char *link = sibling_program("schemas/../docs/commands.md"), *page = realpath(link, NULL);

    if (!is_refused_itself(work, stored, fault))
        return fail(error, fault->code, "model: %s", fault->message);
    return fail(error, fault->code,
                "model: %s. To train it with Transformers, run it as a \"command\": see \"A model that the engine "
                "refuses\" in %s",
                fault->message, page ?: "docs/commands.md");
}

static json_t *id_of_pad_token(const TokenizerBundle *tokenizer)
{
    g_autoptr(json_t) roles = tokenizer_bundle_template_variables(tokenizer);
    json_t *token;
    size_t index;

    json_array_foreach (tokenizer->added_tokens, index, token)
        if (json_equal(json_object_get(token, "content"), json_object_get(roles, "pad_token")))
            return json_object_get(token, "id");
    return NULL;
}

/* Transformers finds a row's last token by the model's pad_token_id, and pads with the tokenizer's pad_token. */
static void agree_on_padding(Preparation *work)
{
    json_t *stated = json_object_get(work->config, "pad_token_id"), *own = id_of_pad_token(work->tokenizer);
    json_int_t id = json_is_integer(stated) && json_integer_value(stated) >= 0 ? json_integer_value(stated)
                    : own                                                      ? json_integer_value(own)
                                                                               : work->tokenizer->end_of_text;
    json_t *token = json_object_get(tokenizer_bundle_added_token(work->tokenizer, (int32_t)id), "content");

    if (id != NO_TOKEN)
        json_object_set_new(work->config, "pad_token_id", json_integer(id));
    if (token && (!own || json_integer_value(own) != id))
        tokenizer_bundle_set(work->tokenizer, "pad_token", json_incref(token));
}

bool preparation_resolve_model(Preparation *work, GError **error)
{
    g_autoptr(json_t) stored = NULL;
    g_autoptr(GError) fault = NULL;

    if (!find_model(work, error) || !read_stored_config(work, &stored, error))
        return false;
    if (!find_tokenizer(work, error) || !open_tokenizer(work, stored, error)) {
        /* It would be no use to mend the tokenizer of a model that is refused too. */
        fault = fault_of_config(work, stored, work->spec.model.config);
        if (!is_refused_itself(work, stored, fault))
            return false;
        g_clear_error(error);
        return refuse_config(work, stored, fault, error);
    }

    int32_t end_of_text = work->tokenizer->end_of_text;
    Vocabulary vocabulary = {tokenizer_size(work->tokenizer->tokenizer), end_of_text == NO_TOKEN ? UNSET : end_of_text};

    work->config = model_config_resolve_for(work->spec.task, stored, work->spec.model.config, &vocabulary, &fault);
    if (!work->config)
        return refuse_config(work, stored, fault, error);
    work->stored_config = json_incref(stored);
    preparation_adopt_special_ids(work, work->config);
    name_model_inputs(work);
    if (pooling_of(model_family(work->config)->kind, work->config).takes_last)
        agree_on_padding(work);
    return objective_check_model(&work->spec, work->config, error);
}

bool preparation_fit_weights(Preparation *work, GError **error)
{
    /* An adapter's record has the vocabulary that it trained, which may have grown. */
    if (work->weights && !work->adapter.start.record)
        model_note_other_vocabulary(work->config, work->stored_config, (const char *const *)work->weights,
                                    work->result->notes);
    if (work->weights && objective_of(&work->spec)->has_labels)
        model_note_moved_labels(work->config, work->stored_config, work->result->notes);
    if (work->weights && objective_of(&work->spec)->has_labels && !work->adapter.start_weights)
        work->result->stored_labels = model_stored_label_count(work->config, (const char *const *)work->weights);
    return (!work->weights ||
            model_fit_weights(work->config, work->spec.model.config, (const char *const *)work->weights,
                              work->adapter.start_weights, work->result->notes, error)) &&
           adapter_work_resolve(&work->adapter, &work->spec, work->config, work->result, error);
}

/* The shape of a classifier's head may depend on the data, so its weights are fitted after that. */
bool preparation_find_weights(Preparation *work, GError **error)
{
    if (work->model.path && work->spec.model.init != INIT_RANDOM &&
        !(work->weights = model_folder_weights(&work->model, error)))
        return false;
    return objective_of(&work->spec)->has_labels || preparation_fit_weights(work, error);
}
