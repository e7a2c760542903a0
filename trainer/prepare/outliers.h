/* Refuses a job that would fit in memory but for its longest rows, which would otherwise wait or be killed. */
#pragma once

#include "trainer/loop/batcher.h"
#include "trainer/prepare/memory_estimate.h"

typedef struct {
    const SyncSet *spec;
    const Prepared *prepared;
    const RowFile *train;     /* NULL if the job only evaluates. */
    const GPtrArray *lighter; /* A Plan's. */
    NodeLimit node_limit;     /* If it is NULL, only `resources.memory` counts. */
    RankMemory (*estimate)(RowRoom room, const void *context);
    const void *context;
} OutlierCheck;

bool check_outliers(const OutlierCheck *check, GError **error);
/* Appends "a rank would need ..., and ..." for the memory in which `needed` is over the limit. */
void add_shortfall(GString *text, const SyncSet *spec, RankMemory needed, RankMemory limit);
