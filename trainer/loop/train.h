/* One rank of the training engine. */
#pragma once

#include "syncset/spec/train_spec.h"
#include "trainer/device/device.h"

/* What the rank's supervisor wants of it. Orders only ever move down this list. */
typedef enum {
    ORDER_TRAIN,
    ORDER_STOP,   /* agree with the peers on a step, save it and end; given to one rank, it stops all */
    ORDER_HALT,   /* the gang is broken: give up the step in hand, even inside a collective, as if a peer were lost */
    ORDER_RESCUE, /* halt, then write the whole state of the last finished step alone, and end */
    ORDER_LEAVE,  /* halt and end */
} RankOrder;

/*
 * Reports, each a JSON object with a "type":
 *
 *   progress  Every rank, whenever it gets anywhere (loading, steps, validation, saving), at most ten times a second,
 *             and always for its first and last steps: "step" (finished), "collectives" (begun), and after a step
 *             "loss" and "tokens_per_second".
 *   metric    Rank 0: "record", a line of metrics.jsonl. A step's records come before its `saved`.
 *   saved     A synced part: "step", "folder" (a name under `staging`), "part", "parts", "files" (a file set), and with
 *             part 0 "tensors" and "state". A rescue is part 0 of 1, in a folder of its own. "best" is true if it
 *             was made for `load_best_model_at_end`.
 *   halted    A peer is lost, or ORDER_HALT was given: "step", the last finished one, whose state the rank holds, or -1
 *             if it has nothing that is not saved already, or holds only a shard. The rank then waits for ORDER_RESCUE
 *             or ORDER_LEAVE.
 */
typedef struct {
    int rank, world_size;
    int threads;
    Device *(*open_device)(int threads, GError **error); /* NULL for the CPU; cuda_device_open for a GPU */
    const char *master_address; /* rank 0 listens here; the others' addresses follow from their routes to it */
    int master_port;
    const char *gang_token; /* the same on all ranks of one attempt; a rank with another is turned away */

    const TrainSpec *spec;
    int64_t global_batch_size;
    const char *inputs;   /* a folder with the files of trainer/prepare/prepare.h */
    const char *resume;   /* a verified checkpoint, or NULL */
    const char *staging;  /* where parts are written */
    const char *verdicts; /* a folder for those of a GPU's self-test; tests may leave it out to skip that */

    /* Both may be called from any thread. `report` takes the reference. */
    void (*report)(json_t *message);
    RankOrder (*order)(void);
} RankSetup;

/* Borrows from both. The rank and the two functions are left to the caller. */
RankSetup rank_setup_from_json(const json_t *json, const TrainSpec *spec);

typedef enum {
    RANK_FINISHED, /* the last step is evaluated and saved */
    RANK_STOPPED,  /* by ORDER_STOP, with its step saved */
    RANK_HALTED,
    RANK_FAILED, /* `error` is set; SPIN_ERROR_INPUT if another attempt would fail alike, as on a NaN loss */
} RankEnd;

/* Call once in a process. After the last two ends, threads may still be blocked on the peers: leave with _exit. */
RankEnd train_rank(const RankSetup *setup, GError **error);
