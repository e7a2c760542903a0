/* The safetensors format: a little-endian header length, a JSON header, then the tensors' bytes. */
#pragma once

#include "syncset/base/blob.h"

#define SAFETENSORS_MAX_DIMENSIONS 8
#define SAFETENSORS_MAX_HEADER_BYTES (16 << 20)

typedef struct {
    const char *name;
    const char *dtype; /* "F32", "BF16", ... */
    int dimensions;
    int64_t shape[SAFETENSORS_MAX_DIMENSIONS];
    int64_t elements;
    int64_t file_offset;
} StoredTensor;

/* 0 for a type that is not known. */
int safetensors_element_bytes(const char *dtype);
/* Sets dimensions, shape and elements from a JSON array of sizes; false if it is not one, or they overflow. */
bool stored_tensor_set_shape(StoredTensor *tensor, const json_t *shape);

/* Reading. */

typedef struct Safetensors Safetensors;

/*
 * Reads the header and checks it against the file's size. A fault in either is a SPIN_ERROR_DAMAGED, and a Git LFS
 * pointer is a SPIN_ERROR_INPUT.
 */
Safetensors *safetensors_open(const char *path, GError **error);
void safetensors_close(Safetensors *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Safetensors, safetensors_close)

size_t safetensors_count(const Safetensors *file);
const StoredTensor *safetensors_at(const Safetensors *file, size_t index);
/* NULL if there is none of that name. */
const StoredTensor *safetensors_find(const Safetensors *file, const char *name);
/* Elements [first, first + count) as floats, from F32, BF16 or F16. Nothing is mapped, so it costs no memory. */
bool safetensors_read(const Safetensors *file, const StoredTensor *tensor, int64_t first, int64_t count, float *values,
                      GError **error);
/* The same range as it is stored, whatever its type. */
bool safetensors_read_raw(const Safetensors *file, const StoredTensor *tensor, int64_t first, int64_t count,
                          void *values, GError **error);

/* Writing, in one pass. */

typedef struct SafetensorsWriter SafetensorsWriter;

/* Replaces `path` and writes the header, from each tensor's name and shape. Without a `dtype`, each has its own. */
SafetensorsWriter *safetensors_writer_new_as(const char *dtype, const char *path, const StoredTensor *tensors,
                                             size_t count, GError **error);
/* The same, as F32. */
SafetensorsWriter *safetensors_writer_new(const char *path, const StoredTensor *tensors, size_t count, GError **error);
/* The tensors' values, of that type, follow one another in the header's order, in pieces of any size. */
bool safetensors_writer_add(SafetensorsWriter *writer, const void *values, int64_t count, GError **error);
/* The same, for tensors of their own types. */
bool safetensors_writer_add_bytes(SafetensorsWriter *writer, const void *values, int64_t bytes, GError **error);
/* Syncs the file and gives its checksum. */
bool safetensors_writer_finish(SafetensorsWriter *writer, Blob *blob, GError **error);
/* Removes the file unless it was finished. */
void safetensors_writer_free(SafetensorsWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SafetensorsWriter, safetensors_writer_free)
