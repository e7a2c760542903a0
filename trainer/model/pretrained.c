#include "trainer/model/pretrained.h"

#include "syncset/checkpoint/safetensors.h"
#include "trainer/model/adapter.h"
#include "trainer/model/families/declare.h"
#include "trainer/model/module_names.h"

#define WAY_OUT "in a spec, check model.config, or set model.init to random"
#define COMPARED_AT_ONCE (1 << 16)

struct Pretrained {
    const Family *family;
    bool is_tied; /* then the files may have the embeddings under the head's name */
    GStrv paths;
    GPtrArray *files; /* of Safetensors */
};

typedef struct {
    const Safetensors *file;
    const StoredTensor *tensor; /* NULL if no file has it */
    const char *path;
} Location;

static Location find_name(const Pretrained *pretrained, const char *name)
{
    const char *prefix = pretrained->family->optional_prefix ?: "";
    const char *short_name = name + (g_str_has_prefix(name, prefix) ? strlen(prefix) : 0);
    /* A model for images too has its language model under one of these two names. */
    g_autofree char *nested = g_strconcat("language_model.", name, NULL);
    g_autofree char *short_nested = g_strconcat(prefix, "language_model.", short_name, NULL);
    const char *const names[] = {name, short_name, nested, short_nested};

    for (size_t i = 0; i < pretrained->files->len; i++)
        for (size_t k = 0; k < G_N_ELEMENTS(names); k++) {
            const Safetensors *file = g_ptr_array_index(pretrained->files, i);
            const StoredTensor *tensor = safetensors_find(file, names[k]);

            if (tensor)
                return (Location){file, tensor, pretrained->paths[i]};
        }
    return (Location){0};
}

static Location locate(const Pretrained *pretrained, const Weight *weight)
{
    Location found = find_name(pretrained, weight->name);

    for (const OtherName *other = pretrained->family->other_names; !found.tensor && other && other->ours; other++)
        if (g_str_has_suffix(weight->name, other->ours)) {
            int kept = (int)(strlen(weight->name) - strlen(other->ours));
            g_autofree char *name = g_strdup_printf("%.*s%s", kept, weight->name, other->theirs);

            found = find_name(pretrained, name);
        }
    if (!found.tensor && pretrained->is_tied && weight->row_meaning == ROWS_VOCABULARY)
        found = find_name(pretrained, LANGUAGE_HEAD);
    return found;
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

/* Whether the weight is of a layer that may start at random, and does: the files have none, or a head of another size.
 */
static bool is_new(const Pretrained *pretrained, const Weight *weight)
{
    g_autofree char *layer = g_strndup(weight->name, strrchr(weight->name, '.') - weight->name);
    const char *optional = pretrained->family->optional_module;

    if (!weight->is_task_head && !(optional && lies_in(layer, optional)))
        return false;

    g_autofree char *matrix_name = g_strconcat(layer, ".weight", NULL), *bias_name = g_strconcat(layer, ".bias", NULL);
    const StoredTensor *matrix = find_name(pretrained, matrix_name).tensor;

    if (!matrix)
        return !find_name(pretrained, bias_name).tensor;
    return weight->is_task_head && matrix->dimensions == 2 &&
           matrix->shape[0] != (weight->is_vector ? weight->columns : weight->rows);
}

bool pretrained_has(const Pretrained *pretrained, const Weight *weight)
{
    return !is_new(pretrained, weight) && locate(pretrained, weight).tensor;
}

int64_t pretrained_rows(const Pretrained *pretrained, const Weight *weight)
{
    return MIN(locate(pretrained, weight).tensor->elements / weight->columns, weight->rows);
}

static bool check_weight(const Pretrained *pretrained, const Weight *weight, GError **error)
{
    static const char *const readable_types[] = {"F32", "BF16", "F16", NULL};
    Location found = locate(pretrained, weight);

    if (!found.tensor && pretrained->files->len == 1)
        return fail(error, SPIN_ERROR_INPUT, "%s has no tensor \"%s\"; " WAY_OUT, pretrained->paths[0], weight->name);
    if (!found.tensor)
        return fail(error, SPIN_ERROR_INPUT, "%s and the other shards have no tensor \"%s\"; " WAY_OUT,
                    pretrained->paths[0], weight->name);
    if (!g_strv_contains(readable_types, found.tensor->dtype))
        return fail(
            error, SPIN_ERROR_INPUT,
            "%s: \"%s\" is %s; only F32, BF16 and F16 can be loaded, so use the model as it was before quantizing",
            found.path, found.tensor->name, found.tensor->dtype);
    if (!shape_can_be_loaded(weight, found.tensor)) {
        int64_t shape[] = {weight->rows, weight->columns};
        g_autofree char *wanted = weight->is_vector ? shape_text(shape + 1, 1) : shape_text(shape, 2);
        g_autofree char *stored = shape_text(found.tensor->shape, found.tensor->dimensions);

        return fail(error, SPIN_ERROR_INPUT, "%s: \"%s\" is %s, but the configuration needs %s; " WAY_OUT, found.path,
                    found.tensor->name, stored, wanted);
    }
    return true;
}

Pretrained *pretrained_open(const Model *model, const char *const *paths, GError **error)
{
    g_autoptr(Pretrained) pretrained = g_new0(Pretrained, 1);

    pretrained->family = model->family;
    pretrained->is_tied = true;
    for (size_t i = 0; i < model->weights->len; i++)
        pretrained->is_tied &= !g_str_equal(model_weight(model, i)->name, LANGUAGE_HEAD);
    pretrained->paths = g_strdupv((char **)paths);
    pretrained->files = g_ptr_array_new_with_free_func((GDestroyNotify)safetensors_close);
    for (const char *const *path = paths; *path; path++) {
        Safetensors *file = safetensors_open(*path, error);

        if (!file)
            return NULL;
        g_ptr_array_add(pretrained->files, file);
    }
    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);

        if (!is_new(pretrained, weight) && !check_weight(pretrained, weight, error))
            return NULL;
    }
    return g_steal_pointer(&pretrained);
}

