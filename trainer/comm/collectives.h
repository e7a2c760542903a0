/*
 * What the engine asks of its peers. Calls only queue work, which runs in order beside the device's; all ranks queue
 * the same. Every sum is taken in rank order, so all ranks get the same bits, however the values are cut up.
 */
#pragma once

#include <stdint.h>

#include "syncset/base/error.h"

#define MAX_HOST_VALUES 8

typedef enum {
    COLLECTIVES_BUSY,
    COLLECTIVES_DONE,
    COLLECTIVES_FAILED, /* for good; SPIN_ERROR_UNREACHABLE if a peer is lost */
} CollectivesState;

/* Elements [first, first + count). */
typedef struct {
    int64_t first, count;
} Shard;

/* One rank's part of an array. The parts differ by at most one element, and may be empty. */
static inline Shard shard_of(int64_t elements, int rank, int world_size)
{
    int64_t first = elements * rank / world_size;

    return (Shard){first, elements * (rank + 1) / world_size - first};
}

/* A whole array in device memory, of which each rank has a shard. */
typedef struct {
    void *data;
    int64_t elements;
    size_t element_bytes;
} ShardedArray;

typedef struct Collectives Collectives;
struct Collectives {
    /* In place, in device memory, after the device's work so far. */
    void (*all_reduce)(Collectives *, float *values, int64_t count);
    /* Likewise, of floats, but only this rank's shard of each array gets the sums. The list must outlast the work. */
    void (*reduce_scatter)(Collectives *, const ShardedArray *arrays, int count);
    /* Fills in the other ranks' shards of each array, from theirs. */
    void (*all_gather)(Collectives *, const ShardedArray *arrays, int count);
    /* In place, in host memory. One at a time. */
    void (*all_reduce_on_host)(Collectives *, double *values, int count);
    /* The last call of all: done when no rank needs this one any longer. */
    void (*leave)(Collectives *);

    /* For all that is queued. */
    CollectivesState (*wait)(Collectives *, int64_t timeout_us, GError **error);
    /* Makes the peers' waits fail. Work in hand may stay blocked, and may still write to its values. */
    void (*abandon)(Collectives *);
    /* Only once `leave` is done. */
    void (*close)(Collectives *);

    /* A call's work is on STREAM_PEERS when it returns, so the device can wait for it instead of the host. */
    bool is_on_stream;
};

typedef struct {
    int rank, world_size;
    const char *master_address; /* numeric */
    int master_port;
    const char *token;
    bool (*must_halt)(const void *context); /* optional, and called from any thread */
    const void *context;
} ProcessGroup;

/* For a rank that has no peers. */
Collectives *collectives_none(void);
/* For devices whose memory is the host's. Finding the peers is the first queued work. At most `depth` calls wait. */
Collectives *collectives_gloo(const ProcessGroup *gang, int depth);

#define NCCL_TIMEOUT_VARIABLE "SPIN_NCCL_TIMEOUT"
/* At most: enough to hide the round trips. */
#define NCCL_INBOX_ELEMENTS (1 << 24)

struct Device;
struct Communicator;
/* For a GPU. Takes the communicator. The inbox, in the device's memory, holds the peers' terms of a sum. */
Collectives *collectives_nccl(const ProcessGroup *gang, struct Device *device, struct Communicator *communicator,
                              int64_t inbox_elements, GError **error);
