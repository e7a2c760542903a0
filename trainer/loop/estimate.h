/* A rank's peak memory, from the same measurements that it allocates by. */
#pragma once

#include "trainer/loop/batcher.h"
#include "trainer/model/model.h"

typedef struct {
    int64_t host_bytes;
    int64_t gpu_bytes;    /* 0 without a GPU */
    int64_t thread_bytes; /* what each thread adds to host_bytes */
} MemoryEstimate;

MemoryEstimate estimate_rank_memory(const Objective *objective, Model *model, const TrainArgs *args, RowRoom room,
                                    int64_t global_batch_size, int world_size, bool on_gpu);
