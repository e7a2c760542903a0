/* Estimates the memory that a prepared run will take, and finds settings that need less. */
#pragma once

#include "syncset/run/plan.h"
#include "trainer/prepare/prepare.h"

/* Returns the most that the nodes can give each rank of a gang of that size, with INT64_MAX for what is unknown. */
typedef RankMemory (*NodeLimit)(const SyncSet *spec, int64_t ranks);

typedef struct {
    NodeLimit node_limit;    /* It may be NULL. */
    const BatchFit *earlier; /* What a batch size of `auto` chose for the run so far, or NULL. */
    int64_t ranks;           /* How many a launcher has started, or 0 if the spec decides. */
} Placement;

/* Returns the plan of a training job, before it is judged. It refuses outliers, and an `auto` batch that cannot fit. */
Plan *plan_training(const SyncSet *spec, const Prepared *prepared, const char *blob_folder, Placement placement,
                    GError **error);

static inline bool memory_fits(RankMemory needed, RankMemory limit)
{
    return needed.host_bytes <= limit.host_bytes && needed.gpu_bytes <= limit.gpu_bytes;
}
