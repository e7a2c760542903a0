/*
 * A checkpoint is a folder `checkpoint-STEP` of safetensors parts, the files that Transformers needs beside the
 * weights, and `manifest.json` with every file's checksum. It knows nothing of models or ranks: it holds named
 * tensors in a few sections, cut into parts anywhere, so any number of readers can take any ranges.
 *
 * Writers stage their parts in one folder. The holder of output_dir's lock commits it; the rename is the commit.
 */
#pragma once

#include "syncset/base/codec.h"
#include "syncset/base/file_set.h"
#include "syncset/checkpoint/safetensors.h"

/*
 * The newest format adds 8-bit moments. A checkpoint without any is written in format 2, which the first release reads.
 * Format 1 is the same as 2, but cannot hold an adapter.
 */
#define CHECKPOINT_FORMAT 3
#define CHECKPOINT_FP32_FORMAT 2
#define CHECKPOINT_MANIFEST "manifest.json"
#define CHECKPOINT_EXPORTED_WEIGHTS "model.safetensors"
#define CHECKPOINT_MODEL_CONFIG "config.json"
#define ADAPTER_CONFIG "adapter_config.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"
#define ADAPTER_BASE "base_model.json"                /* see trainer/export/adapter_folder.h */
#define RUN_RECORD "run.yaml"                         /* see syncset/run/run_record.h */
#define REFERENCE_LOGPS "reference_logps.safetensors" /* see trainer/objective/reference_logps.h */
#define SUPERSEDED "superseded" /* This folder of an output_dir has what is no longer part of its run. */
#define CHECKPOINT_MAX_MANIFEST_BYTES (16 << 20)

/* An entry of `tensors` has this key, with the value 8, if its moments are codes with an absmax for each block. */
#define CHECKPOINT_MOMENT_BITS "moment_bits"
#define CHECKPOINT_MOMENT_BLOCK 256

/* Codes are bytes, and the rest are floats. The bytes come last, so that floats stay aligned in this order. */
typedef enum {
    SECTION_WEIGHTS,
    SECTION_EXP_AVG,
    SECTION_EXP_AVG_SQ,
    SECTION_EXP_AVG_ABSMAX,
    SECTION_EXP_AVG_SQ_ABSMAX,
    SECTION_EXP_AVG_CODES,
    SECTION_EXP_AVG_SQ_CODES,
    N_SECTIONS,
} Section;

/* A tensor with fp32 moments has the first few sections. */
#define N_FP32_SECTIONS (SECTION_EXP_AVG_SQ + 1)

static inline bool section_is_used(Section section, bool has_8bit_moments)
{
    return section == SECTION_WEIGHTS || (section >= N_FP32_SECTIONS) == has_8bit_moments;
}

/* How many of the section's elements, and how many bytes, go with that many weights from the start of a block on. */
int64_t section_length(Section section, int64_t weights);
int64_t section_bytes(Section section, int64_t weights);

/* Writing a part. */

/* Elements [first, first + count) of a section of a flattened tensor, in host memory. */
typedef struct {
    Section section;
    const char *tensor;
    int64_t first, count;
    const void *values;
} TensorSlice;

/* Writes and syncs part `part` of `parts` in `folder`, which it creates, and adds it to the file set `files`. */
bool checkpoint_write_part(const char *folder, int part, int parts, const TensorSlice *slices, size_t n_slices,
                           json_t *files, GError **error);
/* Likewise copies in the file `source` as `name`. Export carries every such file over beside the weights. */
bool checkpoint_write_asset(const char *folder, const char *name, const char *source, json_t *files, GError **error);

/* Reading. */

/* What makes one checkpoint of a run its best. */
typedef struct {
    char *metric_for_best_model; /* Without one, no checkpoint is the best. */
    bool greater_is_better;
    char *eval_checksum; /* Only evaluations of these rows compete. */
} BestRule;

/* The committer's record of which experiment this is. Training needs none of it, so each member may be absent. */
typedef struct {
    char *name;
    char *run;        /* All checkpoints of one history have this random name, whichever attempts made them. */
    char *attempt;    /* This names the attempt that committed it. */
    json_t *identity; /* This and the next three are the plan's; see syncset/run/plan.h. */
    int64_t global_batch_size;
    char *origin;
    json_t *hub;
    char *resume_from_checkpoint;
    BestRule best;
} CheckpointJob;
DECLARE_CODEC(CheckpointJob, checkpoint_job)

