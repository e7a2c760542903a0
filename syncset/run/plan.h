/*
 * What `apply` means for a job: whether the edit is allowed, and the plan that goes with the spec. A plan holds
 *
 *   inputs              a file set: the snapshots that ranks get
 *   fresh               until the next attempt has moved the old output_dir aside
 *
 * and for the engine
 *
 *   config, adapter, rows, data, validation_rows, stored_labels: as trainer/prepare/prepare.h found them
 *   parameters, trainable_parameters, memory_per_rank_bytes, and on GPUs gpu_memory_per_rank_bytes
 *   lighter, gang_sizes ways to need less memory (trainer/prepare/memory_estimate.h)
 *   global_batch_size, max_steps
 *   identity            see syncset/run/identity.h
 *   continues           checkpoints of another experiment with this model may be resumed
 *   origin              a token that is new whenever `resume_from_checkpoint` is; it holds until a checkpoint has it
 */
#pragma once

#include "scheduler/core/cluster.h"
#include "syncset/run/identity.h"

typedef enum {
    APPLY_PLAIN,
    APPLY_CONTINUE,
    APPLY_FRESH,
} ApplyMode;

extern const char *const apply_mode_names[];

typedef struct {
    json_t *plan;
    EditKind edit; /* EDIT_NONE: nothing is to be done */
    char *summary; /* for the user */
} Verdict;

/* `prepared` has the plan's inputs and what trainer/prepare/prepare.h found. A refusal is a SPIN_ERROR_INPUT. */
bool judge_apply(const Cluster *cluster, const SyncSet *spec, const json_t *prepared, ApplyMode mode, Verdict *verdict,
                 GError **error);

/*
 * The plan as far as it can be known without a controller, for the engine. If output_dir has a checkpoint that the run
 * would go on from, that gives the global batch and "start_step"; "goes_back" says that it is the one that
 * `resume_from_checkpoint` names.
 */
json_t *plan_preview(const SyncSet *spec, const json_t *prepared, GError **error);
