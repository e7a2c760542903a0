/* What a prepared run will take. */
#pragma once

#include "trainer/prepare/prepare.h"

/*
 * The part of a job's plan (syncset/run/plan.h) that the engine knows. "memory_per_rank_bytes" is for ranks.min, and
 * "lighter" lists ways to need less, least drastic first: [{"change": "ZeRO stage 2", "memory_per_rank_bytes": N}].
 * That memory is the host's. With a GPU each also has "gpu_memory_per_rank_bytes", and that is what gets less.
 * "gang_sizes" then has what any gang of at least so many ranks needs of each GPU, from ranks.min up, and falling:
 * [{"ranks": 1, "gpu_memory_per_rank_bytes": N}].
 */
json_t *estimate_memory(const SyncSet *spec, const Prepared *prepared);
