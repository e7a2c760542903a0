/* Turns `spec.train` into the files that ranks read. Runs once, at `apply`, on the controller's machine. */
#pragma once

#include "syncset/base/blob.h"
#include "syncset/protocol/input_names.h"
#include "syncset/spec/spec.h"

typedef struct {
    json_t *inputs; /* a file set of the names above; the files are in the blob folder */
    json_t *data; /* of the training data: rows_read, rows_kept, rows_dropped {reason: count}, rows_truncated, tokens */
    int64_t rows; /* in INPUT_TRAIN */
    json_t *validation_rows; /* by set */
    int64_t longest_row;     /* of any set, in tokens */
    int64_t stored_labels;   /* of the classifier in the pretrained weights, if it has no other to start from; or 0 */
    json_t *config;          /* the model's, resolved */
    json_t *lora;            /* canonical and whole; NULL without an adapter, as is the next */
    json_t *adapter;         /* what its edits are judged by; see syncset/run/identity.c */
    json_t *hub;             /* the commit of each repository that came from the Hub, by its name; or NULL */
    GPtrArray *notes;        /* sentences that the user should read */
} Prepared;

/* Every fault that the spec and its files could cause in a rank is found here, as a SPIN_ERROR_INPUT. */
Prepared *train_prepare(const TrainSpec *spec, const char *blob_folder, GError **error);
void prepared_free(Prepared *prepared);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Prepared, prepared_free)
