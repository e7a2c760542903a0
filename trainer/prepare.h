/* Turns `spec.train` into the files that ranks read. Runs once, at `apply`, on the controller's machine. */
#pragma once

#include "syncset/blob.h"
#include "syncset/train_spec.h"

/* The names of a rank's inputs. */
#define INPUT_CONFIG "assets/config.json" /* the model's whole, resolved configuration */
#define INPUT_ASSETS "assets"             /* a folder: the configuration and the tokenizer, for every checkpoint */
#define INPUT_WEIGHTS "weights"           /* a folder of *.safetensors; absent when the model starts at random */
#define INPUT_TRAIN "train.rows"          /* absent with `do_train: false` */
#define INPUT_VALIDATION "validation"     /* a folder of SET.rows; absent without validation data */

typedef struct {
    json_t *inputs; /* a file set of the names above; the files are in the blob folder */
    json_t *data; /* of the training data: rows_read, rows_kept, rows_dropped {reason: count}, rows_truncated, tokens */
    int64_t rows; /* in INPUT_TRAIN */
    int64_t parameters;
    int64_t memory_per_rank_bytes; /* an estimate */
    GPtrArray *notes;              /* sentences that the user should read */
} Prepared;

/* Every fault that the spec and its files could cause in a rank is found here, as a SPIN_ERROR_INPUT. */
Prepared *train_prepare(const TrainSpec *spec, const char *blob_folder, GError **error);
void prepared_free(Prepared *prepared);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Prepared, prepared_free)
