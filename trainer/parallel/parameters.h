/*
 * The numbers that a rank keeps from step to step. It updates one shard of every weight, which without sharding is all
 * of it. A weight that does not train has only its values, which only stage 3 shards. What it holds only while a pass
 * needs it is in zero_scheduler.h.
 */
#pragma once

#include "trainer/device/offload_copier.h"
#include "trainer/model/origin.h"
#include "trainer/parallel/sharding.h"

/* A rank's part of one weight. The pointers are to the shard's first element. */
typedef struct {
    Weight *weight;
    Shard shard;
    float *sections[N_SECTIONS]; /* what a checkpoint holds; NULL unless the weight trains */
    float *gradient;             /* summed over the ranks; NULL if no pass finds one */

    bool is_read_as[N_NUMBER_TYPES];
    void *values[N_NUMBER_TYPES];
    bool is_stale[N_NUMBER_TYPES]; /* the peers' shards of the weight's whole values */
} ParamShard;

static inline bool param_trains(const ParamShard *param)
{
    return param->sections[SECTION_WEIGHTS] != NULL;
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
    ParamStore *optimizer_store;   /* one of the two: it has the params' sections and gradients, and `squares` */
    ParamStore *values_store;      /* likewise, for their values */
    double *squares;
    GArray *idle_ranges;   /* of IdleRange: the gradients in `on_device`, until a step's first pass writes them */
    OffloadCopier *copier; /* NULL unless something is offloaded */

    ParamStore snapshot; /* pinned, which is slow to make, so the last save's is kept for the next */
    Mark snapshot_taken; /* until then the device's sections must not change */

    /* Room for what the optimizer hands the device, an element a weight, so that a step allocates nothing. */
    struct {
        Floats *gradients;
        ParamShard **params;
        AdamwArgs *updates;
    } lists;
} Parameters;

/* Only measures the stores. `tape` has measured the model. */
Parameters *parameters_new(const Model *model, const Tape *tape, Sharding sharding);
/* Pinned, beside the store on the host. */
size_t parameters_ring_bytes(const Parameters *parameters);
/* Allocates them, all zero, and points the model's weights at what is kept whole. */
bool parameters_attach(Parameters *parameters, Device *device, GError **error);
void parameters_free(Parameters *parameters);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Parameters, parameters_free)

bool parameters_load_weight(Parameters *parameters, size_t index, const Origin *origin, GError **error);
/*
 * Brings a param's values into line with its fp32 weights, except for the type `done`, if that is not fp32. Only
 * between passes; the next waits for what is then still on its way.
 */
void parameters_publish(Parameters *parameters, ParamShard *param, NumberType done);
