#include "trainer/model/origin.h"

#include "trainer/model/adapter.h"
#include "trainer/model/declare.h"

void origin_clear(Origin *origin)
{
    g_clear_pointer(&origin->checkpoint, checkpoint_reader_free);
    g_clear_pointer(&origin->adapter, safetensors_close);
    g_clear_pointer(&origin->pretrained, pretrained_close);
}

bool origin_add_base(Origin *origin, const json_t *config, const char *const *paths, GError **error)
{
    if (!paths || !paths[0])
        return true;

    g_autoptr(Model) base = model_new(config);
    origin->pretrained = pretrained_open(base, paths, error);
    return origin->pretrained != NULL;
}

static bool check_adapter_holds(const Weight *weight, const StoredTensor *stored, const char *path, GError **error)
{
    static const char *const readable_types[] = {"F32", "BF16", "F16", NULL};

    if (!stored)
        return !weight->is_low_rank ||
               fail(error, SPIN_ERROR_INPUT, "%s has no tensor \"%s\": it is of another model, or has other targets",
                    path, weight->adapter_key);
    if (!g_strv_contains(readable_types, stored->dtype))
        return fail(error, SPIN_ERROR_INPUT, "%s: \"%s\" is %s; only F32, BF16 and F16 can be loaded", path,
                    stored->name, stored->dtype);
    return (stored->dimensions == (weight->is_vector ? 1 : 2) && stored->elements == weight_elements(weight) &&
            stored->shape[stored->dimensions - 1] == weight->columns) ||
           fail(error, SPIN_ERROR_INPUT,
                "%s: \"%s\" is not %" G_GINT64_FORMAT " × %" G_GINT64_FORMAT ": it is of another model%s", path,
                stored->name, weight->rows, weight->columns, weight->is_low_rank ? ", or has another r" : "");
}

/* Where PEFT saves a grown table of embeddings, it saves the head that is tied to it too. */
static bool is_tied_copy(const char *key, bool has_frozen_table)
{
    return has_frozen_table && g_str_equal(key, ADAPTER_KEY_PREFIX LANGUAGE_HEAD);
}

/* With bias "all", PEFT also saves the biases of modules_to_save by their names inside its wrapper. */
static bool is_wrapped_copy(const Safetensors *adapter, const char *key)
{
    g_autoptr(GRegex) wrapper =
        g_regex_new("\\.(original_module|modules_to_save(\\.default)?)(?=\\.(.*\\.)?bias$)", 0, 0, NULL);
    g_autofree char *plain = g_regex_replace_literal(wrapper, key, -1, 0, "", 0, NULL);

    return plain && !g_str_equal(plain, key) && safetensors_find(adapter, plain);
}

bool origin_add_adapter(Origin *origin, const Model *model, const char *path, GError **error)
{
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GError) fault = NULL;
    bool has_frozen_table = false;

    origin->adapter = safetensors_open(path, &fault);
    if (!origin->adapter)
        return fail(error, SPIN_ERROR_INPUT, "%s", fault->message);
    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);
        const StoredTensor *stored = safetensors_find(origin->adapter, weight->adapter_key);

        if (!check_adapter_holds(weight, stored, path, error))
            return false;
        has_frozen_table |= stored && weight->is_frozen && weight->row_meaning == ROWS_VOCABULARY;
        g_hash_table_add(known, weight->adapter_key);
    }
    for (size_t i = 0; i < safetensors_count(origin->adapter); i++) {
        const char *key = safetensors_at(origin->adapter, i)->name;

        if (!g_hash_table_contains(known, key) && !is_tied_copy(key, has_frozen_table) &&
            !is_wrapped_copy(origin->adapter, key))
            return fail(error, SPIN_ERROR_INPUT,
                        "%s holds \"%s\", which has no place: it is of another model, or has other targets", path, key);
    }
    return true;
}

/* A head may be the base's, and releases of PEFT have left out biases that they trained. */
bool origin_check_is_in_adapter(const Origin *origin, const Weight *weight, const char *path, GError **error)
{
    return weight->is_frozen || weight->is_task_head || g_str_has_suffix(weight->name, ".bias") ||
           safetensors_find(origin->adapter, weight->adapter_key) ||
           fail(error, SPIN_ERROR_INPUT, "%s has no tensor \"%s\", though the modules_to_save beside it take that in",
                path, weight->adapter_key);
}

bool origin_holds(const Origin *origin, const Weight *weight)
{
    return (origin->checkpoint && !weight->is_frozen) ||
           (origin->adapter && safetensors_find(origin->adapter, weight->adapter_key)) ||
           (origin->pretrained && pretrained_has(origin->pretrained, weight));
}

bool origin_add_checkpoint(Origin *origin, const Model *model, const Checkpoint *checkpoint, GError **error)
{
    g_autoptr(json_t) tensors = model_describe_weights(model);

    if (!json_equal(tensors, checkpoint->tensors))
        return fail(error, SPIN_ERROR_INPUT, "it holds a model of another shape");
    origin->checkpoint = checkpoint_reader_new(checkpoint, error);
    return origin->checkpoint != NULL;
}

static void draw(const Origin *origin, Device *host, const Weight *weight, int64_t first, int64_t count, float *values)
{
    int64_t seed = weight->is_low_rank ? origin->adapter_seed : origin->base_seed;
    RandomKey key = random_derive(random_root(seed, RANDOM_WEIGHTS), weight->index);

    if (weight->uniform_bound == 0) {
        host->kernels->fill_normal(host, &(FillNormalArgs){values, count, key, weight->mean, weight->deviation, first});
        return;
    }
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(int32_t)random_derive(key, first + i) * 0x1p-31F * weight->uniform_bound;
}

bool origin_read(const Origin *origin, Device *host, const Weight *weight, int64_t first_row, int64_t rows,
                 float *values, GError **error)
{
    const StoredTensor *stored = origin->adapter ? safetensors_find(origin->adapter, weight->adapter_key) : NULL;
    int64_t first = first_row * weight->columns, count = rows * weight->columns;

    if (origin->checkpoint && !weight->is_frozen)
        return checkpoint_read(origin->checkpoint, SECTION_WEIGHTS, weight_saved_name(weight), first, count, values,
                               error);
    if (stored)
        return safetensors_read(origin->adapter, stored, first, count, values, error);
    if (origin->pretrained && pretrained_has(origin->pretrained, weight))
        return pretrained_read(origin->pretrained, weight, first_row, rows, values, error);
    draw(origin, host, weight, first, count, values);
    if (weight->has_padding_row && weight->padding_row >= first_row && weight->padding_row < first_row + rows)
        memset(values + (weight->padding_row - first_row) * weight->columns, 0, weight->columns * sizeof(float));
    return true;
}
