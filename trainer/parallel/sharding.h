/* How a gang divides the model's numbers among its ranks, and in whose memory a rank keeps its part. */
#pragma once

#include "syncset/spec/train_spec.h"
#include "trainer/comm/collectives.h"

/* ZeRO's stages 1, 2 and 3 turn on the first one, two and three flags. */
typedef struct {
    int rank, world_size;
    bool optimizer; /* the fp32 weights and the moments */
    bool gradients;
    bool values; /* the weights as passes read them */
    bool optimizer_on_host, values_on_host;
    Optim optim; /* It decides which weights are cut only between the blocks of their moments. */
} Sharding;

static inline Sharding sharding_choose(const TrainArgs *args, int rank, int world_size, bool device_is_host)
{
    bool optimizer_on_host = args->offload_optimizer && !device_is_host;
    bool values_on_host = args->offload_param && args->zero_stage == 3 && !device_is_host;
    /* A lone rank's shard is everything: unless that is offloaded, a stage would only add copies. */
    int stage = world_size > 1 || optimizer_on_host || values_on_host ? args->zero_stage : 0;

    return (Sharding){rank,       world_size,        stage >= 1,     stage >= 2,
                      stage >= 3, optimizer_on_host, values_on_host, args->optim};
}

/* If the state is not split, any rank can write a checkpoint alone. */
static inline bool sharding_splits_state(const Sharding *sharding)
{
    return sharding->optimizer && sharding->world_size > 1;
}