void pretrained_close(Pretrained *pretrained)
{
    g_ptr_array_unref(pretrained->files);
    g_strfreev(pretrained->paths);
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

/* What `apply` finds out. */

static bool compare(Location a, Location b, bool *differ, GError **error)
{
    g_autofree float *values = g_new(float, 2 * COMPARED_AT_ONCE);
    float *others = values + COMPARED_AT_ONCE;

    *differ = a.tensor->elements != b.tensor->elements;
    for (int64_t first = 0; !*differ && first < a.tensor->elements; first += COMPARED_AT_ONCE) {
        int64_t count = MIN(COMPARED_AT_ONCE, a.tensor->elements - first);

        if (!safetensors_read(a.file, a.tensor, first, count, values, error) ||
            !safetensors_read(b.file, b.tensor, first, count, others, error))
            return false;
        for (int64_t i = 0; i < count; i++)
            *differ |= values[i] != others[i];
    }
    return true;
}

/* Every family declares its tokens' table first. */
static bool has_head_of_its_own(const Pretrained *pretrained, const Model *model, bool *has, GError **error)
{
    Location head = find_name(pretrained, LANGUAGE_HEAD), tokens = locate(pretrained, model_weight(model, 0));

    *has = false;
    return model->kind->is_classifier || !pretrained->is_tied || !head.tensor || head.tensor == tokens.tensor ||
           compare(head, tokens, has, error);
}

static void note_new_layers(const Pretrained *pretrained, const Model *model, const char *adapter_path,
                            GPtrArray *notes)
{
    g_autoptr(Safetensors) adapter = adapter_path ? safetensors_open(adapter_path, NULL) : NULL;

    for (size_t i = 0; i < model->weights->len; i++) {
        const Weight *weight = model_weight(model, i);
        g_autofree char *key = g_strconcat(ADAPTER_KEY_PREFIX, weight->name, NULL);

        if (weight->is_vector || !is_new(pretrained, weight) || (adapter && safetensors_find(adapter, key)))
            continue;

        const StoredTensor *stored = locate(pretrained, weight).tensor;
        int layer_length = (int)(strrchr(weight->name, '.') - weight->name);
        g_autofree char *reason =
            stored ? g_strdup_printf("the stored one has %" G_GINT64_FORMAT " labels, not %" G_GINT64_FORMAT,
                                     stored->shape[0], weight->rows)
                   : g_strdup("the stored model has none");

        g_ptr_array_add(
            notes, g_strdup_printf("model: %.*s starts at random, because %s", layer_length, weight->name, reason));
    }
}

static bool is_leftover(const Family *family, const char *name)
{
    for (const char *const *pattern = family->leftovers; pattern && *pattern; pattern++)
        if (g_pattern_match_simple(*pattern, name))
            return true;
    return false;
}

/* They show a configuration with fewer layers or biases than the model had. */
static void note_unused(const Pretrained *pretrained, const Model *model, bool head_is_unused, GPtrArray *notes)
{
    g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
    const char *example = NULL;
    size_t count = 0;

    for (size_t i = 0; i < model->weights->len; i++)
        g_hash_table_add(used, (void *)locate(pretrained, model_weight(model, i)).tensor);
    if (!head_is_unused)
        g_hash_table_add(used, (void *)find_name(pretrained, LANGUAGE_HEAD).tensor);
    for (size_t i = 0; i < pretrained->files->len; i++) {
        const Safetensors *file = g_ptr_array_index(pretrained->files, i);

        for (size_t k = 0; k < safetensors_count(file); k++) {
            const StoredTensor *tensor = safetensors_at(file, k);

            if (!g_hash_table_contains(used, tensor) && !is_leftover(model->family, tensor->name) && count++ == 0)
                example = tensor->name;
        }
    }
    if (example)
        g_ptr_array_add(
            notes, g_strdup_printf("model: the configuration has no use for %zu of the stored tensors, such as \"%s\"",
                                   count, example));
}

bool model_fit_weights(json_t *config, const json_t *overrides, const char *const *paths, const char *adapter_path,
                       GPtrArray *notes, GError **error)
{
    g_autoptr(Model) model = model_new(config);
    g_autoptr(Pretrained) pretrained = pretrained_open(model, paths, error);
    bool has_own_head = false;

    if (!pretrained || !has_head_of_its_own(pretrained, model, &has_own_head, error))
        return false;
    if (has_own_head && json_get_bool(config, "tie_word_embeddings") && !model->family->stays_tied &&
        !json_object_get(overrides, "tie_word_embeddings")) {
        json_object_set_new(config, "tie_word_embeddings", json_false());
        g_ptr_array_add(
            notes, g_strdup("model: the stored " LANGUAGE_HEAD " differs from the embeddings, so they are not tied"));
        return model_fit_weights(config, overrides, paths, adapter_path, notes, error);
    }
    note_new_layers(pretrained, model, adapter_path, notes);
    note_unused(pretrained, model, has_own_head, notes);
    return true;
}

/* Every classifier declares the layer that gives its logits last. */
int64_t model_stored_label_count(const json_t *config, const char *const *paths)
{
    g_autoptr(Model) model = model_new(config);
    g_autoptr(Pretrained) pretrained = pretrained_open(model, paths, NULL);
    const Weight *last = model_weight(model, model->weights->len - 1);
    const StoredTensor *stored = pretrained && last->is_task_head ? locate(pretrained, last).tensor : NULL;

    return stored ? stored->shape[0] : 0;
}

void model_note_other_vocabulary(const json_t *config, const json_t *stored, const char *const *paths, GPtrArray *notes)
{
    g_autoptr(Model) model = model_new(config);
    g_autoptr(Pretrained) pretrained = pretrained_open(model, paths, NULL);
    const StoredTensor *table = pretrained ? locate(pretrained, model_weight(model, 0)).tensor : NULL;
    int64_t stated = json_get_int(stored, "vocab_size");

    if (table && stated > 0 && table->shape[0] != stated)
        g_ptr_array_add(notes, g_strdup_printf("model: config.json has a vocab_size of %" G_GINT64_FORMAT
                                               ", but the weights beside it have %" G_GINT64_FORMAT
                                               " embeddings, so one of them may be of another model; %s",
                                               stated, table->shape[0],
                                               table->shape[0] < stated ? "the missing ones start at the mean row"
                                                                        : "the first are taken"));
}
