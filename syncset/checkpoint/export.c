/* Turns a checkpoint into a folder that Transformers or PEFT loads, a megabyte at a time. */
#include <stdio.h>

#include "syncset/base/file_set.h"
#include "syncset/base/files.h"
#include "syncset/checkpoint/internal.h"
#include "syncset/checkpoint/safetensors.h"

enum {
    RUN_ELEMENTS = 256 * 1024,
};

/* Transformers takes a folder with a config.json for a whole model, and would not look for an adapter's base. */
bool checkpoint_exports_file(const Checkpoint *checkpoint, const char *name)
{
    return !checkpoint_file_is_part(name) && !g_str_equal(name, REFERENCE_LOGPS) &&
           !(checkpoint_is_of_adapter(checkpoint) && g_str_equal(name, CHECKPOINT_MODEL_CONFIG));
}

static bool export_assets(const Checkpoint *checkpoint, const char *folder, GError **error)
{
    FOR_FILES (file, checkpoint->files) {
        g_autofree char *source = g_build_filename(checkpoint->path, file.name, NULL);
        g_autofree char *target = g_build_filename(folder, file.name, NULL);

        if (checkpoint_exports_file(checkpoint, file.name) && !g_str_equal(file.name, RUN_RECORD) &&
            !(checkpoints_keep_replaced(folder, file.name, &file, error) &&
              checkpoint_copy_asset(source, target, error)))
            return false;
    }
    return true;
}

static bool copy_tensor(CheckpointReader *reader, const StoredTensor *tensor, SafetensorsWriter *writer, GError **error)
{
    g_autofree float *values = g_new(float, MIN(tensor->elements, RUN_ELEMENTS));

    for (int64_t first = 0; first < tensor->elements; first += RUN_ELEMENTS) {
        int64_t count = MIN(tensor->elements - first, RUN_ELEMENTS);

        if (!checkpoint_read(reader, SECTION_WEIGHTS, tensor->name, first, count, values, error) ||
            !safetensors_writer_add(writer, values, count, error))
            return false;
    }
    return true;
}

static bool write_weights(const Checkpoint *checkpoint, CheckpointReader *reader, const char *path, Blob *blob,
                          GError **error)
{
    size_t count = json_array_size(checkpoint->tensors);
    g_autofree StoredTensor *tensors = g_new0(StoredTensor, count);

    for (size_t i = 0; i < count; i++)
        checkpoint_tensor_at(checkpoint, i, &tensors[i]);

    g_autoptr(SafetensorsWriter) writer = safetensors_writer_new(path, tensors, count, error);

    if (!writer)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!copy_tensor(reader, &tensors[i], writer, error))
            return false;
    return safetensors_writer_finish(writer, blob, error);
}

bool checkpoint_export(const Checkpoint *checkpoint, const char *folder, GError **error)
{
    if (!checkpoint_verify(checkpoint, error))
        return false;

    g_autoptr(CheckpointReader) reader = checkpoint_reader_new(checkpoint, error);
    g_autofree char *unfinished = g_build_filename(folder, "." CHECKPOINT_EXPORTED_WEIGHTS ".unfinished", NULL);
    const char *name = checkpoint_is_of_adapter(checkpoint) ? ADAPTER_WEIGHTS : CHECKPOINT_EXPORTED_WEIGHTS;
    g_autofree char *path = g_build_filename(folder, name, NULL);
    Blob blob;

    if (!reader || !make_folder(folder, error) || !write_weights(checkpoint, reader, unfinished, &blob, error) ||
        !checkpoints_keep_replaced(folder, name, &(FileEntry){.checksum = blob.checksum.hex, .bytes = blob.bytes},
                                   error) ||
        !export_assets(checkpoint, folder, error))
        return false;
    if (rename(unfinished, path) != 0)
        return fail_errno(error, "cannot replace %s", path);
    return sync_path(folder, error);
}
