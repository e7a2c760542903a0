/* Which weights keep AdamW's moments in 8 bits, and loading the moments from a checkpoint in either form. */
#pragma once

#include "trainer/parallel/parameters.h"

/* The model must have been measured. */
bool moments_are_8bit(const Weight *weight, Optim optim);

/* The bytes of the weights that train and of their moments, on all ranks together. */
int64_t model_state_bytes(const Model *model, Optim optim);

/* Moments that are stored in the shard's own form keep every bit. Others are converted. */
bool moments_load(Parameters *parameters, ParamShard *param, CheckpointReader *checkpoint, GError **error);
