/* Files named by their content. A blob folder holds read-only files whose names are their checksums. */
#pragma once

#include "syncset/base/json.h"

/* XXH3-128, as 32 hexadecimal digits. */
typedef struct {
    char hex[33];
} Checksum;

typedef struct {
    Checksum checksum;
    int64_t bytes;
} Blob;

typedef void (*BlobVisitor)(const char *checksum, int64_t bytes, void *data);

bool checksum_is_well_formed(const char *hex);

typedef struct Hasher Hasher;
Hasher *hasher_new(void);
void hasher_add(Hasher *hasher, const void *data, size_t bytes);
/* Returns the checksum and length of all that was added so far. */
Blob hasher_result(const Hasher *hasher);
void hasher_free(Hasher *hasher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Hasher, hasher_free)

Blob blob_of_bytes(const void *data, size_t bytes);
bool blob_of_file(const char *path, Blob *blob, GError **error);

/* Each stores a durable snapshot under `folder`; storing what is there already only renews its time. */
bool blob_store_file(const char *folder, const char *path, Blob *blob, GError **error);
bool blob_store_bytes(const char *folder, const void *data, size_t bytes, Blob *blob, GError **error);
/* Moves in a finished file, which must be on the same file system. */
bool blob_store_move(const char *folder, const char *path, Blob *blob, GError **error);

/* Returns the blob as an entry of a file set. */
json_t *blob_to_json(const Blob *blob);
