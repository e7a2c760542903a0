/*
 * The collectives of a gang. Calls only queue work, which runs in order beside the device's, and all ranks must queue
 * the same. Every sum is taken in rank order, so all ranks get the same bits however the values are cut up.
 */
#pragma once

#include "trainer/device/communicator.h"

#define MAX_HOST_VALUES 8

/* Elements [first, first + count). */
typedef struct {
    int64_t first, count;
} Shard;

/* Returns one rank's part of an array. The parts differ by at most one element, and may be empty. */
static inline Shard shard_of(int64_t elements, int rank, int world_size)
{
    int64_t first = elements * rank / world_size;

    return (Shard){first, elements * (rank + 1) / world_size - first};
}

/* Likewise, but it cuts only at multiples of `block` elements. A `block` of 0 is one of 1. */
static inline Shard shard_of_blocks(int64_t elements, int64_t block, int rank, int world_size)
{
    int64_t size = block ?: 1;
    Shard blocks = shard_of((elements + size - 1) / size, rank, world_size);

    return (Shard){blocks.first * size, MIN(blocks.count * size, elements - blocks.first * size)};
}

/* A whole array in device memory, of which each rank has a shard. */
typedef struct {
    void *data;
    int64_t elements;
    size_t element_bytes;
    int64_t block; /* as in shard_of_blocks() */
} ShardedArray;

static inline Shard array_shard(const ShardedArray *array, int rank, int world_size)
{
    return shard_of_blocks(array->elements, array->block, rank, world_size);
}

typedef struct Collectives Collectives;
struct Collectives {
    /* These three work in place in device memory, after the device's work so far. A list must outlast the work. */
    void (*all_reduce)(Collectives *, float *values, int64_t count);
    /* The arrays are of floats. Only this rank's shard of each gets the sums. */
    void (*reduce_scatter)(Collectives *, const ShardedArray *arrays, int count);
    /* Fills in the other ranks' shards of each array. */
    void (*all_gather)(Collectives *, const ShardedArray *arrays, int count);
    /* Works in place in host memory. Only one may be queued at a time. */
    void (*all_reduce_on_host)(Collectives *, double *values, int count);
    /* This is the last call of all. It is done when no rank needs this one any longer. */
    void (*leave)(Collectives *);

    /* Waits for all that is queued. */
    CollectivesState (*wait)(Collectives *, int64_t timeout_us, GError **error);
    /* Makes the peers' waits fail. Work in hand may stay blocked, and may still write to its values. */
    void (*abandon)(Collectives *);
    /* Call this only once `leave` is done. */
    void (*close)(Collectives *);

    /* A call's work is on STREAM_PEERS when it returns, so the device can wait for it instead of the host. */
    bool is_on_stream;
};

typedef struct {
    int rank, world_size;
    const char *master_address; /* It is an IP address, not a name. */
    int master_port;
    const char *key; /* It is the secret that the ranks of this attempt share, and nobody else has. */
    bool (*must_halt)(const void *context); /* It is optional, and is called from any thread. */
    const void *context;
} ProcessGroup;

/* These are for a rank that has no peers. */
Collectives *collectives_none(void);
/* These are for CPUs. Finding the peers is the first queued work, and at most `depth` calls may be waiting. */
Collectives *collectives_host(const ProcessGroup *group, int depth);

#define NCCL_TIMEOUT_VARIABLE "SPIN_NCCL_TIMEOUT"
/* An inbox of this size hides the round trips, so none needs to be larger. */
#define NCCL_INBOX_ELEMENTS (1 << 24)

struct Device;
/* These are for a GPU, and take the communicator. The inbox, in the device's memory, holds the peers' terms of a sum.
 */
Collectives *collectives_nccl(const ProcessGroup *group, struct Device *device, Communicator *communicator,
                              int64_t inbox_elements, GError **error);
