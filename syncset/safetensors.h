/* The safetensors format: a little-endian header length, a JSON header, then the tensors' bytes. */
#pragma once

#include "syncset/json.h"

#define SAFETENSORS_MAX_DIMENSIONS 8

typedef struct {
    const char *name;
    const char *dtype; /* "F32", "BF16", ... */
    int dimensions;
    int64_t shape[SAFETENSORS_MAX_DIMENSIONS];
    int64_t elements;
    int64_t file_offset;
} StoredTensor;

typedef struct Safetensors Safetensors;

/* Reads the header and checks it against the file's size. */
Safetensors *safetensors_open(const char *path, GError **error);
void safetensors_close(Safetensors *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Safetensors, safetensors_close)

size_t safetensors_count(const Safetensors *file);
const StoredTensor *safetensors_at(const Safetensors *file, size_t index);
/* NULL if there is none of that name. */
const StoredTensor *safetensors_find(const Safetensors *file, const char *name);
/* Elements [first, first + count) as floats, from F32, BF16 or F16. The file is read, not mapped: it costs no memory.
 */
bool safetensors_read(const Safetensors *file, const StoredTensor *tensor, int64_t first, int64_t count, float *values,
                      GError **error);
