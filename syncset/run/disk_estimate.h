/* What a run of the engine will take of output_dir's disk. */
#pragma once

#include "syncset/spec/spec.h"

typedef struct {
    int64_t checkpoint_bytes, model_bytes;
    int64_t saves;      /* still to come, at most; stops and failures add their own */
    int64_t at_once;    /* checkpoints on the disk, at most */
    int64_t peak_bytes; /* of those and the final model */
    int64_t more_bytes; /* than output_dir has already */
    int64_t free_bytes; /* or UNSET */
} DiskEstimate;

/* `plan` is plan_preview's. */
DiskEstimate estimate_disk(const SyncSet *spec, const json_t *plan);
/* A sentence for g_free if the disk is too small, else NULL. `prepared` is estimate_memory's. */
char *disk_estimate_warning(const SyncSet *spec, const json_t *prepared);
