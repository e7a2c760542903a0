/*
 * The log-probabilities that DPO's reference model gives the answers of some row files. In their safetensors file, a
 * row file's checksum names a tensor [rows, 2], in which NaN marks a pair that has not been computed.
 */
#pragma once

#include "syncset/base/blob.h"
#include "syncset/base/files.h"

typedef struct {
    Checksum rows_checksum;
    int64_t rows;
    float *values; /* The chosen answer's and the rejected one's, for each row. */
} LogpsTable;

typedef struct {
    Checksum model; /* It tells the reference from other models. */
    GPtrArray *tables;
} ReferenceLogps;

ReferenceLogps *reference_logps_new(void);
void reference_logps_free(ReferenceLogps *logps);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ReferenceLogps, reference_logps_free)

/* Returns the values for a row file. If it is new, they are all NaN. */
float *reference_logps_table(ReferenceLogps *logps, Checksum rows_checksum, int64_t rows);
/* Fills in the tables that the file has too, and takes its `model`. */
bool reference_logps_read(ReferenceLogps *logps, const char *path, GError **error);
/* Replaces the file atomically. */
bool reference_logps_write(const ReferenceLogps *logps, const char *path, GError **error);
/* Returns the same as a file in memory, or -1. Over NFS, an open file is lost when another host deletes it. */
Fd reference_logps_hold(const ReferenceLogps *logps, GError **error);
