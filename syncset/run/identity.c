#include "syncset/run/identity.h"

#include "syncset/base/file_set.h"
#include "syncset/protocol/input_names.h"

/* Keys of an identity. They are stored in checkpoints, and shown to users. */
#define MODEL_CONFIG "model.config."
#define TOKENIZER "the tokenizer"
#define PRETRAINED_WEIGHTS "the pretrained weights"
#define LORA "lora"
#define LORA_RANK "lora.r"
#define LORA_TENSORS "the modules that lora trains"
#define LORA_TOKENS "lora.trainable_token_indices"
#define STARTING_ADAPTER "the adapter that it starts from"
#define BASE_SEED "args.seed, which drew the frozen weights"
#define TRAINING_DATA "the training data"
#define TEMPLATE_DATE "data.template_date"
#define ROW_RULES "the rules for rows"
#define MICRO_BATCH "args.per_device_train_batch_size"
#define ACCUMULATION "args.gradient_accumulation_steps"
#define BATCH_FIT "batch_fit"

const char *setting_name(const char *path)
{
    return g_str_has_prefix(path, "spec.train.") ? path + strlen("spec.train.")
           : g_str_has_prefix(path, "spec.")     ? path + strlen("spec.")
                                                 : path;
}

bool setting_divides_the_batch(const char *name)
{
    return g_str_equal(name, MICRO_BATCH) || g_str_equal(name, ACCUMULATION);
}

static void add_to_identity(const char *path, EditKind edit, json_t *value, void *identity)
{
    if (edit >= EDIT_EXPERIMENT && !g_str_has_suffix(path, "output_dir"))
        json_object_set(json_object_get(identity, edit == EDIT_MODEL ? "model" : "experiment"), setting_name(path),
                        value ?: json_null());
}

static json_t *make_default_identity(void)
{
    g_autoptr(json_t) json = json_pack("{s:{s:{}}}", "spec", "train");
    g_autoptr(SyncSet) spec = syncset_from_json(json);
    json_t *identity = json_pack("{s:{s:b, s:n}, s:{}}", "model", LORA, false, LORA_TOKENS, "experiment");

    fields_visit(syncset_fields, spec->json, add_to_identity, identity);
    return identity;
}

bool states_global_batch(const SyncSet *spec)
{
    return spec->train && spec->train->args.train_batch_size != UNSET;
}

static void add_adapter(json_t *identity, const AdapterSummary *adapter, const json_t *inputs)
{
    json_object_update_new(json_object_get(identity, "model"),
                           json_pack("{s:b, s:I, s:s, s:O?, s:O?, s:o}", LORA, true, LORA_RANK, (json_int_t)adapter->r,
                                     LORA_TENSORS, adapter->tensors, LORA_TOKENS, adapter->trained_tokens,
                                     STARTING_ADAPTER, json_object_get(inputs, INPUT_ADAPTER), BASE_SEED,
                                     adapter->base_seed == UNSET ? json_null() : json_integer(adapter->base_seed)));
    json_object_update_new(json_object_get(identity, "experiment"),
                           json_pack("{s:f, s:f, s:b, s:b}", "lora.lora_alpha", adapter->lora_alpha,
                                     "lora.lora_dropout", adapter->lora_dropout, "lora.use_rslora", adapter->use_rslora,
                                     "lora.init_lora_weights", adapter->is_gaussian));
}

/* The configuration goes in by its values: its file's bytes depend on the release and its JSON library. */
json_t *identity_new(const SyncSet *spec, const Plan *plan)
{
    json_t *inputs = plan->inputs, *weights = json_object(), *value;
    const char *name;

    FOR_FILES (file, inputs)
        if (g_str_has_prefix(file.name, INPUT_WEIGHTS "/"))
            json_object_set(weights, file.checksum, json_true());

    json_t *identity =
        json_pack("{s:{s:O?, s:o}, s:{s:O?}}", "model", TOKENIZER, json_object_get(inputs, INPUT_TOKENIZER),
                  PRETRAINED_WEIGHTS, weights, "experiment", TRAINING_DATA, json_object_get(inputs, INPUT_TRAIN));
    json_object_foreach (plan->config, name, value) {
        g_autofree char *key = g_strconcat(MODEL_CONFIG, name, NULL);

        json_object_set(json_object_get(identity, "model"), key, value);
    }
    fields_visit(syncset_fields, spec->json, add_to_identity, identity);
    json_object_update_new(
        json_object_get(identity, "experiment"),
        json_pack("{s:i, s:s*}", ROW_RULES, 2, TEMPLATE_DATE, plan->data ? plan->data->template_date : NULL));
    if (plan->adapter)
        add_adapter(identity, plan->adapter, inputs);
    if (plan->fit) {
        json_object_set_new(json_object_get(identity, "experiment"), MICRO_BATCH, json_integer(DEFAULT_MICRO_BATCH));
        json_object_set_new(identity, BATCH_FIT, batch_fit_encode(plan->fit));
    }
    if (states_global_batch(spec))
        json_object_update_new(json_object_get(identity, "experiment"),
                               json_pack("{s:n, s:n}", MICRO_BATCH, ACCUMULATION));
    return identity;
}

