/*
 * NCCL, as far as the engine uses it; for one thread at a time. No call waits for a peer. After `connect`, `end_group`
 * or `finish`, only `poll` and `abort` may be called until `poll` says that it is done: a group is then on
 * STREAM_PEERS, where it has perhaps yet to run.
 */
#pragma once

#include "syncset/base/error.h"

typedef enum {
    COLLECTIVES_BUSY,
    COLLECTIVES_DONE,
    COLLECTIVES_FAILED, /* This is for good. The error is a SPIN_ERROR_UNREACHABLE if a peer is lost. */
} CollectivesState;

typedef struct {
    char bytes[128];
} CommunicatorId;

/* Rank r's terms are at others + r * pitch, except this rank's, which are in `sums`. */
typedef struct {
    float *sums;
    const float *others;
    int64_t count, pitch;
    int rank, world_size;
} Terms;

typedef struct Communicator Communicator;
struct Communicator {
    /* Rank 0 makes the id that all ranks connect with. */
    void (*make_id)(Communicator *, CommunicatorId *id);
    void (*connect)(Communicator *, const CommunicatorId *id, int rank, int world_size);

    /* What stands between these two is in device memory, and in place. */
    void (*begin_group)(Communicator *);
    void (*send)(Communicator *, const float *values, int64_t count, int peer);
    void (*receive)(Communicator *, float *values, int64_t count, int peer);
    void (*broadcast)(Communicator *, void *data, size_t bytes, int root);
    void (*all_gather)(Communicator *, void *data, size_t bytes_each);
    /* The order of these sums follows the wiring of the GPUs. */
    void (*all_reduce)(Communicator *, float *values, int64_t count);
    void (*reduce_scatter)(Communicator *, float *values, int64_t count_each);
    void (*reduce)(Communicator *, float *values, int64_t count, int root);
    void (*end_group)(Communicator *);

    /* Adds in rank order, on STREAM_PEERS. It is no part of NCCL, so it may be called beside `poll` and `abort`. */
    void (*add_terms)(Communicator *, const Terms *);

    /* Any call's failure shows here. */
    CollectivesState (*poll)(Communicator *, GError **error);
    /* Call this once all work has run. */
    void (*finish)(Communicator *);
    /* Ends the work in hand, so that the streams go on, with worthless results. Only `close` may follow. */
    void (*abort)(Communicator *);
    void (*close)(Communicator *);
};
