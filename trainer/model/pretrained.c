#include "trainer/model/pretrained.h"

#include "syncset/safetensors.h"
#include "trainer/model/config.h"

struct Pretrained {
    const char *optional_prefix;
    GPtrArray *files; /* of Safetensors */
};

typedef struct {
    const Safetensors *file;
    const StoredTensor *tensor; /* NULL if no file has it */
    size_t file_index;
} Location;

static Location locate(const Pretrained *pretrained, const Weight *weight)
{
    const char *prefix = pretrained->optional_prefix;
    const char *short_name = weight->name + (g_str_has_prefix(weight->name, prefix) ? strlen(prefix) : 0);

    for (size_t i = 0; i < pretrained->files->len; i++) {
        const Safetensors *file = g_ptr_array_index(pretrained->files, i);
        const StoredTensor *tensor = safetensors_find(file, weight->name) ?: safetensors_find(file, short_name);

        if (tensor)
            return (Location){file, tensor, i};
    }
    return (Location){0};
}

static bool shape_can_be_loaded(const Weight *weight, const StoredTensor *stored)
{
    if (weight->is_vector)
        return stored->dimensions == 1 && stored->shape[0] == weight->columns;
    if (stored->dimensions != 2 || stored->shape[0] == 0 || stored->shape[1] != weight->columns)
        return false;
    return stored->shape[0] == weight->rows || weight->row_meaning == ROWS_VOCABULARY ||
           (weight->row_meaning == ROWS_POSITIONS && stored->shape[0] > weight->rows);
}

static char *shape_text(const int64_t *shape, int dimensions)
{
    GString *text = g_string_new("[");

    for (int i = 0; i < dimensions; i++)
        g_string_append_printf(text, "%s%" G_GINT64_FORMAT, i ? ", " : "", shape[i]);
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

static bool check_weight(const Pretrained *pretrained, const Weight *weight, const char *const *paths, GError **error)
{
    static const char *const readable_types[] = {"F32", "BF16", "F16", NULL};
    Location found = locate(pretrained, weight);

    if (!found.tensor)
        return fail(error, SPIN_ERROR_INPUT,
                    "the model's files have no tensor \"%s\"; check model.config, or set model.init to random",
                    weight->name);
    if (!g_strv_contains(readable_types, found.tensor->dtype))
        return fail(error, SPIN_ERROR_INPUT, "%s: \"%s\" is %s; only F32, BF16 and F16 can be loaded",
                    paths[found.file_index], found.tensor->name, found.tensor->dtype);
    if (!shape_can_be_loaded(weight, found.tensor)) {
        int64_t shape[] = {weight->rows, weight->columns};
        g_autofree char *wanted = weight->is_vector ? shape_text(shape + 1, 1) : shape_text(shape, 2);
        g_autofree char *stored = shape_text(found.tensor->shape, found.tensor->dimensions);

        return fail(error, SPIN_ERROR_INPUT,
                    "%s: \"%s\" is %s, but the configuration needs %s; check model.config, or set model.init to random",
                    paths[found.file_index], found.tensor->name, stored, wanted);
    }
    return true;
}

Pretrained *pretrained_open(const Model *model, const char *const *paths, GError **error)
{
    g_autoptr(Pretrained) pretrained = g_new0(Pretrained, 1);

    pretrained->optional_prefix = model->family->optional_prefix;
    pretrained->files = g_ptr_array_new_with_free_func((GDestroyNotify)safetensors_close);
    for (const char *const *path = paths; *path; path++) {
        Safetensors *file = safetensors_open(*path, error);

        if (!file)
            return NULL;
        g_ptr_array_add(pretrained->files, file);
    }
    for (size_t i = 0; i < model->weights->len; i++)
        if (!check_weight(pretrained, model_weight(model, i), paths, error))
            return NULL;
    return g_steal_pointer(&pretrained);
}

void pretrained_close(Pretrained *pretrained)
{
    g_ptr_array_unref(pretrained->files);
    g_free(pretrained);
}

static bool read_mean_row(Location from, int64_t columns, float *mean, GError **error)
{
    g_autofree double *sums = g_new0(double, columns);
    int64_t rows = from.tensor->elements / columns;

    for (int64_t row = 0; row < rows; row++) {
        if (!safetensors_read(from.file, from.tensor, row * columns, columns, mean, error))
            return false;
        for (int64_t i = 0; i < columns; i++)
            sums[i] += mean[i];
    }
    for (int64_t i = 0; i < columns; i++)
        mean[i] = (float)(sums[i] / (double)rows);
    return true;
}

bool pretrained_read(const Pretrained *pretrained, const Weight *weight, int64_t first_row, int64_t rows, float *values,
                     GError **error)
{
    Location from = locate(pretrained, weight);
    int64_t columns = weight->columns;

    g_assert(from.tensor);
    int64_t stored = CLAMP(from.tensor->elements / columns - first_row, 0, rows);
    if (stored > 0 && !safetensors_read(from.file, from.tensor, first_row * columns, stored * columns, values, error))
        return false;

    float *first_added = values + stored * columns;
    if (stored < rows && !read_mean_row(from, columns, first_added, error))
        return false;
    for (int64_t row = stored + 1; row < rows; row++)
        memcpy(values + row * columns, first_added, columns * sizeof(float));
    return true;
}

bool model_check_weights(const json_t *config, const char *const *paths, GError **error)
{
    g_autoptr(Model) model = model_new(config);
    g_autoptr(Pretrained) pretrained = pretrained_open(model, paths, error);

    return pretrained != NULL;
}
