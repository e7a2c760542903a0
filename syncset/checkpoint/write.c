/* Stages a checkpoint's parts and assets, and names them. */
#include <inttypes.h>
#include <string.h>

#include "syncset/base/files.h"
#include "syncset/checkpoint/internal.h"
#include "syncset/checkpoint/safetensors.h"

bool checkpoint_file_is_part(const char *name)
{
    return g_str_has_prefix(name, "part-") && g_str_has_suffix(name, ".safetensors");
}

bool checkpoint_file_name_is_allowed(const char *name)
{
    static const char *const taken[] = {
        "", ".", "..", CHECKPOINT_MANIFEST, CHECKPOINT_EXPORTED_WEIGHTS, ADAPTER_WEIGHTS, NULL};

    return !strchr(name, '/') && !g_strv_contains(taken, name);
}

static const struct {
    const char *name, *dtype;
    int weights_per_element;
} sections[N_SECTIONS] = {
    [SECTION_WEIGHTS] = {"weights", "F32", 1},
    [SECTION_EXP_AVG] = {"exp_avg", "F32", 1},
    [SECTION_EXP_AVG_SQ] = {"exp_avg_sq", "F32", 1},
    [SECTION_EXP_AVG_ABSMAX] = {"exp_avg_absmax", "F32", CHECKPOINT_MOMENT_BLOCK},
    [SECTION_EXP_AVG_SQ_ABSMAX] = {"exp_avg_sq_absmax", "F32", CHECKPOINT_MOMENT_BLOCK},
    [SECTION_EXP_AVG_CODES] = {"exp_avg_codes", "U8", 1},
    [SECTION_EXP_AVG_SQ_CODES] = {"exp_avg_sq_codes", "U8", 1},
};

const char *section_dtype(Section section)
{
    return sections[section].dtype;
}

int64_t section_length(Section section, int64_t weights)
{
    return (weights + sections[section].weights_per_element - 1) / sections[section].weights_per_element;
}

int64_t section_bytes(Section section, int64_t weights)
{
    return section_length(section, weights) * safetensors_element_bytes(section_dtype(section));
}

char *checkpoint_tensor_key(Section section, const char *tensor)
{
    return g_strconcat(sections[section].name, ":", tensor, NULL);
}

static SafetensorsWriter *begin_part(const char *path, const TensorSlice *slices, size_t n_slices, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_autofree StoredTensor *stored = g_new0(StoredTensor, n_slices);

    for (size_t i = 0; i < n_slices; i++) {
        if (slices[i].count == 0)
            continue;

        g_autofree char *key = checkpoint_tensor_key(slices[i].section, slices[i].tensor);
        char *name = g_strdup_printf("%s:%" PRId64, key, slices[i].first);

        stored[names->len] =
            (StoredTensor){name, section_dtype(slices[i].section), .dimensions = 1, .shape = {slices[i].count}};
        g_ptr_array_add(names, name);
    }
    return safetensors_writer_new_as(NULL, path, stored, names->len, error);
}

bool checkpoint_write_part(const char *folder, int part, int parts, const TensorSlice *slices, size_t n_slices,
                           json_t *files, GError **error)
{
    g_assert(part >= 0 && part < parts);
    if (!make_folder(folder, error))
        return false;

    g_autofree char *name = g_strdup_printf("part-%05d-of-%05d.safetensors", part, parts);
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(SafetensorsWriter) writer = begin_part(path, slices, n_slices, error);
    Blob blob;

    if (!writer)
        return false;
    for (size_t i = 0; i < n_slices; i++)
        if (!safetensors_writer_add_bytes(writer, slices[i].values,
                                          slices[i].count * safetensors_element_bytes(section_dtype(slices[i].section)),
                                          error))
            return false;
    if (!safetensors_writer_finish(writer, &blob, error))
        return false;
    json_object_set_new(files, name, blob_to_json(&blob));
    return true;
}

bool checkpoint_copy_asset(const char *source, const char *target, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autofree char *content = NULL;
    size_t bytes;

    return (g_file_get_contents(source, &content, &bytes, &cause) &&
            g_file_set_contents_full(target, content, (gssize)bytes,
                                     G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0666, &cause)) ||
           fail(error, SPIN_ERROR_SYSTEM, "cannot write %s: %s", target, cause->message);
}

bool checkpoint_write_asset(const char *folder, const char *name, const char *source, json_t *files, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    Blob blob;

    if (!checkpoint_file_name_is_allowed(name) || checkpoint_file_is_part(name))
        return fail(error, SPIN_ERROR_INPUT, "a checkpoint cannot hold an asset named \"%s\"", name);
    if (!make_folder(folder, error) || !checkpoint_copy_asset(source, path, error) || !blob_of_file(path, &blob, error))
        return false;
    json_object_set_new(files, name, blob_to_json(&blob));
    return true;
}
