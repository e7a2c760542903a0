/* What a run of the engine will take of output_dir's disk. */
#pragma once

#include "syncset/run/judge.h"

typedef struct {
    int64_t checkpoint_bytes, model_bytes;
    int64_t saves;      /* At most this many are still to come, but stops and failures add their own. */
    int64_t at_once;    /* At most this many checkpoints are on the disk together. */
    int64_t peak_bytes; /* Those and the final model take this much. */
    int64_t more_bytes; /* That is this much more than output_dir has already. */
    int64_t free_bytes; /* It is UNSET if it is not known. */
} DiskEstimate;

DiskEstimate estimate_disk(const SyncSet *spec, const Plan *plan, const RunPreview *run);
/* Returns a sentence for g_free if the disk is too small, and otherwise NULL. */
char *disk_estimate_warning(const SyncSet *spec, const Plan *plan);
