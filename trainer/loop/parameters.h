/* A model's numbers on a device: weights, gradients and AdamW's moments, each a flat array in the model's order. */
#pragma once

#include "syncset/checkpoint.h"
#include "trainer/model/pretrained.h"

typedef struct {
    Device *device;
    const Model *model;
    float *sections[N_SECTIONS]; /* what a checkpoint holds; without training, only the weights */
    float *gradients;            /* NULL without training */
    uint16_t *bf16_weights;      /* NULL in fp32 */
} Parameters;

/* All zero. Points the model's weights at the arrays. */
Parameters *parameters_new(Device *device, Model *model, const TrainArgs *args, GError **error);
void parameters_free(Parameters *parameters);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Parameters, parameters_free)

int64_t parameters_bytes(const Model *model, const TrainArgs *args);

/* Where the first values come from: the first of these that is set. */
typedef struct {
    CheckpointReader *checkpoint;
    const Pretrained *pretrained;
    int64_t seed;
} Origin;

bool parameters_load_weight(Parameters *parameters, size_t index, const Origin *origin, GError **error);
