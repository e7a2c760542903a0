/* Turns `spec.train` into the files that ranks read. Runs once, at `apply`, on the controller's machine. */
#pragma once

#include "syncset/base/blob.h"
#include "syncset/protocol/input_names.h"
#include "syncset/run/plan.h"
#include "trainer/device/quantized.h"

typedef struct {
    char *place; /* such as "chats.jsonl:12" */
    int64_t tokens;
} LongRow;

typedef struct {
    json_t *inputs;          /* A file set with the names of input_names.h. The files are in the blob folder. */
    DataSummary *data;       /* This is about the training data; it is all zeros without any. */
    int64_t rows;            /* How many rows INPUT_TRAIN has. */
    json_t *validation_rows; /* A count under the name of each set. */
    int64_t longest_row;     /* The tokens in the longest row of any set. */
    GPtrArray *longest_rows; /* LongRows: the ten longest of all sets, the longest first. A packed block is none. */
    GStrv upgrade_steps;     /* As in a Plan. */
    bool has_conversations;  /* In any set. */
    int64_t stored_labels;   /* The size of the pretrained classifier, if the job has no other to start from; or 0. */
    json_t *config;          /* The model's config.json, resolved. */
    json_t *lora;            /* The adapter's settings, canonical and complete; NULL without LoRA. */
    AdapterSummary *adapter; /* NULL without LoRA. */
    Quantization quantization;
    json_t *hub;      /* The commit of each repository that came from the Hub, or NULL. */
    GPtrArray *notes; /* Sentences that the user should read. */
} Prepared;

/* Every error that the spec and its files could cause in a rank is found here, as a SPIN_ERROR_INPUT. */
Prepared *train_prepare(const TrainSpec *spec, const char *blob_folder, GError **error);
/* The same for a job that began on `date`, which a chat template prints unless the spec has one. NULL is today. */
static inline Prepared *train_prepare_on(const TrainSpec *spec, const char *date, const char *blob_folder,
                                         GError **error)
{
    TrainSpec dated = *spec;

    dated.data.template_date = spec->data.template_date ?: date;
    return train_prepare(&dated, blob_folder, error);
}
void prepared_free(Prepared *prepared);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Prepared, prepared_free)
