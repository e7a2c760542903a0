/* What a run of the engine will take of output_dir's disk. */
#pragma once

#include "syncset/run/judge.h"

typedef struct {
    int64_t checkpoint_bytes, model_bytes;
    int64_t saves;      /* still to come, at most; stops and failures add their own */
    int64_t at_once;    /* checkpoints on the disk, at most */
    int64_t peak_bytes; /* of those and the final model */
    int64_t more_bytes; /* than output_dir has already */
    int64_t free_bytes; /* or UNSET */
} DiskEstimate;

DiskEstimate estimate_disk(const SyncSet *spec, const Plan *plan, const RunPreview *run);
/* A sentence for g_free if the disk is too small, else NULL. */
char *disk_estimate_warning(const SyncSet *spec, const Plan *plan);
