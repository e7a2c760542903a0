/* Writes safetensors files in one pass, hashing the bytes on their way out. */
#include "syncset/checkpoint/safetensors.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "syncset/base/files.h"

enum {
    /* Small enough to be still in the cache when it is written after being hashed. */
    PIECE_BYTES = 512 * 1024,
};

struct SafetensorsWriter {
    char *path;
    Fd fd; /* closed once finished */
    Hasher *hasher;
    int64_t element_bytes, bytes_left;
};

static bool put(SafetensorsWriter *writer, const void *data, size_t bytes, GError **error)
{
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        const char *piece = (const char *)data + done;
        size_t length = MIN(bytes - done, PIECE_BYTES);

        hasher_add(writer->hasher, piece, length);
        if (!write_fully(writer->fd, piece, length, writer->path, error))
            return false;
    }
    return true;
}

/* Padded with spaces, so that the values are aligned for readers that map the file. */
static char *format_header(const char *dtype, const StoredTensor *tensors, size_t count, int64_t *total_bytes)
{
    g_autoptr(json_t) header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");

    for (size_t i = 0; i < count; i++) {
        json_t *shape = json_array();
        const char *type = dtype ?: tensors[i].dtype;
        json_int_t bytes = safetensors_element_bytes(type), begin = *total_bytes;

        for (int d = 0; d < tensors[i].dimensions; d++) {
            json_array_append_new(shape, json_integer(tensors[i].shape[d]));
            bytes *= tensors[i].shape[d];
        }
        json_object_set_new(
            header, tensors[i].name,
            json_pack("{s:s, s:o, s:[II]}", "dtype", type, "shape", shape, "data_offsets", begin, begin + bytes));
        *total_bytes += bytes;
    }
    g_assert(json_object_size(header) == count + 1);

    g_autofree char *text = json_to_line(header);

    return g_strdup_printf("%s%*s", text, (int)(-strlen(text) % 8), "");
}

SafetensorsWriter *safetensors_writer_new_as(const char *dtype, const char *path, const StoredTensor *tensors,
                                             size_t count, GError **error)
{
    int64_t bytes = 0;
    g_autofree char *header = format_header(dtype, tensors, count, &bytes);
    uint64_t header_bytes = strlen(header);

    if (header_bytes > SAFETENSORS_MAX_HEADER_BYTES) {
        fail(error, SPIN_ERROR_INPUT, "cannot write %s: the header for its %zu tensors is over the limit of %d MiB",
             path, count, SAFETENSORS_MAX_HEADER_BYTES >> 20);
        return NULL;
    }

    g_autoptr(SafetensorsWriter) writer = g_new0(SafetensorsWriter, 1);

    writer->path = g_strdup(path);
    writer->hasher = hasher_new();
    writer->element_bytes = safetensors_element_bytes(dtype);
    writer->bytes_left = bytes;
    writer->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (writer->fd < 0) {
        fail_errno(error, "cannot create %s", path);
        return NULL;
    }
    if (!put(writer, &header_bytes, sizeof header_bytes, error) || !put(writer, header, header_bytes, error))
        return NULL;
    return g_steal_pointer(&writer);
}

SafetensorsWriter *safetensors_writer_new(const char *path, const StoredTensor *tensors, size_t count, GError **error)
{
    return safetensors_writer_new_as("F32", path, tensors, count, error);
}

bool safetensors_writer_add_bytes(SafetensorsWriter *writer, const void *values, int64_t bytes, GError **error)
{
    g_assert(bytes >= 0 && bytes <= writer->bytes_left);
    writer->bytes_left -= bytes;
    return put(writer, values, bytes, error);
}

bool safetensors_writer_add(SafetensorsWriter *writer, const void *values, int64_t count, GError **error)
{
    return safetensors_writer_add_bytes(writer, values, count * writer->element_bytes, error);
}

bool safetensors_writer_finish(SafetensorsWriter *writer, Blob *blob, GError **error)
{
    g_assert(writer->bytes_left == 0);
    if (fsync(writer->fd) != 0)
        return fail_errno(error, "cannot sync %s", writer->path);
    fd_close(&writer->fd);
    *blob = hasher_result(writer->hasher);
    return true;
}

void safetensors_writer_free(SafetensorsWriter *writer)
{
    if (!writer)
        return;
    if (writer->fd >= 0)
        unlink(writer->path);
    fd_close(&writer->fd);
    hasher_free(writer->hasher);
    g_free(writer->path);
    g_free(writer);
}
