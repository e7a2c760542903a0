/* Where a model's weights come from. Each is read from the first of these that holds it, or else drawn at random. */
#pragma once

#include "syncset/checkpoint/checkpoint.h"
#include "syncset/checkpoint/safetensors.h"
#include "trainer/model/pretrained.h"

/* It owns the three sources, and any of them may be NULL. */
typedef struct {
    CheckpointReader *checkpoint; /* holds those that are not frozen */
    Safetensors *adapter;
    Pretrained *pretrained;
    int64_t base_seed, adapter_seed;
} Origin;

void origin_clear(Origin *origin);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Origin, origin_clear)

/* Each fails unless its files fit the model. `paths` is NULL-terminated; without any, the base is random. */
bool origin_add_base(Origin *origin, const json_t *config, const char *const *paths, GError **error);
bool origin_add_adapter(Origin *origin, const Model *model, const char *path, GError **error);
bool origin_add_checkpoint(Origin *origin, const Model *model, const Checkpoint *checkpoint, GError **error);
/* Fails if the adapter, which is at `path`, was saved without a weight that it trained. */
bool origin_check_is_in_adapter(const Origin *origin, const Weight *weight, const char *path, GError **error);

/* Finds a weight in an adapter's file, which may be NULL. */
const StoredTensor *adapter_find_tensor(const Safetensors *adapter, const Weight *weight);
/* Finds whether the adapter holds a frozen weight with other values than the base's, outside its trained rows. */
bool origin_adapter_changes(const Origin *origin, const Weight *weight, bool *changes, GError **error);

bool origin_base_holds(const Origin *origin, const Weight *weight);
/* Returns false for a weight that would be drawn at random. */
bool origin_holds(const Origin *origin, const Weight *weight);
/* Reads whole rows of a weight into the memory of `host`. */
bool origin_read(const Origin *origin, Device *host, const Weight *weight, int64_t first_row, int64_t rows,
                 float *values, GError **error);
/* Returns the words of a quantized weight, for g_free. */
float *origin_quantize(const Origin *origin, Device *host, const Weight *weight, GError **error);
