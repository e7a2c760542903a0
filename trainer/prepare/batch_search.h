/* `per_device_train_batch_size: auto`: finds the fastest way through the global batch that fits in memory. */
#pragma once

#include "trainer/prepare/memory_estimate.h"

typedef struct {
    const SyncSet *spec;
    RankRange ranks;
    Placement placement;
    int64_t row_tokens; /* of a usual row */
    int64_t parameters, trained_parameters;
    Quantization quantization;
    RankMemory (*estimate)(const BatchFit *fit, int64_t ranks, const void *context);
    const void *context;
} BatchSearch;

/*
 * Keeps the earlier choice if it still holds. If nothing `fits`, it returns the lightest choice. It fails if the
 * memory that the job can have is not known.
 */
BatchFit *search_batch(const BatchSearch *search, bool *fits, GError **error);

/* Returns a phrase for the user. */
char *describe_batch_fit(const BatchFit *fit);
