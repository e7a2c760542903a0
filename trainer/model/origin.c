#include "trainer/model/origin.h"

#include "trainer/device/scalar.h"
#include "trainer/model/adapted_tables.h"
#include "trainer/model/module_names.h"
#include "trainer/ops/quantized.h"

#define COMPARED_AT_ONCE (1 << 18)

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

/* PEFT saves a table that has trained rows under the name of their wrapper. */
const StoredTensor *adapter_find_tensor(const Safetensors *adapter, const Weight *weight)
{
    if (!adapter)
        return NULL;

    g_autofree char *module = module_of(weight);
    g_autofree char *plain = g_strconcat(ADAPTER_KEY_PREFIX, weight->name, NULL);
    g_autofree char *wrapped = g_strconcat(ADAPTER_KEY_PREFIX, module, ".token_adapter.base_layer.weight", NULL);
    return safetensors_find(adapter, weight->adapter_key ?: plain) ?: safetensors_find(adapter, wrapped);
}

/* Tokens may have been added since the adapter was saved, and they come last. */
static bool may_have_fewer_rows(const Weight *weight)
{
    return weight->row_meaning == ROWS_VOCABULARY || weight_is_trained_rows(weight);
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
    return (stored->dimensions == (weight->is_vector ? 1 : 2) &&
            stored->shape[stored->dimensions - 1] == weight->columns &&
            (stored->elements == weight_elements(weight) ||
             (stored->elements < weight_elements(weight) && may_have_fewer_rows(weight)))) ||
           fail(error, SPIN_ERROR_INPUT,
                "%s: \"%s\" is not %" G_GINT64_FORMAT " × %" G_GINT64_FORMAT ": it is of another model%s", path,
                stored->name, weight->rows, weight->columns, weight->is_low_rank ? ", or has another r" : "");
}

/* Where PEFT saves the embeddings, it saves the head that is tied to them too. */
static bool is_tied_copy(const Safetensors *adapter, const Model *model, const char *key)
{
    return g_regex_match_simple("\\A" ADAPTER_KEY_PREFIX OUTPUT_HEAD "\\.(weight\\z|token_adapter\\.)", key, 0, 0) &&
           adapter_find_tensor(adapter, model_tokens(model));
}

/* PEFT also saves the biases and the grown tables among `modules_to_save` by their names inside its wrapper. */
static bool is_wrapped_copy(const Safetensors *adapter, const char *key)
{
    g_autoptr(GRegex) wrapper = g_regex_new("\\.(original_module|modules_to_save(\\.default)?)(?=\\.)", 0, 0, NULL);
    g_autofree char *plain = g_regex_replace_literal(wrapper, key, -1, 0, "", 0, NULL);

    return plain && !g_str_equal(plain, key) && safetensors_find(adapter, plain);
}

bool origin_add_adapter(Origin *origin, const Model *model, const char *path, GError **error)
{
    g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
    g_autoptr(GError) fault = NULL;

    origin->adapter = safetensors_open(path, &fault);
    if (!origin->adapter)
        return fail(error, SPIN_ERROR_INPUT, "%s", fault->message);
    for (size_t i = 0; i < model->weights->len; i++) {
        const StoredTensor *stored = adapter_find_tensor(origin->adapter, model_weight(model, i));

        if (!check_adapter_holds(model_weight(model, i), stored, path, error))
            return false;
        g_hash_table_add(used, (void *)stored);
    }
    for (size_t i = 0; i < safetensors_count(origin->adapter); i++) {
        const StoredTensor *stored = safetensors_at(origin->adapter, i);

        if (!g_hash_table_contains(used, stored) && !is_tied_copy(origin->adapter, model, stored->name) &&
            !is_wrapped_copy(origin->adapter, stored->name))
            return fail(error, SPIN_ERROR_INPUT,
                        "%s holds \"%s\", which has no place: it is of another model, or has other targets", path,
                        stored->name);
    }
    return true;
}

/* A head may be the base's, and releases of PEFT have left out biases that they trained. */
bool origin_check_is_in_adapter(const Origin *origin, const Weight *weight, const char *path, GError **error)
{
    const StoredTensor *stored = adapter_find_tensor(origin->adapter, weight);

    if (weight_is_trained_rows(weight))
        return (stored && stored->shape[0] == weight->rows) ||
               fail(error, SPIN_ERROR_INPUT,
                    "%s has no tensor \"%s\" with a row for each of the trainable_token_indices beside it", path,
                    weight->adapter_key);
    return stored || weight->is_frozen || weight->is_task_head || g_str_has_suffix(weight->name, ".bias") ||
           fail(error, SPIN_ERROR_INPUT, "%s has no tensor \"%s\", though the modules_to_save beside it take that in",
                path, weight->adapter_key);
}

bool origin_base_holds(const Origin *origin, const Weight *weight)
{
    return origin->pretrained && pretrained_has(origin->pretrained, weight->copy_of ?: weight);
}

bool origin_holds(const Origin *origin, const Weight *weight)
{
    return (origin->checkpoint && !weight->is_frozen) || adapter_find_tensor(origin->adapter, weight) ||
           origin_base_holds(origin, weight);
}