void add_setting_name(GPtrArray *names, const char *name)
{
    if (!g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
        g_ptr_array_add(names, g_strdup(name));
}

/* A key that only one has is of a later release than the other, which ran as the setting's default does. */
static bool parts_differ(const json_t *a, const json_t *b, const char *part, GPtrArray *names)
{
    g_autoptr(json_t) defaults = make_default_identity();
    g_autoptr(json_t) ours = json_copy(json_object_get(a, part)), theirs = json_copy(json_object_get(b, part));
    bool differ = false;
    const char *key;
    json_t *value;

    json_object_update_missing(ours, json_object_get(defaults, part));
    json_object_update_missing(theirs, json_object_get(defaults, part));
    json_object_foreach (ours, key, value) {
        const json_t *other = json_object_get(theirs, key);

        if (other && !json_equal(value, other)) {
            add_setting_name(names, key);
            differ = true;
        }
    }
    return differ;
}

EditKind identities_compare(const json_t *a, const json_t *b, GPtrArray *names)
{
    return parts_differ(a, b, "model", names)        ? EDIT_MODEL
           : parts_differ(a, b, "experiment", names) ? EDIT_EXPERIMENT
                                                     : EDIT_NONE;
}

bool identities_share_a_model(const json_t *a, const json_t *b)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

    /* An adapter means something only on its own base, which a checkpoint does not hold. */
    bool has_adapter =
        json_get_bool(json_object_get(a, "model"), LORA) || json_get_bool(json_object_get(b, "model"), LORA);

    parts_differ(a, b, "model", names);
    FOR_EACH (char, name, names)
        if (g_str_has_prefix(name, MODEL_CONFIG) || g_str_equal(name, TOKENIZER) ||
            (has_adapter && !g_str_equal(name, STARTING_ADAPTER)))
            return false;
    return json_object_get(a, "model");
}

bool identities_share_a_batch(const json_t *one, const json_t *other)
{
    static const char *const keys[] = {MICRO_BATCH, ACCUMULATION};
    const json_t *a = json_object_get(one, "experiment");
    const json_t *b = json_object_get(other, "experiment");

    return json_equal(json_object_get(a, keys[0]), json_object_get(b, keys[0])) &&
           json_equal(json_object_get(a, keys[1]), json_object_get(b, keys[1]));
}

bool identity_shares_auto_batch(const json_t *identity, const SyncSet *spec)
{
    const json_t *experiment = json_object_get(identity, "experiment");

    return !states_global_batch(spec) && json_get_int(experiment, MICRO_BATCH) == DEFAULT_MICRO_BATCH &&
           json_get_int(experiment, ACCUMULATION) == spec->train->args.gradient_accumulation_steps;
}

const char *identity_template_date(const json_t *identity)
{
    return json_get_string(json_object_get(identity, "experiment"), TEMPLATE_DATE);
}

BatchFit *identity_batch_fit(const json_t *identity)
{
    const json_t *fit = json_object_get(identity, BATCH_FIT);

    return fit ? batch_fit_decode(fit, NULL) : NULL;
}

const json_t *identity_trained_tokens(const json_t *identity)
{
    const json_t *model = json_object_get(identity, "model");

    return json_get_bool(model, LORA) ? json_object_get(model, LORA_TOKENS) : NULL;
}

bool identity_has_legacy_adapter(const json_t *earlier, const json_t *identity)
{
    const json_t *old = json_object_get(earlier, "model");
    const json_t *tokens = json_object_get(json_object_get(identity, "model"), LORA_TOKENS);

    return json_get_bool(old, LORA) && !json_object_get(old, LORA_TOKENS) && tokens && !json_is_null(tokens);
}

static bool differ_in(const json_t *a, const json_t *b, const char *part, const char *key)
{
    return !json_equal(json_object_get(json_object_get(a, part), key), json_object_get(json_object_get(b, part), key));
}

bool identity_is_of_first_release(const json_t *identity)
{
    return identity && !json_object_get(json_object_get(identity, "experiment"), ROW_RULES);
}

bool identity_has_legacy_rows(const json_t *earlier, const json_t *identity)
{
    return identity_is_of_first_release(earlier) && (differ_in(earlier, identity, "experiment", TRAINING_DATA) ||
                                                     differ_in(earlier, identity, "model", TOKENIZER));
}
