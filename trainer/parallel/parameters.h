/*
 * A rank's weights, gradients and optimizer state. It updates one shard of every weight, which without sharding is all
 * of it. A frozen weight has only its values, which only stage 3 shards. What a rank holds only during a pass is in
 * zero_scheduler.h.
 */
#pragma once

#include "trainer/device/offload_copier.h"
#include "trainer/model/origin.h"
#include "trainer/parallel/sharding.h"

/* A rank's part of one weight. The pointers are to the shard's first element. */
typedef struct {
    Weight *weight;
    Shard shard;
    bool has_8bit_moments;
    void *sections[N_SECTIONS]; /* The fp32 weights, and the two moments in one form; NULL unless the weight trains. */
    float *gradient;            /* summed over the ranks; NULL if no pass finds one */

    bool is_read_as[N_NUMBER_TYPES];
    void *values[N_NUMBER_TYPES];
    bool is_stale[N_NUMBER_TYPES]; /* The peers' shards have changed since the last all-gather. */
} ParamShard;

static inline bool param_trains(const ParamShard *param)
{
    return param->sections[SECTION_WEIGHTS] != NULL;
}

/* The blocks of 8-bit moments belong to the tensor, so no shard and no part of a checkpoint cuts one. */
static inline int64_t param_block(const ParamShard *param)
{
    return param->has_8bit_moments ? MOMENT_BLOCK : 1;
}

/* The elements that fall to a rank, when the weight is divided. */
static inline Shard param_share(const ParamShard *param, int rank, int world_size)
{
    return shard_of_blocks(weight_elements(param->weight), param_block(param), rank, world_size);
}

/* What a section has for an element of the whole weight, which lies in the shard and begins a block. */
static inline void *param_section_at(const ParamShard *param, Section section, int64_t element)
{
    return (char *)param->sections[section] + section_bytes(section, element - param->shard.first);
}

/* One allocation. */
typedef struct {
    Device *device;
    char *base;
    size_t bytes;
} ParamStore;

typedef struct {
    const Model *model;
    const Tape *tape;
    Sharding sharding;
    bool trains;
    ParamShard *params; /* by the weights' index */

    ParamStore on_device, on_host; /* the second is pinned */
    ParamStore *optimizer_store;   /* It is one of those two, and holds the sections, the gradients and `squares`. */
    ParamStore *values_store;      /* It is one of those two, and holds the values. */
    double *squares;
    GArray *idle_ranges;   /* of IdleRange: the gradients in `on_device`, before a step writes them */
    OffloadCopier *copier; /* NULL unless something is offloaded */

    ParamStore snapshot; /* Pinning memory is slow, so one save leaves its copy to the next. */
    Mark snapshot_taken; /* Until then, the device's sections must not change. */

    /* Room for what the optimizer hands the device, an element a weight, so that a step allocates nothing. */
    struct {
        Floats *gradients;
        ParamShard **params;
        AdamwArgs *updates;
    } lists;
} Parameters;

/* Only measures the stores, and allocates nothing. `tape` has measured the model. */
Parameters *parameters_new(const Model *model, const Tape *tape, Sharding sharding);
/* The size of the offload copier's ring, which is pinned beside the store on the host. */
size_t parameters_ring_bytes(const Parameters *parameters);
/* Allocates the stores, all zero, and points the model's weights at what is kept whole. */
bool parameters_attach(Parameters *parameters, Device *device, GError **error);
void parameters_free(Parameters *parameters);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Parameters, parameters_free)

bool parameters_load_weight(Parameters *parameters, size_t index, const Origin *origin, GError **error);
/*
 * Copies a shard's fp32 weights into its values, except for the 16-bit type `done`, which the optimizer wrote itself.
 * Call it between passes; the next pass waits for copies that are still running.
 */
void parameters_publish(Parameters *parameters, ParamShard *param, NumberType done);