bool origin_add_checkpoint(Origin *origin, const Model *model, const Checkpoint *checkpoint, GError **error)
{
    g_autoptr(json_t) tensors = model_describe_weights(model), stored = json_deep_copy(checkpoint->tensors);

    for (size_t i = 0; i < json_array_size(stored); i++)
        json_object_del(json_array_get(stored, i), CHECKPOINT_MOMENT_BITS);
    if (!json_equal(tensors, stored))
        return fail(error, SPIN_ERROR_INPUT, "it holds a model of another shape");
    origin->checkpoint = checkpoint_reader_new(checkpoint, error);
    return origin->checkpoint != NULL;
}

/* Draws again each value that lies past the cutoff, from numbers of that element's own. */
static void truncate_normal(const Weight *weight, RandomKey key, int64_t first, int64_t count, float *values)
{
    for (int64_t i = 0; i < count; i++)
        for (uint32_t try = 0; fabsf(values[i] - weight->mean) > weight->cutoff * weight->deviation; try++)
            values[i] = weight->mean + weight->deviation * random_normal(random_derive(key, first + i), try);
}

static void draw(const Origin *origin, Device *host, const Weight *weight, int64_t first, int64_t count, float *values)
{
    int64_t seed = weight->is_low_rank ? origin->adapter_seed : origin->base_seed;
    RandomKey key = random_derive(random_root(seed, RANDOM_WEIGHTS), weight->index);

    if (weight->uniform_bound == 0) {
        host->kernels->fill_normal(host, &(FillNormalArgs){values, count, key, weight->mean, weight->deviation, first});
        if (weight->cutoff > 0)
            truncate_normal(weight, random_derive(key, UINT64_MAX), first, count, values);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(int32_t)random_derive(key, first + i) * 0x1p-31F * weight->uniform_bound;
}

static bool read_base(const Origin *origin, Device *host, const Weight *weight, int64_t first_row, int64_t rows,
                      float *values, GError **error)
{
    if (origin_base_holds(origin, weight))
        return pretrained_read(origin->pretrained, weight, first_row, rows, values, error);
    draw(origin, host, weight, first_row * weight->columns, rows * weight->columns, values);
    if (weight->has_padding_row && weight->padding_row >= first_row && weight->padding_row < first_row + rows)
        memset(values + (weight->padding_row - first_row) * weight->columns, 0, weight->columns * sizeof(float));
    return true;
}

/* Trained rows start as those that they replace. */
static bool read_replaced_rows(const Origin *origin, Device *host, const Weight *table, int64_t first_row, int64_t rows,
                               float *values, GError **error)
{
    const int32_t *ids = table->trained_rows.ids + first_row;

    for (int64_t row = 0, count; row < rows; row += count) {
        count = count_consecutive(ids, row, rows);
        if (!origin_read(origin, host, table, ids[row], count, values + row * table->columns, error))
            return false;
    }
    return true;
}

bool origin_read(const Origin *origin, Device *host, const Weight *weight, int64_t first_row, int64_t rows,
                 float *values, GError **error)
{
    const StoredTensor *stored = adapter_find_tensor(origin->adapter, weight);
    int64_t columns = weight->columns, held = stored ? CLAMP(stored->elements / columns - first_row, 0, rows) : 0;

    if (origin->checkpoint && !weight->is_frozen)
        return checkpoint_read(origin->checkpoint, SECTION_WEIGHTS, weight_saved_name(weight), first_row * columns,
                               rows * columns, values, error);
    if (held > 0 && !safetensors_read(origin->adapter, stored, first_row * columns, held * columns, values, error))
        return false;
    return held == rows ||
           (weight_is_trained_rows(weight) ? read_replaced_rows : read_base)(
               origin, host, weight->copy_of ?: weight, first_row + held, rows - held, values + held * columns, error);
}

typedef struct {
    const Origin *origin;
    Device *host;
    const Weight *weight;
} RowSource;

static bool read_rows(const void *context, int64_t first_row, int64_t rows, float *values, GError **error)
{
    const RowSource *source = context;

    return origin_read(source->origin, source->host, source->weight, first_row, rows, values, error);
}

float *origin_quantize(const Origin *origin, Device *host, const Weight *weight, GError **error)
{
    return quantize_weight(weight, read_rows, &(RowSource){origin, host, weight}, error);
}

bool origin_adapter_changes(const Origin *origin, const Weight *weight, bool *changes, GError **error)
{
    const StoredTensor *stored = adapter_find_tensor(origin->adapter, weight);

    *changes = stored && !origin_base_holds(origin, weight);
    if (!stored || *changes)
        return true;

    const TrainedRows *trained = &weight->trained_rows;
    int64_t columns = weight->columns, end = stored->elements / columns, at_once = MAX(COMPARED_AT_ONCE / columns, 1);
    g_autofree float *ours = g_new(float, at_once *columns), *bases = g_new(float, at_once *columns);
    g_autofree bool *is_trained = g_new0(bool, weight->rows);

    for (int64_t i = 0; trained->values && i < trained->values->rows; i++)
        is_trained[trained->ids[i]] = true;
    for (int64_t first = 0; first < end && !*changes; first += at_once) {
        int64_t rows = MIN(at_once, end - first);

        if (!safetensors_read(origin->adapter, stored, first * columns, rows * columns, ours, error) ||
            !pretrained_read(origin->pretrained, weight->copy_of ?: weight, first, rows, bases, error))
            return false;
        for (int64_t i = 0; i < rows * columns; i++)
            *changes |= ours[i] != bases[i] && !is_trained[first + i / columns];
    }
    return true;
}