/* A folder and its manifest. */
typedef struct {
    char *path;
    int64_t format, step;
    CheckpointJob job;
    json_t *state;   /* This is all that the engine needs to go on, beside the tensors. */
    json_t *files;   /* It is a file set, without the manifest. */
    json_t *tensors; /* [{"name": ..., "shape": [...]}], named and laid out as Transformers or PEFT stores them */
    /* These are lines of metrics.jsonl: this step's evaluations, and the best of any saved step so far. It may be NULL.
     */
    json_t *evaluations;
} Checkpoint;

/* An adapter's checkpoint has only the tensors that train. The others are its base's. */
bool checkpoint_is_of_adapter(const Checkpoint *checkpoint);

/* Reads the name and shape of an entry of `tensors`, which it borrows from. Returns false if it lacks either. */
bool checkpoint_tensor_at(const Checkpoint *checkpoint, size_t index, StoredTensor *tensor);

/* It is true if either names no run. */
bool checkpoint_may_be_of(const Checkpoint *checkpoint, const char *run);

/* Reads the manifest alone. A newer format is a SPIN_ERROR_INPUT; a bad or missing manifest, SPIN_ERROR_DAMAGED. */
Checkpoint *checkpoint_open(const char *path, GError **error);
void checkpoint_free(Checkpoint *checkpoint);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Checkpoint, checkpoint_free)

/* Checks every file's size and checksum; a mismatch is a SPIN_ERROR_DAMAGED that names the file. */
bool checkpoint_verify(const Checkpoint *checkpoint, GError **error);

typedef struct CheckpointReader CheckpointReader;
CheckpointReader *checkpoint_reader_new(const Checkpoint *checkpoint, GError **error);
bool checkpoint_read(CheckpointReader *reader, Section section, const char *tensor, int64_t first, int64_t count,
                     void *values, GError **error);
bool checkpoint_holds(const CheckpointReader *reader, Section section, const char *tensor);
void checkpoint_reader_free(CheckpointReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CheckpointReader, checkpoint_reader_free)

/* Whether one of its files belongs beside its weights in a model's folder. */
bool checkpoint_exports_file(const Checkpoint *checkpoint, const char *name);
/*
 * Verifies the checkpoint, then writes its assets but RUN_RECORD and, last, model.safetensors or an adapter's weights
 * into `folder`, each atomically. The bytes do not depend on the parts' cuts.
 */
bool checkpoint_export(const Checkpoint *checkpoint, const char *folder, GError **error);
/* The name of the weights that an export or Transformers has left in `folder`, or NULL. */
const char *exported_weights_in(const char *folder);

/* The checkpoints of an output_dir. All but the first three need its lock. */

/* The steps (int64_t) of its `checkpoint-STEP` folders, ascending; none if it is missing. */
GArray *checkpoints_list(const char *output_dir);
int compare_steps(const void *left, const void *right);
char *checkpoint_path(const char *output_dir, int64_t step);

/*
 * Verifies the staged folder against its `files`, syncs it, adds the manifest and renames it into place, so it must be
 * on output_dir's file system. A checkpoint of that step is superseded first. The parts must hold every element of
 * every tensor exactly once in each of its sections, or it is a SPIN_ERROR_DAMAGED. The `format` that is given does not
 * count, and files that are not listed are removed.
 */
bool checkpoints_commit(const char *output_dir, const Checkpoint *staged, GError **error);
/*
 * A crash leaves no half-deleted `checkpoint-STEP`. Files that someone has added or changed there are not the
 * checkpoint's, and move to `superseded/`.
 */
bool checkpoints_delete(const char *output_dir, int64_t step, GError **error);
/* Moves a checkpoint to `superseded/`, overwriting nothing there. */
bool checkpoints_supersede(const char *output_dir, int64_t step, GError **error);
/* Keeps output_dir/NAME in superseded/ before it is replaced, unless it has the contents of `next`, which may be NULL.
 */
bool checkpoints_keep_replaced(const char *output_dir, const char *name, const FileEntry *next, GError **error);
/* Moves the final model's weights to `superseded/`, if there are any. */
bool checkpoints_supersede_model(const char *output_dir, GError **error);
/*
 * Sets `latest` to the highest checkpoint that verifies, or NULL. Unless `run` is NULL, those of other runs are passed
 * over. Damaged ones above it are superseded, each with a sentence added to `notes` (strings for g_free). One that
 * cannot be read for another reason is an error, and stays.
 */
bool checkpoints_find_latest(const char *output_dir, const char *run, Checkpoint **latest, GPtrArray *notes,
                             GError **error);
