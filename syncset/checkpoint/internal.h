/* What the files that implement checkpoint.h share. */
#pragma once

#include "syncset/base/file_set.h"
#include "syncset/checkpoint/checkpoint.h"
#include "syncset/checkpoint/safetensors.h"

/* A checkpoint's file is a part or else an asset. */
bool checkpoint_file_is_part(const char *name);
/* True for a name without a folder in it that neither the manifest nor the exported weights have taken. */
bool checkpoint_file_name_is_allowed(const char *name);

/* Of an entry of `tensors`. */
bool checkpoint_has_8bit_moments(const Checkpoint *checkpoint, size_t index);
/* "F32" or "U8". */
const char *section_dtype(Section section);
/* "SECTION:TENSOR", for g_free. A part stores a slice as "SECTION:TENSOR:FIRST". */
char *checkpoint_tensor_key(Section section, const char *tensor);

/* Refuses one whose manifest could not be read back. */
bool checkpoint_check(const Checkpoint *checkpoint, GError **error);
/* Checks the checksum of the file at `path`. */
bool checkpoint_verify_file(const char *path, const FileEntry *file, GError **error);
bool checkpoint_write_manifest(const Checkpoint *checkpoint, GError **error);

/* Copies a small file atomically and durably. */
bool checkpoint_copy_asset(const char *source, const char *target, GError **error);
